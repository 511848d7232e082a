//! Removing a node's etcd member, which RKE2 ties to its Node.

use std::time::Duration;

use kprov_core::Result;
use kprov_core::wait::{PollStatus, wait_until};
use kprov_kubernetes::objects::ObjectRef;
use kprov_kubernetes::{ClusterClient, api};
use kprov_model::layout::Machine;
use serde_json::json;

/// RKE2 deletes this annotation once the member is gone.
const MEMBER_ANNOTATION: &str = "etcd.rke2.cattle.io/node-name";
const REMOVE_ANNOTATION: &str = "etcd.rke2.cattle.io/remove";
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(120);

/// Removes a node's etcd member, and waits until RKE2 has finalized its Node, which releases its node password. etcd
/// refuses a removal that would lose quorum.
pub async fn deregister_node(client: &ClusterClient, node: &Machine) -> Result<()> {
    let description = format!("the removal of {} from the cluster", node.name);
    let timeout = client.get_context().scale_timeout(REMOVAL_TIMEOUT);
    let poll = || request_removal(client, &node.hostname);
    let result = wait_until(&description, timeout, Duration::from_millis(500), poll).await;
    result.map_err(|error| error.fix("kprov never takes etcd below its quorum: start the other servers first"))
}

async fn request_removal(client: &ClusterClient, name: &str) -> Result<PollStatus<()>> {
    let objects = client.get_object_client().await?;
    let reference = ObjectRef::new("v1/Node", "", name);
    let Some(node) = objects.get(&reference).await? else {
        return Ok(PollStatus::Ready(()));
    };
    if node["metadata"]["annotations"][MEMBER_ANNOTATION].is_string() {
        let patch = json!({ "metadata": { "annotations": { REMOVE_ANNOTATION: "true" } } });
        api::patch_object(&client.get_node_api().await?, name, patch).await?;
        return Ok(PollStatus::Pending(format!("{name} is still an etcd member")));
    }
    objects.delete(&reference, None).await?;
    Ok(PollStatus::Pending(format!("Node {name} is being deleted")))
}
