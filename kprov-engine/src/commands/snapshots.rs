//! `snapshot save`, `snapshot list` and `snapshot delete`.
//!
//! A snapshot consists of one for each machine, all taken while none was running, and a copy of the state. The copy is
//! written last and deleted first, so a snapshot exists only while it is complete.

use std::time::SystemTime;

use kprov_core::provider::{Power, Snapshot};
use kprov_core::{Context, Error, Result, fs};
use kprov_model::context::RenderContext;
use kprov_model::layout::Machine;
use kprov_model::step::{StepId, Verb};
use serde::Serialize;

use crate::cluster::Cluster;
use crate::context::ClusterContext;
use crate::data_loss::confirm_data_loss;
use crate::engine::Engine;
use crate::events::run_with_progress;
use crate::executor::run_to_completion;
use crate::machines::connect::set_clock;
use crate::machines::power::set_power;
use crate::selection::{Access, Request, select_existing};
use crate::state::{ClusterDirectory, State};

/// One row of `snapshot list`.
#[derive(Debug, Serialize)]
pub struct SnapshotSummary {
    /// The snapshot's name.
    pub name: String,
    /// When it was saved, as a Unix time.
    pub created: u64,
    /// The cluster's release at that time.
    pub version: String,
    /// The number of machines in it.
    pub machine_count: usize,
}

/// Lists the cluster's snapshots, oldest first.
pub fn list_snapshots(engine: &Engine, request: &Request) -> Result<Vec<SnapshotSummary>> {
    let (selection, _) = select_existing(engine, request, Access::Read)?;
    summarize_snapshots(engine, &selection.directory)
}

/// Returns the oldest first. A snapshot whose file cannot be read causes a warning.
pub fn summarize_snapshots(engine: &Engine, directory: &ClusterDirectory) -> Result<Vec<SnapshotSummary>> {
    let mut summaries = Vec::new();
    for name in directory.list_snapshot_names()? {
        match directory.load_snapshot(&name) {
            Ok(state) => summaries.push(SnapshotSummary {
                name,
                created: state.saved_at.unwrap_or_default(),
                version: state.layout.software.version,
                machine_count: state.machines.len(),
            }),
            Err(error) => engine.report_warning(error),
        }
    }
    summaries.sort_by_key(|summary| summary.created);
    Ok(summaries)
}

/// Pauses the cluster, saves the snapshot `name`, and resumes the cluster.
pub async fn save_snapshot(engine: &Engine, request: &Request, name: &str) -> Result<()> {
    let cluster = Cluster::open_existing(engine, request, Access::Write).await?;
    let context = cluster.context.as_ref();
    // A paused machine counts as running, since a killed save is the likely cause.
    let is_running = |machine: &&Machine| context.hypervisors().get_power(&machine.name).may_be_running();
    let running: Vec<&Machine> = context.list_desired_machines().filter(is_running).collect();
    validate_save(context, name, &running)?;
    delete_partial_snapshots(context).await?;
    context
        .state()
        .update(|state| state.partial_snapshots.insert(name.to_owned()))?;

    let save_result = pause_and_save(engine, context, name, &running).await;
    let resume_result = run_to_completion(running.iter().map(|machine| resume_machine(context, machine))).await;
    let clean_up_result = delete_partial_snapshots(context).await;
    save_result.and(resume_result).and(clean_up_result)
}

/// Deletes the snapshot `name`, and returns the confirmed data loss. This also abandons an unfinished restore of it.
pub async fn delete_snapshot(engine: &Engine, request: &Request, name: &str) -> Result<Vec<String>> {
    let cluster = Cluster::open_existing(engine, request, Access::Write).await?;
    let context = cluster.context.as_ref();
    let path = context.state().get_directory().get_snapshot_path(name)?;
    let restore_command = Some(format_restore_command(context, name));
    let abandons_restore = context
        .state()
        .read(|state| state.unfinished_command == restore_command);
    if !abandons_restore {
        context.state().read(State::require_finished)?;
    }
    let mut data_loss = Vec::new();
    if has_snapshot(context, name)? {
        data_loss.push(format!("the snapshot {name}"));
    } else {
        engine.report_warning(format!("there is no snapshot named {name}"));
    }
    if abandons_restore {
        data_loss.push(format!(
            "the unfinished restore of {name}: each machine keeps the disks that it has now"
        ));
    }
    let data_loss = confirm_data_loss(engine, cluster.implicit_selection.as_ref(), "This deletes:", data_loss).await?;
    context.state().update(|state| {
        state.unfinished_command = None;
        state.partial_snapshots.insert(name.to_owned());
    })?;
    fs::remove(&path)?;
    delete_partial_snapshots(context).await?;
    Ok(data_loss)
}

pub fn get_snapshot_ref(context: &ClusterContext, machine: &str, name: &str) -> Snapshot {
    Snapshot {
        machine: context.hypervisors().get_machine_ref(machine),
        name: name.to_owned(),
    }
}

/// The state stores this text to identify an unfinished restore, so it must not change.
pub fn format_restore_command(context: &ClusterContext, name: &str) -> String {
    format!("kprov --name {} snapshot restore {name}", context.get_layout().name)
}

async fn pause_and_save(engine: &Engine, context: &ClusterContext, name: &str, running: &[&Machine]) -> Result<()> {
    run_to_completion(running.iter().map(|machine| set_power(context, machine, Power::Paused))).await?;
    let saves = context.list_desired_machines().map(|machine| {
        let provider = context.hypervisors().get_provider(&machine.hypervisor);
        let save = provider.save_snapshot(get_snapshot_ref(context, &machine.name, name), true);
        run_with_progress(StepId::new(Verb::Save, &machine.name), &engine.observer, save)
    });
    run_to_completion(saves).await?;
    let mut copy = context.state().read(State::clone);
    copy.saved_at = SystemTime::UNIX_EPOCH.elapsed().ok().map(|elapsed| elapsed.as_secs());
    copy.partial_snapshots.clear();
    copy.unstarted_clone = None;
    let json = serde_json::to_vec_pretty(&copy).context("encoding the state")?;
    fs::write_private(&context.state().get_directory().get_snapshot_path(name)?, json)
}

/// Machines may have a snapshot that the state lacks, such as one that was saved from a newer copy of the state.
fn has_snapshot(context: &ClusterContext, name: &str) -> Result<bool> {
    let machines = context.hypervisors().list_machines();
    let is_on_machines = machines
        .values()
        .any(|machine| machine.info.snapshots.iter().any(|other| other == name));
    let is_partial = context.state().read(|state| state.partial_snapshots.contains(name));
    Ok(context.state().get_directory().get_snapshot_path(name)?.exists() || (is_on_machines && !is_partial))
}

fn validate_save(context: &ClusterContext, name: &str, running: &[&Machine]) -> Result<()> {
    let get_capabilities = |hypervisor: &str| context.hypervisors().get_provider(hypervisor).capabilities();
    let exists = has_snapshot(context, name)?;
    context.state().read(State::require_finished)?;
    context.hypervisors().require_known_power()?;
    if exists {
        let error = Error::bad_input(format!("there is a snapshot named {name} already"));
        return Err(error.fix(format!("run `kprov snapshot delete {name}`, or choose another name")));
    }
    if let Some(machine) = context
        .list_missing_machines()
        .chain(context.list_pending_deletion())
        .next()
    {
        return Err(
            Error::conflict(format!("{} is still to be added or removed", machine.name)).fix("run `kprov up` first"),
        );
    }
    if let Some(hypervisor) = context
        .list_used_hypervisors()
        .into_iter()
        .find(|name| !get_capabilities(name).snapshots)
    {
        return Err(Error::unsupported(format!(
            "the hypervisor {hypervisor} does not support snapshots"
        )));
    }
    if let Some(Machine { name, hypervisor, .. }) = running
        .iter()
        .find(|machine| !get_capabilities(&machine.hypervisor).pause)
    {
        let message = format!("{hypervisor} cannot pause {name}, so the snapshot would be inconsistent");
        return Err(Error::unsupported(message).fix("run `kprov stop` first"));
    }
    Ok(())
}

async fn resume_machine(context: &ClusterContext, machine: &Machine) -> Result<()> {
    set_power(context, machine, Power::On).await?;
    if !context.state().read(|state| state.has_connected(&machine.name)) {
        return Ok(());
    }
    context.inspect_guest(machine).await?;
    set_clock(context, machine).await
}

/// Deletes from the machines each snapshot whose save or deletion began, and that has no copy of the state.
async fn delete_partial_snapshots(context: &ClusterContext) -> Result<()> {
    let machines = context.hypervisors().list_machines();
    for name in context.state().read(|state| state.partial_snapshots.clone()) {
        if !context.state().get_directory().get_snapshot_path(&name)?.exists() {
            let mut deletions = Vec::new();
            for (machine, observed) in &machines {
                let provider = context.hypervisors().get_provider(&observed.hypervisor);
                if provider.capabilities().snapshots {
                    deletions.push(provider.delete_snapshot(get_snapshot_ref(context, machine, &name)));
                }
            }
            run_to_completion(deletions.into_iter()).await?;
        }
        context.state().update(|state| state.partial_snapshots.remove(&name))?;
    }
    Ok(())
}
