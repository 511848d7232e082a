//! Whether nodes and pods are Ready.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, NodeCondition, Pod};
use kprov_core::wait::PollStatus;
use kprov_core::{Error, Result};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use crate::api;

const LIST_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn list_ready_nodes(client: &Client) -> Result<Vec<String>> {
    let nodes: Api<Node> = Api::all(client.clone());
    let response = tokio::time::timeout(LIST_TIMEOUT, nodes.list(&ListParams::default())).await;
    let response = response.map_err(|_| Error::unavailable("the API server does not respond"))?;
    let nodes = response.map_err(api::convert_error)?;
    Ok(nodes
        .iter()
        .filter(|node| is_node_ready(node))
        .map(ResourceExt::name_any)
        .collect())
}

/// Returns the Node `name` if it is Ready in the boot `boot_id`. A Node stays Ready for a while after a reboot.
pub(crate) fn find_ready_node<'a>(
    nodes: &'a BTreeMap<String, Node>,
    name: &str,
    boot_id: &str,
) -> PollStatus<&'a Node> {
    let Some(node) = nodes.get(name) else {
        return PollStatus::Pending(format!("Node {name} has not registered"));
    };
    if get_boot_id(node) != boot_id {
        return PollStatus::Pending(format!(
            "Node {name} has not reported its status since the machine booted"
        ));
    }
    if !is_node_ready(node) {
        let message = find_ready_condition(node).and_then(|condition| condition.message.as_deref());
        return PollStatus::Pending(format!(
            "Node {name} is not Ready: {}",
            message.unwrap_or("no reason given")
        ));
    }
    PollStatus::Ready(node)
}

/// Returns the boot id that a Node reports, or an empty string.
pub fn get_boot_id(node: &Node) -> &str {
    node.status
        .as_ref()
        .and_then(|status| status.node_info.as_ref())
        .map_or("", |info| &info.boot_id)
}

/// Returns the kubelet version that a Node reports, or an empty string.
pub fn get_kubelet_version(node: &Node) -> &str {
    node.status
        .as_ref()
        .and_then(|status| status.node_info.as_ref())
        .map_or("", |info| &info.kubelet_version)
}

/// Returns whether a Node's Ready condition is true.
pub fn is_node_ready(node: &Node) -> bool {
    find_ready_condition(node).is_some_and(|condition| condition.status == "True")
}

/// Returns whether a pod's Ready condition is true.
pub fn is_pod_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn find_ready_condition(node: &Node) -> Option<&NodeCondition> {
    node.status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|condition| condition.type_ == "Ready")
}
