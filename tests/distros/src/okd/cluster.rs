//! The API requests of the bootstrap machine, operators and kubelets during an installation, in upstream's order.

use std::time::Duration;

use serde_json::{Value, json};

use super::InstallPlan;
use super::csr::{self, SigningRequest};
use crate::kubelet::{self, NodeIdentity, PAST_TIMESTAMP, build_condition};
use crate::polling::poll_until;
use crate::{ApiClient, build_object};

const ETCD: &str = "operator.openshift.io/v1/Etcd cluster";
pub(super) const CLUSTER_VERSION: &str = "config.openshift.io/v1/ClusterVersion version";
/// The release that the ClusterVersion lists as an available update.
pub const NEXT_VERSION: &str = "4.22.0-okd-scos.10";

/// Acts as the bootstrap machine, which reports completion 8 s before its member has left etcd.
pub fn run_bootstrap(api: &ApiClient, plan: &InstallPlan) {
    api.wait_until_ready();
    let (scheduler, crds) = plan.manifests.split_last().expect("the plan has manifests");
    api.install_crds(crds);
    poll_until("the creation of the Scheduler", || api.create_object(scheduler).is_ok());
    api.apply_fields(ETCD, json!({ "spec": { "managementState": "Managed" } }));
    poll_until("the Nodes of the control planes", || {
        api.list_objects("v1/Node").len() == plan.control_plane_count
    });
    api.apply_fields(
        "v1/ConfigMap kube-system/bootstrap",
        json!({ "data": { "status": "complete" } }),
    );
    std::thread::sleep(Duration::from_secs(8));
    let status = json!({ "conditions": [build_condition("EtcdBootstrapMemberRemoved", true)] });
    api.patch_status(&build_object(ETCD, json!({})), status)
        .expect("the Etcd object exists");
}

/// Returns whether the bootstrap machine's member has left etcd.
pub fn is_bootstrap_member_removed(api: &ApiClient) -> bool {
    !api.get_object(ETCD)["status"].is_null()
}

/// Registers a Ready Node with the control plane's taint.
pub fn register_control_plane(api: &ApiClient, identity: &NodeIdentity) {
    api.wait_until_ready();
    let taint = json!({ "key": "node-role.kubernetes.io/master", "effect": "NoSchedule" });
    identity.register_node(
        api,
        json!({ "spec": { "taints": [taint] } }),
        &[build_condition("Ready", true)],
    );
}

/// Registers a worker's Node once its client certificate is approved, and makes the Node Ready once its serving
/// certificate is approved.
pub fn join_worker(api: &ApiClient, identity: &NodeIdentity) {
    assert!(
        is_bootstrap_member_removed(api),
        "a worker started during bootstrap, when no Ignition config is served to workers"
    );
    let register_node = |is_ready: bool| identity.register_node(api, json!({}), &[build_condition("Ready", is_ready)]);
    // A kubelet keeps its certificates across a restart.
    if api.get_object(&identity.get_reference())["status"]["nodeInfo"]["machineID"] == identity.machine_id {
        register_node(true);
        return;
    }
    request_certificate(api, &SigningRequest::build_client_request(identity));
    register_node(false);
    request_certificate(api, &SigningRequest::build_serving_request(identity));
    register_node(true);
}

fn request_certificate(api: &ApiClient, request: &SigningRequest) {
    let name = format!("csr-{}", kprov_pki::generate_password());
    request.submit_as(api, &name);
    poll_until(&format!("the approval of CertificateSigningRequest {name}"), || {
        csr::is_approved(api, &name)
    });
}

/// Runs the operators once. The ingress operator is Available only if a Node can run its pods.
pub fn reconcile_operators(api: &ApiClient, plan: &InstallPlan) {
    kubelet::complete_pending_pods(api);
    let cluster_version = api.get_object(CLUSTER_VERSION);
    let desired_version = cluster_version["spec"]["desiredUpdate"]["version"]
        .as_str()
        .unwrap_or(&plan.version);
    if cluster_version["status"]["history"][0]["version"] == desired_version || !is_bootstrap_member_removed(api) {
        return;
    }
    let can_run_routers = has_schedulable_node(api);
    set_operator_status(api, "etcd", true);
    set_operator_status(api, "ingress", can_run_routers);
    if can_run_routers {
        kubelet::create_dns_pod(
            api,
            "openshift-dns",
            "dns.operator.openshift.io/daemonset-dns",
            "default",
        );
        complete_update(api, desired_version);
    }
}

fn has_schedulable_node(api: &ApiClient) -> bool {
    let is_compact = api.get_object("config.openshift.io/v1/Scheduler cluster")["spec"]["mastersSchedulable"] == true;
    api.list_objects("v1/Node").iter().any(|node| {
        let is_control_plane = node["spec"]["taints"].to_string().contains("/master");
        let is_ready = node["status"]["conditions"][0]["status"] == "True";
        is_ready && (is_compact || !is_control_plane)
    })
}

fn set_operator_status(api: &ApiClient, name: &str, is_available: bool) {
    let operator = build_object(
        &format!("config.openshift.io/v1/ClusterOperator {name}"),
        json!({ "spec": {} }),
    );
    api.create_object(&operator).ok();
    let conditions = [
        build_condition("Available", is_available),
        build_condition("Progressing", false),
    ];
    api.patch_status(&operator, json!({ "conditions": conditions }))
        .expect("the ClusterOperator exists");
}

pub(super) fn build_release(version: &str) -> Value {
    json!({ "version": version, "image": "release" })
}

fn complete_update(api: &ApiClient, version: &str) {
    let cluster_version = build_object(CLUSTER_VERSION, json!({ "spec": { "clusterID": "0" } }));
    api.create_object(&cluster_version).ok();
    let history_entry = json!({
        "state": "Completed",
        "version": version,
        "image": "release",
        "startedTime": PAST_TIMESTAMP,
        "completionTime": PAST_TIMESTAMP,
        "verified": true,
    });
    let conditions = [
        build_condition("Available", true),
        build_condition("Progressing", false),
        build_condition("Failing", false),
    ];
    let status = json!({
        "desired": build_release(version),
        "history": [history_entry],
        "availableUpdates": [build_release(NEXT_VERSION)],
        "observedGeneration": 1,
        "versionHash": "0",
        "conditions": conditions,
    });
    api.patch_status(&cluster_version, status).expect("the status is valid");
}
