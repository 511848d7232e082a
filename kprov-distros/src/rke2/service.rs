//! Starting RKE2's service on a node, and restarting it when its configuration changes.

use std::time::Duration;

use kprov_core::guest::archive;
use kprov_core::id::sha256;
use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Result, progress};
use kprov_kubernetes::ClusterClient;
use kprov_kubernetes::membership::Membership;
use kprov_kubernetes::objects::{ObjectRef, is_condition_true};
use kprov_model::context::{Milestone, RuntimeContext};
use kprov_model::layout::{Machine, Role};
use kprov_model::script::{Marker, Script};
use kprov_model::step::{Step, StepId, StepStatus, Verb};

use super::config::{self, get_unit};
use super::{pki, removal};

/// Has the digest of the configuration with which the service was last started.
const STARTED_MARKER: Marker = Marker::new("started");
/// Has the digest of the configuration with which the service last became ready.
const READY_MARKER: Marker = Marker::new("settled");
/// The first start imports a gigabyte of images.
pub const START_TIMEOUT: Duration = Duration::from_secs(900);

pub fn build_start_step<'a>(client: &'a ClusterClient, verb: Verb, node: &'a Machine) -> Step<'a> {
    Step::lossless(
        StepId::new(verb, &node.name),
        "the node has to run RKE2",
        check_service(client, node),
        start_service(client, node),
    )
    .depends_on([StepId::configure(&node.name)])
}

/// The script does not wait, since the unit has no start timeout.
pub fn build_restart_script(node: &Machine) -> Script {
    Script::mutating(format!("systemctl restart --no-block {}", get_unit(node)))
}

async fn compute_config_digest(context: &dyn RuntimeContext, node: &Machine) -> Result<String> {
    Ok(sha256(archive(&config::render_startup_files(context, node).await?)))
}

fn was_ready_with(context: &dyn RuntimeContext, node: &Machine, digest: &str) -> Result<bool> {
    Ok(context.get_guest_status(node)?.get_marker(READY_MARKER) == Some(digest))
}

async fn check_service(client: &ClusterClient, node: &Machine) -> Result<StepStatus> {
    let context = client.get_context().as_ref();
    let membership = Membership::load(context, node)?.filter(|_| context.has_milestone(Milestone::Initialized));
    let Some(membership) = membership else {
        return Ok(StepStatus::Pending("the node has not joined".to_owned()));
    };
    if membership.is_renewal_due() {
        return Ok(StepStatus::Pending("the node's certificates expire soon".to_owned()));
    }
    if !was_ready_with(context, node, &compute_config_digest(context, node).await?)? {
        return Ok(StepStatus::Pending(format!(
            "{} does not run with the current configuration",
            get_unit(node)
        )));
    }
    let has_node = client.find_initial_node(node).await?.is_some();
    Ok(StepStatus::from_bool(
        has_node,
        format!("Node {} does not exist", node.hostname),
    ))
}

async fn start_service(client: &ClusterClient, node: &Machine) -> Result<()> {
    let context = client.get_context().as_ref();
    let digest = compute_config_digest(context, node).await?;
    match Membership::load(context, node)? {
        None => prepare_first_start(client, node).await?,
        // The marker skips the restart below, but only a start renews certificates or registers the kubelet again.
        Some(membership)
            if context.has_milestone(Milestone::Initialized) && was_ready_with(context, node, &digest)? =>
        {
            let mut script = build_restart_script(node);
            if membership.is_renewal_due() {
                script = Membership::record_after(script, &membership.release);
            }
            context.run_script(node, script).await?;
        }
        Some(_) => {}
    }
    let restart = build_restart_script(node).with_completion_marker(STARTED_MARKER, &digest);
    context.run_script(node, restart).await?;
    wait_for_service(client, node).await?;
    context
        .run_script(
            node,
            Script::mutating("true").with_completion_marker(READY_MARKER, digest),
        )
        .await?;
    context.record_milestone(Milestone::Initialized)
}

async fn prepare_first_start(client: &ClusterClient, node: &Machine) -> Result<()> {
    let context = client.get_context().as_ref();
    let layout = context.get_layout();
    let files = if context.has_milestone(Milestone::Initialized) {
        // A lost machine may have left an etcd member, and a node password that is deleted only with its Node.
        removal::deregister_node(client, node).await?;
        vec![config::render_join_file(layout)]
    } else {
        pki::render_ca_files(context)?
    };
    let script = Script::mutating(include_str!("scripts/prepare-first-start.sh"))
        .with_variable("STARTED_MARKER", STARTED_MARKER.get_path())
        .with_variable("READY_MARKER", READY_MARKER.get_path())
        .with_variable("UNIT", get_unit(node))
        .with_stdin(archive(&files));
    context
        .run_script(node, Membership::record_after(script, &layout.software.version))
        .await?;
    Ok(())
}

/// Waits until the unit is active, and a server's etcd member is a voter, since etcd accepts one learner at a time.
pub async fn wait_for_service(client: &ClusterClient, node: &Machine) -> Result<()> {
    let context = client.get_context();
    let unit = get_unit(node);
    let poll = || poll_service(client, node);
    let Err(error) = wait_until(unit, context.scale_timeout(START_TIMEOUT), Duration::from_secs(1), poll).await else {
        return Ok(());
    };
    let script = Script::read_only(format!("journalctl -qu {unit} -n 15 -o cat | cut -c -300"));
    Err(error.output(&context.run_script(node, script).await.unwrap_or_default()))
}

async fn poll_service(client: &ClusterClient, node: &Machine) -> Result<PollStatus<()>> {
    let unit = get_unit(node);
    let name = &node.hostname;
    // A unit is still active while its restart is queued, so the output includes the id of any job.
    let script = Script::read_only(format!("systemctl show --value -p ActiveState -p Job {unit}"));
    let output = client.get_context().run_script(node, script).await?;
    if output.trim() != "active" {
        progress::note(format!("waiting for {unit}"));
        let state = output.split_whitespace().find(|word| word.parse::<u64>().is_err());
        return Ok(PollStatus::Pending(format!("{unit} is {}", state.unwrap_or_default())));
    }
    let objects = client.get_object_client().await?;
    let Some(object) = objects.get(&ObjectRef::new("v1/Node", "", name)).await? else {
        return Ok(PollStatus::Pending(format!("Node {name} has not registered")));
    };
    if node.role == Role::ControlPlane && !is_condition_true(&object, "EtcdIsVoter") {
        return Ok(PollStatus::Pending(format!("etcd member {name} is not a voter yet")));
    }
    Ok(PollStatus::Ready(()))
}
