//! Imports RKE1's `cluster.yml`.

use kprov_core::{Error, Result};
use serde_json::{Map, json};

use crate::draft::{Draft, normalize_dns_label};
use crate::nodes::{self, SourceNode};
use crate::source::{Field, Source};

const PASSWORD_VARIABLE_PREFIX: &str = "REGISTRY_PASSWORD";
const MAX_HOSTNAME_LENGTH: usize = 63;
const ROLES: [&str; 3] = ["controlplane", "etcd", "worker"];
/// The keys of a node that say how to connect to an existing machine.
const CONNECTION_KEYS: [&str; 6] = [
    "address",
    "internal_address",
    "port",
    "docker_socket",
    "ssh_key_path",
    "user",
];
/// The source keys that have an equivalent in the cluster file.
const EQUIVALENT_KEYS: [(&str, &str); 5] = [
    ("network.plugin", "network.cni"),
    ("services.kube-controller.cluster_cidr", "network.pod_cidr"),
    (
        "services.kube-controller.service_cluster_ip_range",
        "network.service_cidr",
    ),
    ("services.kube-api.service_cluster_ip_range", "network.service_cidr"),
    (
        "services.kube-api.service_node_port_range",
        "rke2.server.service-node-port-range",
    ),
];
/// The source keys whose value is fixed in the imported cluster.
const FIXED_VALUES: [(&str, &str); 3] = [
    ("authentication.strategy", "x509"),
    ("authorization.mode", "rbac"),
    ("services.kubelet.cluster_domain", "cluster.local"),
];

pub fn build_draft(source: &Source) -> Result<Draft> {
    let mut draft = Draft::new("rke2", "qemu");
    draft.set_name(&source.get_field("cluster_name"));
    import_version(&mut draft, source);
    import_nodes(&mut draft, &source.get_field("nodes"))?;

    for (source_key, target_key) in EQUIVALENT_KEYS {
        draft.propose_field(&source.get_field(source_key), target_key);
    }
    let names = source.get_field("authentication.sans");
    draft.propose_value(&names.path, "certificate_names", names.read_list());
    match source.get_field("ingress.provider").read_text() {
        Some("none") => draft.propose_value("ingress.provider", "rke2.ingress", "none"),
        _ => draft.add_difference("ingress", "RKE2's Traefik replaces ingress-nginx"),
    }
    import_registries(&mut draft, &source.get_field("private_registries"));

    for (key, fixed_value) in FIXED_VALUES {
        if source
            .get_field(key)
            .read_text()
            .is_some_and(|value| value != fixed_value)
        {
            draft.add_difference(key, format!("changed to {fixed_value}"));
        }
    }
    Ok(draft)
}

pub fn import_version(draft: &mut Draft, source: &Source) {
    let field = source.get_field("kubernetes_version");
    if let Some(release) = field.read_text() {
        draft.propose_release_line(&field.path, release);
    }
}

fn import_nodes(draft: &mut Draft, list: &Field<'_>) -> Result<()> {
    let node_fields = list.list_items();
    let mut nodes = Vec::new();
    let mut has_schedulable_control_plane = false;
    for field in &node_fields {
        let roles = read_roles(field)?;
        let has_role = |name: &str| roles.iter().any(|role| role == name);
        let is_control_plane = has_role("controlplane");
        if !is_control_plane && has_role("etcd") {
            let description = "etcd runs only on control planes, so the node is omitted unless it is also a worker";
            draft.add_difference(&field.path, description);
        }
        for key in CONNECTION_KEYS {
            field.get_field(key).mark_read();
        }
        let hostname = read_hostname(draft, field);
        let taints = field.get_field("taints").list_items().iter().map(read_taint).collect();
        has_schedulable_control_plane |= is_control_plane && has_role("worker");
        if is_control_plane || has_role("worker") {
            nodes.push(SourceNode {
                is_control_plane,
                hostname,
                labels: nodes::read_labels(field),
                taints,
            });
        }
    }
    if !nodes.iter().any(|node| node.is_control_plane) {
        return Err(Error::bad_input("no node has the role controlplane").fix("add such a node, and import again"));
    }
    if has_schedulable_control_plane && nodes.iter().any(|node| !node.is_control_plane) {
        draft.add_difference(
            &list.path,
            "the control planes are unschedulable, because there are workers",
        );
    }
    draft.add_difference(
        &list.path,
        "kprov creates new machines, with default sizes and new addresses and SSH keys",
    );
    draft.propose_field(&node_fields[0].get_field("user"), "login.user");
    nodes::add_pools(draft, &list.path, &nodes)?;
    Ok(())
}

fn read_roles(node: &Field<'_>) -> Result<Vec<String>> {
    let field = node.get_field("role");
    let roles: Vec<String> = field.read_list().into_iter().map(str::to_lowercase).collect();
    if roles.is_empty() || !roles.iter().all(|role| ROLES.contains(&role.as_str())) {
        return Err(field.build_value_error("a list of controlplane, etcd and worker"));
    }
    Ok(roles)
}

fn read_hostname(draft: &mut Draft, node: &Field<'_>) -> Option<String> {
    let hostname_field = node.get_field("hostname_override");
    let source_hostname = hostname_field.read_text();
    let hostname = source_hostname.map(|name| normalize_dns_label(name, MAX_HOSTNAME_LENGTH));
    if hostname.as_deref() != source_hostname {
        draft.add_difference(&hostname_field.path, "changed to a DNS label");
    }
    hostname
}

fn read_taint(taint: &Field<'_>) -> String {
    let read_part = |key: &str| taint.get_field(key).read_text().unwrap_or_default();
    format!("{}={}:{}", read_part("key"), read_part("value"), read_part("effect"))
}

fn import_registries(draft: &mut Draft, list: &Field<'_>) {
    let mut registries = Map::new();
    for registry in list.list_items() {
        let url = registry.get_field("url").read_text().unwrap_or("docker.io");
        let password = registry.get_field("password");
        let mut entry = json!({});
        if let Some(user) = registry.get_field("user").read_text()
            && password.read_text().is_some()
        {
            let variable = format!("{PASSWORD_VARIABLE_PREFIX}_{}", registries.len() + 1);
            draft.add_difference(
                &password.path,
                format!("omitted: set the environment variable {variable}"),
            );
            entry = json!({ "username": user, "password": { "env": variable } });
        }
        registries.insert(extract_host(url).to_owned(), entry);
    }
    if !registries.is_empty() {
        draft.propose_value(&list.path, "registries", registries);
    }
}

/// Removes the scheme, the path and any credentials from `url`.
fn extract_host(url: &str) -> &str {
    let without_credentials = url.rsplit('@').next().unwrap_or_default();
    let without_scheme = without_credentials.trim_start_matches("https://");
    without_scheme.split('/').next().unwrap_or_default()
}
