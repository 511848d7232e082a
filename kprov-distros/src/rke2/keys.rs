//! The keys of RKE2's config.yaml that users may set. RKE2 itself only logs a warning for an unknown key.
//!
//! The lists omit the keys that kprov derives from the cluster file, and those that split a server's roles.

use kprov_addons::ingress;
use kprov_core::Error;
use kprov_core::secret::Secret;
use kprov_kubernetes::version::get_minor_version;
use kprov_model::layout::Layout;
use serde_json::{Map, Value, json};

/// Each component has the keys `-extra-env`, `-extra-mount` and `-image`, on every node.
const COMPONENTS: &str =
    "cloud-controller-manager etcd kube-apiserver kube-controller-manager kube-proxy kube-scheduler";
const NODE_KEYS: &str = "\
    airgap-extra-registry alsologtostderr audit-policy-file bind-address cloud-provider-config \
    control-plane-probe-configuration control-plane-resource-limits control-plane-resource-requests debug \
    default-runtime disable-default-registry-endpoint enable-pprof image-credential-provider-bin-dir \
    image-credential-provider-config kube-proxy-arg kubelet-arg kubelet-path lb-server-port log \
    node-external-dns node-external-ip node-internal-dns nonroot-devices pause-image \
    pod-security-admission-config-file profile protect-kernel-defaults resolv-conf runtime-image selinux \
    snapshotter system-default-registry v vmodule";
const SERVER_KEYS: &str = "\
    advertise-address disable disable-cloud-controller disable-kube-proxy egress-selector-mode \
    embedded-registry enable-servicelb etcd-arg etcd-disable-snapshots etcd-expose-metrics etcd-s3 \
    etcd-s3-bucket etcd-s3-bucket-lookup-type etcd-s3-config-secret etcd-s3-endpoint etcd-s3-endpoint-ca \
    etcd-s3-folder etcd-s3-insecure etcd-s3-proxy etcd-s3-region etcd-s3-retention etcd-s3-skip-ssl-verify \
    etcd-s3-timeout etcd-snapshot-compress etcd-snapshot-dir etcd-snapshot-name \
    etcd-snapshot-reconcile-interval etcd-snapshot-retention etcd-snapshot-schedule-cron helm-job-image \
    kube-apiserver-arg kube-cloud-controller-manager-arg kube-controller-manager-arg kube-scheduler-arg \
    secrets-encryption secrets-encryption-provider service-node-port-range servicelb-namespace \
    supervisor-metrics tls-san-security write-kubeconfig write-kubeconfig-group write-kubeconfig-mode";
const KEYS_SINCE_1_36: [&str; 2] = ["helm-controller-arg", "prime"];
pub const SECRET_KEYS: [&str; 3] = ["etcd-s3-access-key", "etcd-s3-secret-key", "etcd-s3-session-token"];
/// RKE2 rejects a server whose value for one of these differs from that of the other servers.
pub const IMMUTABLE_KEYS: [&str; 5] = [
    "disable-cloud-controller",
    "disable-kube-proxy",
    "egress-selector-mode",
    "secrets-encryption",
    "secrets-encryption-provider",
];

pub fn build_schema() -> Value {
    let flag_reference = json!({ "$ref": "#/$defs/Flag" });
    let mut agent = Map::new();
    for component in COMPONENTS.split(' ') {
        for suffix in ["extra-env", "extra-mount", "image"] {
            agent.insert(format!("{component}-{suffix}"), flag_reference.clone());
        }
    }
    for key in NODE_KEYS.split(' ') {
        agent.insert(key.to_owned(), flag_reference.clone());
    }
    let mut server = agent.clone();
    for key in SERVER_KEYS.split(' ').chain(KEYS_SINCE_1_36) {
        server.insert(key.to_owned(), flag_reference.clone());
    }
    for key in SECRET_KEYS {
        server.insert(key.to_owned(), json!({ "$ref": "#/$defs/Secret" }));
    }
    // RKE2 converts each value to the text of a flag.
    let flag = json!({ "anyOf": [{ "type": "string" }, { "type": "array", "items": { "type": "string" } }] });
    let mut secret = schemars::schema_for!(Secret);
    secret.remove("$schema");
    json!({
        "type": "object",
        "properties": {
            "ingress": {
                "enum": ["traefik", "none"],
                "description": "RKE2's own ingress controller. `addons.ingress` replaces it.",
            },
            "server": {
                "type": "object",
                "description": "Additional keys of each server's config.yaml.",
                "properties": server,
            },
            "agent": {
                "type": "object",
                "description": "Additional keys of each agent's config.yaml.",
                "properties": agent,
            },
        },
        "$defs": { "Flag": flag, "Secret": secret },
    })
}

pub fn validate_settings(layout: &Layout) -> Vec<Error> {
    let settings = &layout.distro_settings;
    let is_before_1_36 = (1..36).contains(&get_minor_version(&layout.software.version));
    let mut errors = Vec::new();
    for key in KEYS_SINCE_1_36 {
        if is_before_1_36 && !settings["server"][key].is_null() {
            let error = Error::bad_input(format!("`{key}` needs RKE2 1.36 or later"));
            errors.push(error.fix("remove the key").at(["rke2", "server", key]));
        }
    }
    if settings["ingress"] == "traefik" && layout.addons.contains_key(ingress::NAME) {
        let error = Error::bad_input("RKE2's Traefik and `addons.ingress` use the same ports");
        errors.push(error.fix("remove one of the two").at(["rke2", "ingress"]));
    }
    errors
}
