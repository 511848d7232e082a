//! The control plane's static pods, as their kubelet reports them.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Context, Result};
use kprov_kubernetes::{ClusterClient, api, readiness};
use kprov_model::layout::Machine;
use kube::ResourceExt;
use kube::core::ObjectList;

const READY_TIMEOUT: Duration = Duration::from_secs(300);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// A new kubelet release recreates the static pods after the Node is Ready, and their mirror pods lag behind. If the
/// next control plane were updated in that interval, two etcd members could be down at once.
pub async fn wait_for_static_pods(client: &ClusterClient, node: &Machine) -> Result<()> {
    let context = client.get_context();
    let kube_client = client.get_kube_client().await?;
    let path = format!("/api/v1/nodes/{}/proxy/pods", node.hostname);
    let poll = || async {
        let response = api::get_with_timeout(kube_client, &path, context.scale_timeout(REQUEST_TIMEOUT)).await?;
        let pods: ObjectList<Pod> = serde_json::from_str(&response).context("parsing the kubelet's pod list")?;
        Ok(check_static_pods(&pods.items))
    };
    let description = format!("the static pods of {} to be Ready", node.hostname);
    wait_until(
        &description,
        context.scale_timeout(READY_TIMEOUT),
        Duration::from_secs(1),
        poll,
    )
    .await
}

/// Static pods that a user has added do not count.
fn check_static_pods(pods: &[Pod]) -> PollStatus<()> {
    let is_control_plane = |pod: &&Pod| {
        pod.annotations()
            .get("kubernetes.io/config.source")
            .is_some_and(|source| source == "file")
            && pod.labels().get("tier").is_some_and(|tier| tier == "control-plane")
    };
    let static_pods: Vec<&Pod> = pods.iter().filter(is_control_plane).collect();
    if static_pods.is_empty() {
        return PollStatus::Pending("the kubelet has not read its manifests".to_owned());
    }
    match static_pods.into_iter().find(|pod| !readiness::is_pod_ready(pod)) {
        Some(pod) => PollStatus::Pending(format!("pod kube-system/{} is not Ready", pod.name_any())),
        None => PollStatus::Ready(()),
    }
}
