//! Draining and uncordoning a node.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Result, progress};
use kprov_model::layout::Machine;
use kube::api::{EvictParams, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::client::ClusterClient;
use crate::{api, readiness};

/// Distinguishes kprov's cordon from a user's, which kprov leaves in place.
const CORDON_ANNOTATION: &str = "kprov/cordoned";
const DRAIN_TIMEOUT: Duration = Duration::from_secs(600);
const EVICTION_INTERVAL: Duration = Duration::from_secs(2);

pub async fn drain_node(client: &ClusterClient, machine: &Machine) -> Result<()> {
    let context = client.get_context();
    let name = &machine.hostname;
    let nodes = client.get_node_api().await?;
    let Some(node) = api::get_object(&nodes, name).await? else {
        return Ok(());
    };
    // The pods of the only node could not be rescheduled.
    if context
        .get_layout()
        .list_nodes()
        .all(|other| other.name == machine.name)
    {
        return Ok(());
    }
    if node.spec.as_ref().and_then(|spec| spec.unschedulable) != Some(true) {
        let patch = json!({
            "metadata": { "annotations": { CORDON_ANNOTATION: "true" } },
            "spec": { "unschedulable": true },
        });
        api::patch_object(&nodes, name, patch).await?;
    }
    let kube_client = client.get_kube_client().await?;
    let evict = || evict_pods(kube_client, name, readiness::is_node_ready(&node));
    let description = format!("Node {name} to be drained");
    let result = wait_until(
        &description,
        context.scale_timeout(DRAIN_TIMEOUT),
        EVICTION_INTERVAL,
        evict,
    )
    .await;
    result.map_err(|error| error.fix("see `kubectl get pdb -A`; a PodDisruptionBudget may need more replicas or nodes"))
}

pub async fn uncordon_node(client: &ClusterClient, machine: &Machine) -> Result<()> {
    let node = client.wait_for_node_ready(machine, None).await?;
    if !node.annotations().contains_key(CORDON_ANNOTATION) {
        return Ok(());
    }
    let patch = json!({
        "metadata": { "annotations": { CORDON_ANNOTATION: null } },
        "spec": { "unschedulable": null },
    });
    api::patch_object(&client.get_node_api().await?, &machine.hostname, patch).await
}

/// Requests the eviction of each pod once. Pods on a node that is not Ready never terminate, so for those an accepted
/// eviction is enough.
async fn evict_pods(client: &Client, node_name: &str, is_node_ready: bool) -> Result<PollStatus<()>> {
    let selector = ListParams::default().fields(&format!("spec.nodeName={node_name}"));
    let pods = api::list_objects(&Api::<Pod>::all(client.clone()), &selector).await?;
    let mut blocked = Vec::new();
    let mut pending = Vec::new();
    for pod in pods.iter().filter(|pod| !is_bound_to_node(pod)) {
        let namespace = pod.namespace().unwrap_or_default();
        let name = pod.name_any();
        let terminating = format!("pod {namespace}/{name} is terminating");
        if pod.metadata.deletion_timestamp.is_some() {
            if is_node_ready {
                pending.push(terminating);
            }
            continue;
        }
        match Api::<Pod>::namespaced(client.clone(), &namespace)
            .evict(&name, &EvictParams::default())
            .await
        {
            Ok(_) => pending.push(terminating),
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            Err(kube::Error::Api(status)) if status.code == 429 => {
                blocked.push(format!(
                    "cannot evict pod {namespace}/{name}: it would violate its PodDisruptionBudget"
                ));
            }
            Err(error) => return Err(api::convert_error(error)),
        }
    }
    if let Some(reason) = blocked.first() {
        progress::note(reason);
    }
    let mut reasons = [blocked, pending].concat();
    if reasons.is_empty() && is_node_ready {
        reasons = describe_attachments(client, node_name).await?;
    }
    Ok(if reasons.is_empty() {
        PollStatus::Ready(())
    } else {
        PollStatus::Pending(reasons.join(", "))
    })
}

/// Returns whether a pod belongs to a DaemonSet or is a mirror pod.
fn is_bound_to_node(pod: &Pod) -> bool {
    pod.owner_references()
        .iter()
        .any(|owner| ["DaemonSet", "Node"].contains(&owner.kind.as_str()))
}

async fn describe_attachments(client: &Client, node_name: &str) -> Result<Vec<String>> {
    let attachments = api::list_objects(&Api::<VolumeAttachment>::all(client.clone()), &ListParams::default()).await?;
    let on_node = attachments
        .iter()
        .filter(|attachment| attachment.spec.node_name == node_name);
    Ok(on_node
        .map(|attachment| format!("VolumeAttachment {} still exists", attachment.name_any()))
        .collect())
}
