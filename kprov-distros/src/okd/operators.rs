//! The ClusterVersion and the ClusterOperators. The cluster upgrades its own nodes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::jiff::Timestamp;
use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Error, Result, progress};
use kprov_kubernetes::ClusterClient;
use kprov_kubernetes::objects::{ObjectRef, find_condition, is_condition_true, iter_array};
use kprov_kubernetes::version::is_newer;
use kprov_model::context::RuntimeContext;
use kprov_model::script::Script;
use kprov_model::step::{Step, StepId, StepStatus, Verb};
use serde_json::{Value, json};

use super::nodes;

/// The installer itself allows 40 minutes.
const INSTALL_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// An upgrade reboots the nodes one at a time.
const UPGRADE_TIMEOUT: Duration = Duration::from_secs(3 * 3600);
/// How long the installer requires that no operator has been progressing.
const STABILITY_SECONDS: i64 = 30;
const BACKUPS_DIRECTORY: &str = "/var/home/core/kprov-backups";

pub fn build_operators_step<'a>(client: &'a ClusterClient, has_waited_for_nodes: &'a AtomicBool) -> Step<'a> {
    let check = async {
        let pending = list_pending_components(client).await?;
        if has_waited_for_nodes.load(Ordering::Relaxed) {
            refresh_node_statuses(client.get_context().as_ref()).await?;
        }
        Ok(StepStatus::from_bool(
            pending.is_empty(),
            format!("waiting for {}", pending.join(", ")),
        ))
    };
    Step::lossless(
        StepId::new(Verb::Wait, "operators"),
        "ClusterOperators provide ingress, authentication and the console",
        check,
        wait_for_operators(client),
    )
}

async fn wait_for_operators(client: &ClusterClient) -> Result<()> {
    let context = client.get_context().as_ref();
    let cluster_version = get_cluster_version(client).await?;
    let needs_upgrade = is_behind(&cluster_version, &context.get_layout().software.version);
    if needs_upgrade {
        start_upgrade(client, &cluster_version).await?;
    }
    let is_upgrade = needs_upgrade || iter_array(&cluster_version["status"]["history"]).count() > 1;
    let timeout = context.scale_timeout(if is_upgrade { UPGRADE_TIMEOUT } else { INSTALL_TIMEOUT });
    let poll = || async {
        nodes::approve_requests(client).await?;
        let pending = list_pending_components(client).await?.join(", ");
        if pending.is_empty() {
            return Ok(PollStatus::Ready(()));
        }
        progress::note(format!("pending: {pending}"));
        Ok(PollStatus::Pending(pending))
    };
    let result = wait_until("the ClusterOperators", timeout, Duration::from_secs(3), poll).await;
    result.map_err(|error| error.fix("see `oc get clusteroperators`; `kprov up` resumes waiting"))?;
    refresh_node_statuses(context).await
}

/// The machine config operator may reboot nodes at any time, and the smoke test needs their current boot ids.
async fn refresh_node_statuses(context: &dyn RuntimeContext) -> Result<()> {
    try_join_all(
        context
            .get_layout()
            .list_nodes()
            .map(|node| context.refresh_guest_status(node)),
    )
    .await?;
    Ok(())
}

/// Returns `null`, which reports no condition, until the ClusterVersion exists.
async fn get_cluster_version(client: &ClusterClient) -> Result<Value> {
    let reference = ObjectRef::new("config.openshift.io/v1/ClusterVersion", "", "version");
    Ok(client
        .get_object_client()
        .await?
        .get(&reference)
        .await?
        .unwrap_or_default())
}

/// Returns whether the cluster's target release is older than `version`. kprov does not revert a manual upgrade.
fn is_behind(cluster_version: &Value, version: &str) -> bool {
    let requested = cluster_version["spec"]["desiredUpdate"]["version"].as_str();
    let target = requested.or(cluster_version["status"]["desired"]["version"].as_str());
    target.is_some_and(|target| is_newer(version, target))
}

async fn start_upgrade(client: &ClusterClient, cluster_version: &Value) -> Result<()> {
    let context = client.get_context().as_ref();
    let version = &context.get_layout().software.version;
    let available: Vec<&str> = iter_array(&cluster_version["status"]["availableUpdates"])
        .filter_map(|update| update["version"].as_str())
        .collect();
    if !available.contains(&version.as_str()) {
        let list = if available.is_empty() {
            "none".to_owned()
        } else {
            available.join(", ")
        };
        let error = Error::failed(format!(
            "{version} is not among the cluster's available updates: {list}"
        ));
        return Err(error.fix("see `oc adm upgrade`; if you start that upgrade manually, `kprov up` waits for it"));
    }
    back_up_etcd(context).await?;
    let mut desired = cluster_version.clone();
    desired["spec"]["desiredUpdate"] = json!({ "version": version });
    client
        .get_object_client()
        .await?
        .patch_to(cluster_version, &desired)
        .await
}

async fn back_up_etcd(context: &dyn RuntimeContext) -> Result<()> {
    let node = context.get_layout().get_first_control_plane();
    let script = Script::mutating(format!(
        "/usr/local/bin/cluster-backup.sh {BACKUPS_DIRECTORY}/$(date +%s)"
    ));
    context.run_script(node, script).await?;
    progress::note(format!("etcd is saved under {BACKUPS_DIRECTORY} on {}", node.name));
    Ok(())
}

/// Returns the names of the ClusterOperators that are not ready, followed by the release if it is not complete.
async fn list_pending_components(client: &ClusterClient) -> Result<Vec<String>> {
    let cluster_version = get_cluster_version(client).await?;
    let objects = client.get_object_client().await?;
    let operators = objects.list("config.openshift.io/v1/ClusterOperator", "", "").await?;
    let mut pending: Vec<String> = operators
        .iter()
        .filter(|operator| !is_operator_ready(operator))
        .filter_map(|operator| operator["metadata"]["name"].as_str().map(str::to_owned))
        .collect();
    let version = &client.get_context().get_layout().software.version;
    if is_behind(&cluster_version, version) || !is_release_complete(&cluster_version) {
        pending.push(format!("the release {version}"));
    }
    Ok(pending)
}

fn is_operator_ready(operator: &Value) -> bool {
    let transition_time = find_condition(operator, "Progressing")
        .and_then(|condition| condition["lastTransitionTime"].as_str()?.parse::<Timestamp>().ok());
    let is_stable = !is_condition_true(operator, "Progressing")
        && transition_time.is_none_or(|time| Timestamp::now().as_second() - time.as_second() >= STABILITY_SECONDS);
    // The ingress operator is Degraded while its canary fails through the wildcard name and the load balancer.
    let is_degraded_ingress = operator["metadata"]["name"] == "ingress" && is_condition_true(operator, "Degraded");
    is_condition_true(operator, "Available") && is_stable && !is_degraded_ingress
}

fn is_release_complete(cluster_version: &Value) -> bool {
    let latest = &cluster_version["status"]["history"][0];
    let requested = cluster_version["spec"]["desiredUpdate"].get("version");
    latest["state"] == "Completed"
        && requested.is_none_or(|requested| *requested == latest["version"])
        && is_condition_true(cluster_version, "Available")
        && !is_condition_true(cluster_version, "Failing")
        && !is_condition_true(cluster_version, "Progressing")
}
