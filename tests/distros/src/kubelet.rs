//! Fakes the status that kubelets and a pod network report. No container runs.

use std::net::UdpSocket;

use serde_json::{Value, json};

use crate::api_client::{ApiClient, build_object, get_text};
use crate::polling::poll_until;

pub(crate) const PAST_TIMESTAMP: &str = "2020-01-01T00:00:00Z";

pub(crate) fn build_condition(condition_type: &str, is_true: bool) -> Value {
    json!({
        "type": condition_type,
        "status": if is_true { "True" } else { "False" },
        "lastTransitionTime": PAST_TIMESTAMP,
        "reason": "Fake",
        "message": "fake",
    })
}

pub(crate) fn read_trimmed_file(path: &str) -> String {
    let content = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("reading {path}: {error}"));
    content.trim().to_owned()
}

/// What a kubelet reports about its machine.
#[derive(Clone)]
pub struct NodeIdentity {
    pub name: String,
    pub address: String,
    pub boot_id: String,
    pub machine_id: String,
}

impl NodeIdentity {
    /// Reads the identity of the guest in which this process runs.
    pub(crate) fn read_local() -> Self {
        let socket = UdpSocket::bind("0.0.0.0:0").expect("a UDP port is free");
        // Connecting a UDP socket selects a source address, and sends nothing.
        poll_until("a default route", || socket.connect("192.0.2.1:9").is_ok());
        Self {
            name: read_trimmed_file("/etc/hostname"),
            address: socket.local_addr().expect("the socket is bound").ip().to_string(),
            boot_id: read_trimmed_file("/proc/sys/kernel/random/boot_id"),
            machine_id: read_trimmed_file("/etc/machine-id"),
        }
    }

    /// Returns the reference of the Node.
    pub fn get_reference(&self) -> String {
        format!("v1/Node {}", self.name)
    }

    /// Creates the Node with `fields` unless it exists, and sets its status.
    pub(crate) fn register_node(&self, api: &ApiClient, fields: Value, conditions: &[Value]) {
        let node = build_object(&self.get_reference(), fields);
        let status = json!({
            "nodeInfo": { "bootID": self.boot_id, "machineID": self.machine_id },
            "conditions": conditions,
        });
        poll_until(&format!("the registration of Node {}", self.name), || {
            api.create_object(&node).ok();
            api.patch_status(&node, status.clone()).is_ok()
        });
    }
}

/// Creates a Ready DNS pod in `namespace`, with the given label.
pub fn create_dns_pod(api: &ApiClient, namespace: &str, label_key: &str, label_value: &str) {
    let fields = json!({
        "metadata": { "labels": { label_key: label_value } },
        "spec": { "containers": [{ "name": "dns", "image": "dns" }] },
    });
    let pod = build_object(&format!("v1/Pod {namespace}/dns"), fields);
    api.apply_fields(&format!("v1/Namespace {namespace}"), json!({}));
    api.create_object(&pod).ok();
    api.patch_status(&pod, json!({ "conditions": [build_condition("Ready", true)] }))
        .expect("the DNS pod exists");
}

/// Marks each Pending pod in kube-system as Succeeded, if its node selector names an existing Node.
pub(crate) fn complete_pending_pods(api: &ApiClient) {
    for pod in api.list_objects("v1/Pod kube-system/") {
        let node_name = get_text(&pod["spec"]["nodeSelector"]["kubernetes.io/hostname"]);
        if pod["status"]["phase"] != "Pending" || node_name.is_empty() {
            continue;
        }
        if !api.get_object(&format!("v1/Node {node_name}")).is_null() {
            let container = json!({ "name": "main", "state": { "terminated": { "exitCode": 0 } } });
            let status = json!({ "phase": "Succeeded", "containerStatuses": [container] });
            api.patch_status(&pod, status).ok();
        }
    }
}
