//! A node's files under /etc/rancher. A change of their bytes restarts RKE2.

use kprov_addons::{ingress, metrics_server};
use kprov_core::guest::GuestFile;
use kprov_core::secret::Secret;
use kprov_core::{Context, Result};
use kprov_kubernetes::node_metadata::NodeMetadata;
use kprov_model::context::{RegistryScope, RenderContext};
use kprov_model::distro::ApiFlavor;
use kprov_model::layout::{Layout, Machine, Role};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{charts, keys, pki};
use crate::{proxy, trusted_cas};

/// The port on which servers accept registrations.
pub const SUPERVISOR_PORT: u16 = 9345;
pub const SERVER_UNIT: &str = "rke2-server";
pub const AGENT_UNIT: &str = "rke2-agent";
const DIRECTORY: &str = "/etc/rancher/rke2";

pub fn get_unit(node: &Machine) -> &'static str {
    if node.role == Role::ControlPlane {
        SERVER_UNIT
    } else {
        AGENT_UNIT
    }
}

pub fn has_bundled_ingress(layout: &Layout) -> bool {
    !layout.addons.contains_key(ingress::NAME) && layout.distro_settings["ingress"] != "none"
}

/// Builds the setting that a joining node needs, and that the node that initializes the cluster must not have.
fn build_join_config(layout: &Layout) -> Value {
    json!({ "server": format!("https://{}:{SUPERVISOR_PORT}", layout.get_api_hostname()) })
}

/// Renders the drop-in that makes any node join. The first server's config.yaml has no `server` key, so without it a
/// recreated first server would initialize a second cluster.
pub fn render_join_file(layout: &Layout) -> GuestFile {
    GuestFile::new(
        format!("{DIRECTORY}/config.yaml.d/30-joined.yaml"),
        build_join_config(layout).to_string(),
    )
}

/// Renders the files that RKE2 reads only when it starts.
pub async fn render_startup_files(context: &dyn RenderContext, node: &Machine) -> Result<Vec<GuestFile>> {
    let layout = context.get_layout();
    let is_server = node.role == Role::ControlPlane;
    let mut config = json!({
        "node-name": node.hostname,
        "node-ip": context.get_address(node)?,
        "token-file": format!("{DIRECTORY}/token"),
    });
    let mut files = vec![GuestFile::secret(
        format!("{DIRECTORY}/token"),
        pki::format_token(context, node.role)?,
    )];
    if let Some(file) = trusted_cas::render_digest_file(layout, DIRECTORY) {
        files.push(file);
    }
    if node.name != layout.get_first_control_plane().name {
        json_patch::merge(&mut config, &build_join_config(layout));
    }
    if charts::has_vsphere(layout) {
        config["cloud-provider-name"] = "rancher-vsphere".into();
    }
    if is_server {
        json_patch::merge(&mut config, &build_server_config(context)?);
        let password = pki::load_token_password(context, Role::Worker)?;
        files.push(GuestFile::secret(format!("{DIRECTORY}/agent-token"), password));
    }

    let user_settings = &layout.distro_settings[if is_server { "server" } else { "agent" }];
    let mut secrets = Map::new();
    for (key, value) in user_settings.as_object().into_iter().flatten() {
        if keys::SECRET_KEYS.contains(&key.as_str()) {
            let secret = Secret::deserialize(value).context(format_args!("parsing the secret `{key}`"))?;
            secrets.insert(key.clone(), context.resolve_secret(&secret).await?.into());
        } else if let Some(list) = config.get_mut(key).and_then(Value::as_array_mut) {
            list.extend(value.as_array().cloned().unwrap_or(vec![value.clone()]));
        } else {
            config[key] = value.clone();
        }
    }
    files.push(GuestFile::new(
        format!("{DIRECTORY}/config.yaml"),
        format!("{config:#}\n"),
    ));
    if !secrets.is_empty() {
        let path = format!("{DIRECTORY}/config.yaml.d/20-secrets.yaml");
        files.push(GuestFile::secret(path, json!(secrets).to_string()));
    }
    files.extend(render_registry_files(context).await?);
    // Without the prefix, RKE2 would copy the variables into the control plane's pods.
    let environment_path = format!("/etc/default/{}", get_unit(node));
    if let Some(file) = proxy::render_environment_file(context, &environment_path, "CONTAINERD_").await? {
        files.push(file);
    }
    Ok(files)
}

/// RKE2 reads taints only when a node first registers, so a change needs no restart. Labels are set through the API,
/// since a kubelet refuses to give itself a role.
pub fn render_taints_file(layout: &Layout, node: &Machine) -> GuestFile {
    let taints: Vec<String> = NodeMetadata::from_layout(layout, node, ApiFlavor::Kubernetes)
        .taints
        .into_iter()
        .map(|taint| format!("{}={}:{}", taint.key, taint.value.unwrap_or_default(), taint.effect))
        .collect();
    GuestFile::new(
        format!("{DIRECTORY}/config.yaml.d/10-taints.yaml"),
        format!("{:#}\n", json!({ "node-taint": taints })),
    )
}

fn build_server_config(context: &dyn RenderContext) -> Result<Value> {
    let layout = context.get_layout();
    let network = &layout.network;
    let mut certificate_names = vec![layout.get_api_hostname(), context.get_endpoint_address()?.to_string()];
    certificate_names.extend_from_slice(&layout.certificate_names);
    let mut config = json!({
        "agent-token-file": format!("{DIRECTORY}/agent-token"),
        "tls-san": certificate_names,
        "cni": layout.software.cni,
        // RKE2's default changes in 1.36.
        "ingress-controller": if has_bundled_ingress(layout) { "traefik" } else { "none" },
        "cluster-cidr": network.pod_cidr,
        "service-cidr": network.service_cidr,
        "cluster-dns": network.service_cidr.hosts().nth(9),
        "write-kubeconfig-mode": "0600",
        "etcd-snapshot-schedule-cron": "0 */12 * * *",
        "etcd-snapshot-retention": 5,
    });
    if layout.addons.contains_key(metrics_server::NAME) {
        config["disable"] = json!(["rke2-metrics-server"]);
    }
    Ok(config)
}

async fn render_registry_files(context: &dyn RenderContext) -> Result<Vec<GuestFile>> {
    let mut files = Vec::new();
    let mut document = Value::Null;
    for (host, registry) in context.get_registries(RegistryScope::All).await? {
        let mut endpoints = registry.mirrors;
        if registry.plain_http {
            endpoints.push(format!("http://{host}"));
        }
        if !endpoints.is_empty() {
            document["mirrors"][&host]["endpoint"] = endpoints.into();
        }
        if let Some((username, password)) = registry.credentials {
            document["configs"][&host]["auth"] = json!({ "username": username, "password": password });
        }
        if let Some(certificate) = registry.ca_certificate {
            let path = format!("{DIRECTORY}/registries/{host}.crt");
            document["configs"][&host]["tls"]["ca_file"] = path.as_str().into();
            files.push(GuestFile::new(path, certificate));
        }
    }
    if !document.is_null() {
        files.push(GuestFile::secret(
            format!("{DIRECTORY}/registries.yaml"),
            format!("{document:#}\n"),
        ));
    }
    Ok(files)
}
