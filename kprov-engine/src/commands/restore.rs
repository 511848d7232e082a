//! `snapshot restore`. It verifies every machine's part of the snapshot before it changes any machine.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use kprov_core::provider::{Power, SnapshotIntegrity};
use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Error, Result};
use kprov_model::context::{Milestone, RenderContext, RuntimeContext};
use kprov_model::layout::{Machine, Role};
use kprov_model::step::{Stage, StepId, Verb};

use super::access::save_kubeconfig;
use super::converge::{ConvergeOptions, Outcome, converge_cluster, execute_steps};
use super::snapshots::{format_restore_command, get_snapshot_ref};
use crate::cluster::Cluster;
use crate::context::ClusterContext;
use crate::data_loss::{confirm_data_loss, describe_machine_disks};
use crate::engine::Engine;
use crate::events::run_with_progress;
use crate::executor::{Mode, run_to_completion};
use crate::machines::lifecycle::delete_machine;
use crate::machines::power::set_power;
use crate::selection::{Access, Request};
use crate::state::State;
use crate::steps::build_network_steps;

const API_TIMEOUT: Duration = Duration::from_secs(120);
const API_INTERVAL: Duration = Duration::from_millis(200);

/// The existing machines, by whether the snapshot has them.
struct RestorePlan<'a> {
    restored: Vec<&'a Machine>,
    newer: Vec<String>,
}

/// Reverts the cluster and its state to the snapshot `name`, and starts it.
pub async fn restore_snapshot(engine: &Engine, request: &Request, name: &str) -> Result<Outcome> {
    let cluster = Cluster::open_existing(engine, request, Access::Write).await?;
    let data_loss = revert_cluster(engine, &cluster, name).await?;
    let request = Request {
        name: Some(cluster.context.get_layout().name.clone()),
        ..request.clone()
    };
    drop(cluster);
    let outcome = resume_after_restore(engine, &request).await?;
    Ok(Outcome {
        data_loss: [data_loss, outcome.data_loss].concat(),
        ..outcome
    })
}

/// Resumes machines that were restored or cloned from a snapshot, and recreates those that are missing.
pub async fn resume_after_restore(engine: &Engine, request: &Request) -> Result<Outcome> {
    let cluster = Cluster::open_existing(engine, request, Access::Write).await?;
    let context = cluster.context.as_ref();
    let converge = async |until: Stage| {
        converge_cluster(
            engine,
            &cluster,
            &ConvergeOptions {
                is_restored: true,
                ..ConvergeOptions::new(until)
            },
        )
        .await
    };
    if !context.has_milestone(Milestone::Initialized) {
        return converge(Stage::Machines).await;
    }
    if !context
        .list_desired_machines()
        .all(|machine| context.hypervisors().get_power(&machine.name).may_be_running())
    {
        return converge(Stage::Cluster).await;
    }
    let poll_api = || async { cluster.api.list_ready_nodes().await.map(PollStatus::Ready) };
    let api_wait = wait_until(
        "kube-apiserver",
        context.scale_timeout(API_TIMEOUT),
        API_INTERVAL,
        poll_api,
    );
    let api_wait = run_with_progress(StepId::new(Verb::Wait, "cluster"), &engine.observer, api_wait);
    let (outcome, _) = tokio::try_join!(converge(Stage::Reachable), api_wait)?;
    Ok(Outcome {
        kubeconfig: Some(save_kubeconfig(&cluster).await?),
        ..outcome
    })
}

/// Returns the data loss that the user confirmed.
async fn revert_cluster(engine: &Engine, cluster: &Cluster, name: &str) -> Result<Vec<String>> {
    let context = cluster.context.as_ref();
    let saved = context.state().get_directory().load_snapshot(name)?;
    context.hypervisors().require_known_power()?;
    let RestorePlan { restored, newer } = plan_restore(context, name, &saved)?;
    let verifications = restored.iter().map(|machine| verify_snapshot(context, machine, name));
    let memory_damage = try_join_all(verifications).await?.into_iter().flatten().next();

    let mut data_loss = vec![format!("all changes since the snapshot {name}")];
    data_loss.extend(
        newer
            .iter()
            .map(|machine| format!("{}, which is newer", describe_machine_disks(machine))),
    );
    if let Some(cause) = &memory_damage {
        data_loss.push(describe_memory_loss(cause));
    }
    let heading = format!("This reverts {} to {name}, and deletes:", context.get_layout().name);
    let mut data_loss = confirm_data_loss(engine, cluster.implicit_selection.as_ref(), &heading, data_loss).await?;

    let command = format_restore_command(context, name);
    context
        .state()
        .update(|state| state.unfinished_command = Some(command))?;
    // A machine from after the snapshot must never communicate with a restored one.
    run_to_completion(newer.iter().map(|machine| delete_machine(context, machine))).await?;
    run_to_completion(restored.iter().map(|machine| set_power(context, machine, Power::Off))).await?;
    execute_steps(engine, context, build_network_steps(context), Mode::Apply).await?;
    let result = match memory_damage {
        Some(_) => restore_disks(engine, context, &restored, name)
            .await
            .map(|()| Vec::new()),
        None => restore_with_memory(engine, context, &restored, name).await,
    };
    data_loss.extend(result.map_err(|error| add_restore_help(error, name))?);
    context.state().update(|state| revert_state(state, saved))?;
    Ok(data_loss)
}

/// Replaces `state` with a snapshot's copy, except for what describes the host and the hypervisors.
fn revert_state(state: &mut State, saved: State) {
    let newer = std::mem::replace(state, saved);
    state.saved_at = None;
    state.source = newer.source;
    state.partial_snapshots = newer.partial_snapshots;
    state.hypervisors.extend(newer.hypervisors);
    // A hypervisor's settings may have changed since the snapshot, and the cluster may have gained a hypervisor.
    for (name, entry) in newer.spec["hypervisors"].as_object().into_iter().flatten() {
        state.spec["hypervisors"][name] = entry.clone();
    }
}

/// If only memory fails to load, offers to boot from the disks. Returns that additional data loss.
async fn restore_with_memory(
    engine: &Engine,
    context: &ClusterContext,
    machines: &[&Machine],
    name: &str,
) -> Result<Vec<String>> {
    let get_provider = |machine: &Machine| context.hypervisors().get_provider(&machine.hypervisor);
    let restores = machines.iter().map(|machine| {
        let restore = get_provider(machine).restore_snapshot(get_snapshot_ref(context, &machine.name, name));
        run_with_progress(StepId::new(Verb::Restore, &machine.name), &engine.observer, restore)
    });
    let mut cause = None;
    for (machine, result) in machines.iter().zip(join_all(restores).await) {
        let Err(error) = result else { continue };
        if error.is_retryable() || !get_provider(machine).capabilities().restores_disks_only {
            return Err(error);
        }
        cause = Some(format!("{}: {}", machine.name, error.message));
    }
    let Some(cause) = cause else { return Ok(Vec::new()) };
    let heading = format!("The memory in {name} does not load. Restoring only the disks deletes:");
    let data_loss = confirm_data_loss(engine, None, &heading, vec![describe_memory_loss(&cause)]).await?;
    restore_disks(engine, context, machines, name).await?;
    Ok(data_loss)
}

/// Leaves every machine off, since one that kept its memory would be inconsistent with a peer that boots.
async fn restore_disks(engine: &Engine, context: &ClusterContext, machines: &[&Machine], name: &str) -> Result<()> {
    run_to_completion(machines.iter().map(|machine| async {
        let provider = context.hypervisors().get_provider(&machine.hypervisor);
        let snapshot = get_snapshot_ref(context, &machine.name, name);
        let restore = if provider.capabilities().restores_disks_only {
            provider.restore_snapshot_disks(snapshot)
        } else {
            provider.restore_snapshot(snapshot)
        };
        run_with_progress(StepId::new(Verb::Restore, &machine.name), &engine.observer, restore).await?;
        set_power(context, machine, Power::Off).await
    }))
    .await
}

fn plan_restore<'a>(context: &'a ClusterContext, name: &str, saved: &State) -> Result<RestorePlan<'a>> {
    let observed = context.hypervisors().list_machines();
    let has_snapshot = |machine: &str| {
        observed
            .get(machine)
            .is_some_and(|found| found.info.snapshots.iter().any(|other| other == name))
    };
    let newer: Vec<String> = observed
        .keys()
        .filter(|machine| !has_snapshot(machine))
        .cloned()
        .collect();
    // A machine that was recreated under the same name has another host key.
    let was_saved = |machine: &&String| {
        let Some(saved_record) = saved.machines.get(*machine) else {
            return false;
        };
        context.state().read(|state| {
            state
                .machines
                .get(*machine)
                .is_none_or(|record| record.host_key == saved_record.host_key)
        })
    };
    if let Some(machine) = newer.iter().find(was_saved) {
        let message = format!("the snapshot {name} is incomplete: {machine} no longer has it; nothing has changed");
        let fix = format!("restore another snapshot, or delete {machine} on its hypervisor to have it created again");
        return Err(Error::conflict(message).fix(fix));
    }
    let control_planes: Vec<&Machine> = saved.layout.list_by_role(Role::ControlPlane).collect();
    if control_planes
        .iter()
        .filter(|machine| has_snapshot(&machine.name))
        .count()
        * 2
        <= control_planes.len()
    {
        return Err(Error::conflict(format!(
            "the control planes of the snapshot {name} have been deleted"
        )));
    }
    let machines = context.list_desired_machines().chain(context.list_pending_deletion());
    Ok(RestorePlan {
        restored: machines.filter(|machine| has_snapshot(&machine.name)).collect(),
        newer,
    })
}

/// Returns why the machine's saved memory cannot be loaded, if its disks can be restored without it.
async fn verify_snapshot(context: &ClusterContext, machine: &Machine, name: &str) -> Result<Option<String>> {
    let provider = context.hypervisors().get_provider(&machine.hypervisor);
    if !provider.capabilities().verifies_snapshots {
        return Ok(None);
    }
    let prefix = format!(
        "nothing has changed, since the snapshot {name} of {} fails verification",
        machine.name
    );
    let integrity = provider
        .verify_snapshot(get_snapshot_ref(context, &machine.name, name))
        .await;
    match integrity.map_err(|error| error.during(&prefix))? {
        SnapshotIntegrity::Intact => Ok(None),
        SnapshotIntegrity::MemoryDamaged(cause) if provider.capabilities().restores_disks_only => {
            Ok(Some(format!("{}: {cause}", machine.name)))
        }
        SnapshotIntegrity::MemoryDamaged(cause) => Err(Error::failed(cause).during(prefix)),
    }
}

fn describe_memory_loss(cause: &str) -> String {
    format!("the snapshot's running state: the machines boot from its disks, since memory cannot be loaded ({cause})")
}

fn add_restore_help(error: Error, name: &str) -> Error {
    let first_option = error.fix.clone().unwrap_or("repeat the restore".to_owned());
    error.fix(format!(
        "{first_option}; or restore another snapshot; or abandon the restore with `kprov snapshot delete {name}`"
    ))
}
