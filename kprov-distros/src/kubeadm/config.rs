//! kubeadm's configuration files, in version v1beta4.

use kprov_addons::vsphere;
use kprov_core::guest::GuestFile;
use kprov_core::{Context, Result};
use kprov_kubernetes::node_metadata::NodeMetadata;
use kprov_model::context::RenderContext;
use kprov_model::distro::ApiFlavor;
use kprov_model::layout::{API_PORT, Machine, Role, Software};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::paths::{DISCOVERY_FILE, INIT_FILE, JOIN_FILE, PATCHES_DIRECTORY, SERVING_DIRECTORY};
use super::stack::Stack;
use super::{dns, packages};

const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";
/// For emulation, where each progress notification wakes the API server for sixty watches. etcd 3.6 renames these flags.
pub const PACKAGED_ETCD_ARGUMENTS: [(&str, &str); 2] = [
    ("experimental-watch-progress-notify-interval", "2m"),
    ("experimental-warning-apply-duration", "10s"),
];

/// Each is merged into the document of that kind: maps by key, lists by appending, and `null` removes a key.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Patches {
    cluster_configuration: Map<String, Value>,
    init_configuration: Map<String, Value>,
    join_configuration: Map<String, Value>,
    kubelet_configuration: Map<String, Value>,
    kube_proxy_configuration: Map<String, Value>,
}

pub fn render_files(context: &dyn RenderContext, node: &Machine) -> Result<Vec<GuestFile>> {
    let layout = context.get_layout();
    let patches = Option::<Patches>::deserialize(&layout.distro_settings).context("parsing the key `kubeadm`")?;
    let patches = patches.unwrap_or_default();

    // The first control plane joins too, if it is recreated.
    let join_document = render_document(build_join_configuration(context, node)?, patches.join_configuration);
    let mut files = vec![GuestFile::new(JOIN_FILE, join_document)];
    if node.name == layout.get_first_control_plane().name {
        let documents = [
            render_document(build_init_configuration(context, node)?, patches.init_configuration),
            render_document(build_cluster_configuration(context), patches.cluster_configuration),
            render_document(build_kubelet_configuration(context), patches.kubelet_configuration),
            render_document(build_kube_proxy_configuration(), patches.kube_proxy_configuration),
        ];
        files.push(GuestFile::new(INIT_FILE, documents.join("---\n")));
    }
    if node.role == Role::ControlPlane {
        for (target, patch) in build_manifest_patches(context) {
            files.push(GuestFile::new(
                format!("{PATCHES_DIRECTORY}/{target}.json"),
                format!("{patch:#}\n"),
            ));
        }
    }
    if context.is_emulated() {
        files.push(GuestFile::new(
            "/etc/kprov/kubelet.env",
            include_str!("templates/kubelet-emulated.env"),
        ));
    }
    Ok(files)
}

fn render_document(mut document: Value, patch: Map<String, Value>) -> String {
    merge_patch(&mut document, Value::Object(patch));
    format!("{document:#}\n")
}

fn build_init_configuration(context: &dyn RenderContext, node: &Machine) -> Result<Value> {
    let mut document = build_node_document(context, node, "InitConfiguration")?;
    document["localAPIEndpoint"] = json!({ "advertiseAddress": context.get_address(node)? });
    // kubeadm requires a token. Each join gets its own, so this one expires immediately.
    document["bootstrapTokens"] = json!([{ "ttl": "1s" }]);
    Ok(document)
}

fn build_join_configuration(context: &dyn RenderContext, node: &Machine) -> Result<Value> {
    let mut document = build_node_document(context, node, "JoinConfiguration")?;
    document["discovery"] = json!({ "file": { "kubeConfigPath": DISCOVERY_FILE } });
    if node.role == Role::ControlPlane {
        document["controlPlane"] = json!({ "localAPIEndpoint": { "advertiseAddress": context.get_address(node)? } });
    }
    Ok(document)
}

/// Builds the fields that InitConfiguration and JoinConfiguration share.
fn build_node_document(context: &dyn RenderContext, node: &Machine, kind: &str) -> Result<Value> {
    let layout = context.get_layout();
    let address = context.get_address(node)?.to_string();
    let mut kubelet_arguments = vec![("node-ip", address.as_str())];
    if layout.addons.contains_key(vsphere::NAME) {
        kubelet_arguments.push(("cloud-provider", "external"));
    }
    let mut document = json!({
        "apiVersion": API_VERSION,
        "kind": kind,
        "nodeRegistration": {
            "name": node.hostname,
            "criSocket": Stack::from_software(&layout.software).get_cri_socket(),
            "taints": NodeMetadata::from_layout(layout, node, ApiFlavor::Kubernetes).taints,
            "kubeletExtraArgs": build_name_value_list(&kubelet_arguments),
        },
    });
    if node.role == Role::ControlPlane {
        document["patches"] = json!({ "directory": PATCHES_DIRECTORY });
    }
    if context.is_emulated() {
        document["timeouts"] =
            json!({ "controlPlaneComponentHealthCheck": "15m", "kubernetesAPICall": "5m", "etcdAPICall": "8m" });
    }
    Ok(document)
}

fn build_cluster_configuration(context: &dyn RenderContext) -> Value {
    let layout = context.get_layout();
    let is_packaged = Stack::from_software(&layout.software).is_packaged;
    let mut certificate_names = vec!["localhost", "127.0.0.1"];
    certificate_names.extend(layout.certificate_names.iter().map(String::as_str));
    // Without a serving certificate, a component spends seconds on RSA keys at every start.
    let serving_volume =
        json!({ "name": "serving", "hostPath": SERVING_DIRECTORY, "mountPath": SERVING_DIRECTORY, "readOnly": true });
    let serving_arguments = build_name_value_list(&[
        ("tls-cert-file", &format!("{SERVING_DIRECTORY}/tls.crt")),
        ("tls-private-key-file", &format!("{SERVING_DIRECTORY}/tls.key")),
    ]);
    let component = json!({ "extraArgs": serving_arguments, "extraVolumes": [serving_volume] });
    let mut document = json!({
        "apiVersion": API_VERSION,
        "kind": "ClusterConfiguration",
        "clusterName": layout.network.zone.split('.').next(),
        "kubernetesVersion": format!("v{}", layout.software.version),
        "controlPlaneEndpoint": format!("{}:{API_PORT}", layout.get_api_hostname()),
        "encryptionAlgorithm": "ECDSA-P256",
        "networking": { "podSubnet": layout.network.pod_cidr, "serviceSubnet": layout.network.service_cidr },
        "apiServer": { "certSANs": certificate_names },
        "controllerManager": component,
        "scheduler": component,
    });
    // At startup it creates a ServiceAccount and a token for each of forty controllers, slowly at the default rate.
    add_arguments(
        &mut document["controllerManager"],
        &[("kube-api-qps", "100"), ("kube-api-burst", "200")],
    );
    if is_packaged {
        document["etcd"] = json!({ "local": { "imageTag": packages::format_etcd_tag() } });
        document["dns"] = json!({ "imageTag": packages::format_coredns_tag() });
    }
    if layout.software.cni == Software::ROUTED {
        // kprov assigns the pod subnets.
        add_arguments(&mut document["controllerManager"], &[("allocate-node-cidrs", "false")]);
    }
    if context.is_emulated() {
        merge_patch(&mut document, build_emulation_patch());
    }
    if context.is_emulated() && is_packaged {
        add_arguments(&mut document["etcd"]["local"], &PACKAGED_ETCD_ARGUMENTS);
    }
    document
}

/// Lengthens leases, so that no component loses its leadership in a slow start. Reduces garbage collection and disables
/// post-quantum key exchange, which are expensive under emulation.
fn build_emulation_patch() -> Value {
    let environment = build_name_value_list(&[("GOGC", "400"), ("GOMEMLIMIT", "1GiB"), ("GODEBUG", "tlsmlkem=0")]);
    let build_component =
        |arguments: &[(&str, &str)]| json!({ "extraEnvs": environment, "extraArgs": build_name_value_list(arguments) });
    // A load balancer that marks a slow API server as down disconnects its clients, which then all list again.
    let api_server = build_component(&[("etcd-healthcheck-timeout", "20s"), ("etcd-readycheck-timeout", "20s")]);
    let scheduler = build_component(&[
        ("leader-elect-lease-duration", "60s"),
        ("leader-elect-renew-deadline", "50s"),
        ("leader-elect-retry-period", "10s"),
    ]);
    let mut controller_manager = scheduler.clone();
    add_arguments(&mut controller_manager, &[("node-monitor-grace-period", "3m")]);
    let etcd = build_component(&[
        ("heartbeat-interval", "500"),
        ("election-timeout", "5000"),
        ("log-level", "error"),
    ]);
    json!({
        "apiServer": api_server,
        "controllerManager": controller_manager,
        "scheduler": scheduler,
        "etcd": { "local": etcd },
    })
}

fn build_kubelet_configuration(context: &dyn RenderContext) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "systemd",
        "failSwapOn": false,
        "runtimeRequestTimeout": if context.is_emulated() { "480s" } else { "120s" },
    })
}

fn build_kube_proxy_configuration() -> Value {
    json!({ "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration", "mode": "nftables" })
}

/// Builds strategic merge patches, each with kubeadm's name for its target.
fn build_manifest_patches(context: &dyn RenderContext) -> Vec<(&'static str, Value)> {
    let mut coredns = json!({ "name": "coredns", "readinessProbe": { "periodSeconds": 1 } });
    let mut patches = Vec::new();
    if context.is_emulated() {
        coredns["readinessProbe"] = json!({ "periodSeconds": 2, "timeoutSeconds": 30 });
        coredns["livenessProbe"] = json!({ "timeoutSeconds": 30 });
        for component in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
            patches.push((component, build_slow_probe_patch(component)));
        }
    }
    let deployment = dns::build_deployment_patch(context.get_layout(), json!({ "containers": [coredns] }));
    patches.push(("corednsdeployment", deployment));
    patches
}

/// Each probe is a TLS handshake, and by default kube-scheduler has a readiness probe every second.
fn build_slow_probe_patch(component: &str) -> Value {
    let mut container = json!({
        "name": component,
        "startupProbe": { "periodSeconds": 20, "timeoutSeconds": 60, "failureThreshold": 45 },
        "livenessProbe": { "periodSeconds": 60, "timeoutSeconds": 60 },
    });
    if component != "kube-controller-manager" {
        container["readinessProbe"] = json!({ "periodSeconds": 30, "timeoutSeconds": 60 });
    }
    json!({ "spec": { "containers": [container] } })
}

fn add_arguments(component: &mut Value, arguments: &[(&str, &str)]) {
    merge_patch(&mut component["extraArgs"], build_name_value_list(arguments));
}

fn build_name_value_list(entries: &[(&str, &str)]) -> Value {
    entries
        .iter()
        .map(|(name, value)| json!({ "name": name, "value": value }))
        .collect()
}

/// As a JSON merge patch, except that a list is appended to a list.
fn merge_patch(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    target.shift_remove(&key);
                } else {
                    merge_patch(target.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (Value::Array(target), Value::Array(patch)) => target.extend(patch),
        (target, patch) => *target = patch,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patch_merges_maps_appends_to_lists_and_removes_with_null() {
        let mut document = json!({ "a": { "list": [1], "removed": 1, "kept": 1 }, "b": 1 });
        merge_patch(
            &mut document,
            json!({ "a": { "list": [2], "removed": null }, "b": { "c": 2 } }),
        );
        assert_eq!(document, json!({ "a": { "list": [1, 2], "kept": 1 }, "b": { "c": 2 } }));
    }
}
