//! Admitting machines as nodes, by approving their CertificateSigningRequests and no others.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Result, progress};
use kprov_kubernetes::{ClusterClient, api, readiness};
use kprov_model::context::RuntimeContext;
use kprov_model::layout::Machine;
use kprov_model::script::Script;
use kprov_model::step::{Step, StepId, StepStatus, Verb};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::assets::get_creation_time_key;
use super::csr::{Candidate, validate_csr};

const NODES_TIMEOUT: Duration = Duration::from_secs(40 * 60);

struct AdmissionStatus {
    approvable_requests: Vec<CertificateSigningRequest>,
    /// For each machine that is not a Ready node, the reason.
    unready_reasons: Vec<String>,
}

/// The step sets `has_waited_for_nodes` when it runs.
pub fn build_approval_step<'a>(client: &'a ClusterClient, has_waited_for_nodes: &'a AtomicBool) -> Step<'a> {
    let run = async {
        has_waited_for_nodes.store(true, Ordering::Relaxed);
        delete_stale_nodes(client).await?;
        wait_for_nodes(client).await
    };
    Step::lossless(
        StepId::new(Verb::Approve, "nodes"),
        "nodes need their certificates",
        check_nodes(client),
        run,
    )
}

async fn check_nodes(client: &ClusterClient) -> Result<StepStatus> {
    let status = get_admission_status(client).await?;
    if let Some(request) = status.approvable_requests.first() {
        return Ok(StepStatus::Pending(format!(
            "CertificateSigningRequest {} is Pending",
            request.name_any()
        )));
    }
    Ok(status
        .unready_reasons
        .into_iter()
        .next()
        .map_or(StepStatus::Done, StepStatus::Pending))
}

async fn wait_for_nodes(client: &ClusterClient) -> Result<()> {
    let poll = || async {
        let unready_reasons = approve_requests(client).await?;
        let Some(first_reason) = unready_reasons.first() else {
            return Ok(PollStatus::Ready(()));
        };
        progress::note(first_reason);
        Ok(PollStatus::Pending(unready_reasons.join("; ")))
    };
    let timeout = client.get_context().scale_timeout(NODES_TIMEOUT);
    let fix = "see `oc get csr`: a node whose certificates expired while it was off needs `oc adm certificate approve`";
    let result = wait_until("every Node to be Ready", timeout, Duration::from_secs(2), poll).await;
    result.map_err(|error| error.fix(fix))
}

/// Approves the valid pending requests, and returns why each node that is not Ready is not.
pub async fn approve_requests(client: &ClusterClient) -> Result<Vec<String>> {
    let status = get_admission_status(client).await?;
    let requests = get_request_api(client).await?;
    let condition = json!({
        "type": "Approved",
        "status": "True",
        "reason": "KprovApprove",
        "message": "The request is from a machine of this cluster.",
    });
    for request in status.approvable_requests {
        // With the resourceVersion, the approval cannot apply to another request of that name.
        let patch = Patch::Merge(json!({
            "metadata": { "resourceVersion": request.resource_version() },
            "status": { "conditions": [condition] },
        }));
        let response = requests
            .patch_approval(&request.name_any(), &PatchParams::default(), &patch)
            .await;
        api::ignore_not_found(response).map_err(api::convert_error)?;
    }
    Ok(status.unready_reasons)
}

async fn get_request_api(client: &ClusterClient) -> Result<Api<CertificateSigningRequest>> {
    Ok(Api::all(client.get_kube_client().await?.clone()))
}

async fn get_admission_status(client: &ClusterClient) -> Result<AdmissionStatus> {
    let context = client.get_context().as_ref();
    let network = &context.get_layout().network;
    // Nodes are listed second, so a Node that is absent was absent after its request was created.
    let mut requests = api::list_objects(&get_request_api(client).await?, &ListParams::default()).await?;
    let nodes = api::list_objects(&client.get_node_api().await?, &ListParams::default()).await?;

    let mut candidates = Vec::new();
    let mut unready_reasons = Vec::new();
    for machine in context.get_layout().list_nodes() {
        let name = &machine.hostname;
        let node = nodes.iter().find(|node| node.name_any() == *name);
        candidates.push(Candidate {
            hostname: name.clone(),
            dns_names: [
                name.clone(),
                format!("{name}.{}", network.zone),
                format!("{name}.{}", network.domain),
            ],
            address: context.get_address(machine)?,
            created_at: get_creation_time_key(machine).load(context)?,
            has_node: node.is_some(),
        });
        match node {
            None => unready_reasons.push(format!("Node {name} has not registered")),
            Some(node) if !readiness::is_node_ready(node) || may_be_stale(context, node, machine)? => {
                unready_reasons.push(format!("Node {name} is not Ready"));
            }
            Some(_) => {}
        }
    }
    requests.retain(|request| is_approvable(request, &candidates));
    Ok(AdmissionStatus {
        approvable_requests: requests,
        unready_reasons,
    })
}

fn is_approvable(request: &CertificateSigningRequest, candidates: &[Candidate]) -> bool {
    let conditions = request.status.as_ref().and_then(|status| status.conditions.as_ref());
    if conditions.is_some_and(|conditions| !conditions.is_empty()) {
        return false;
    }
    if let Err(reason) = validate_csr(request, candidates, Timestamp::now().as_second()) {
        tracing::debug!(
            "not approving CertificateSigningRequest {}: {reason}",
            request.name_any()
        );
        return false;
    }
    true
}

/// Returns whether `node` seems to belong to an earlier machine of that name. This compares two different clocks, so
/// [`delete_stale_nodes`] verifies it.
fn may_be_stale(context: &dyn RuntimeContext, node: &Node, machine: &Machine) -> Result<bool> {
    let registered_at = node.metadata.creation_timestamp.as_ref().map(|time| time.0.as_second());
    let created_at = get_creation_time_key(machine).load(context)?;
    let has_other_boot_id = context
        .get_guest_status(machine)
        .is_ok_and(|guest| guest.boot_id != readiness::get_boot_id(node));
    Ok(registered_at < created_at && has_other_boot_id)
}

/// The old Node of a recreated machine would block the approval of the new machine's request.
async fn delete_stale_nodes(client: &ClusterClient) -> Result<()> {
    let context = client.get_context().as_ref();
    let nodes = client.get_node_api().await?;
    for machine in context.get_layout().list_nodes() {
        let Some(node) = api::get_object(&nodes, &machine.hostname).await? else {
            continue;
        };
        if !may_be_stale(context, &node, machine)? {
            continue;
        }
        let machine_id = context
            .run_script(machine, Script::read_only("cat /etc/machine-id"))
            .await?;
        let node_info = node.status.and_then(|status| status.node_info);
        if node_info.is_some_and(|info| info.machine_id != machine_id.trim()) {
            api::delete_object(&nodes, &machine.hostname).await?;
        } else {
            context.refresh_guest_status(machine).await?;
        }
    }
    Ok(())
}
