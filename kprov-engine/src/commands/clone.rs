//! `clone`: a running copy of a snapshot, on its own network.

use kprov_core::id::ClusterId;
use kprov_core::provider::{MachineRef, PORTS_SETTING, Snapshot};
use kprov_core::{Error, Provider, Result};
use kprov_model::context::RenderContext;
use kprov_model::step::{StepId, Verb};

use super::converge::{Outcome, execute_steps};
use super::restore::resume_after_restore;
use super::snapshots::summarize_snapshots;
use crate::cluster::Cluster;
use crate::context::ClusterContext;
use crate::engine::Engine;
use crate::events::run_with_progress;
use crate::executor::{Mode, run_to_completion};
use crate::selection::{Access, Request, build_selection, locate_cluster, select_existing};
use crate::state::{Source, State};
use crate::steps::build_network_steps;

/// Creates and starts the cluster `name` from a snapshot of the requested cluster: `snapshot`, or else the newest.
pub async fn clone_cluster(engine: &Engine, request: &Request, name: &str, snapshot: Option<&str>) -> Result<Outcome> {
    let (parent, _) = select_existing(engine, request, Access::Read)?;
    if let Some((hypervisor, _)) = parent
        .providers
        .iter()
        .find(|(_, provider)| !provider.capabilities().clones)
    {
        let error = Error::bad_input(format!("the hypervisor {hypervisor} cannot clone a cluster"));
        return Err(error.fix("create a second cluster with `kprov --name NAME up`"));
    }
    let newest = summarize_snapshots(engine, &parent.directory)?
        .pop()
        .map(|summary| summary.name);
    let Some(snapshot) = snapshot.map(str::to_owned).or(newest) else {
        let error = Error::bad_input(format!("{} has no snapshot to copy", parent.name));
        return Err(error.fix("run `kprov snapshot save NAME` first"));
    };
    let saved = parent.directory.load_snapshot(&snapshot)?;

    // The state stores this text to identify the operation, so it must not change.
    let command = Some(format!(
        "kprov --name {} clone {name} --snapshot {snapshot}",
        parent.name
    ));
    let request = Request {
        name: Some(name.to_owned()),
        ..Request::default()
    };
    let (name, directory) = locate_cluster(engine, &request, Access::Write)?;
    let state = match directory.load_state()? {
        Some(state) if state.unfinished_command == command || state.unstarted_clone == command => state,
        Some(_) => return Err(Error::bad_input(format!("there is a cluster named {name} already"))),
        None => build_clone_state(saved.clone(), &name, command),
    };
    let selection = build_selection(engine, &request, name, directory, Some(state.clone()))?;
    let cluster = Cluster::open_with_state(engine, selection, state).await?;
    clone_machines(engine, &cluster.context, &saved, &snapshot).await?;
    drop(cluster);

    let mut outcome = resume_after_restore(engine, &request).await?;
    let (selection, mut state) = select_existing(engine, &request, Access::Write)?;
    state.unstarted_clone = None;
    selection.directory.save_state(&state)?;
    outcome.notes.push(format!(
        "The clone shares the SSH keys and Kubernetes CA of {}, so credentials for either are valid for both. Its \
         nodes keep their host names.",
        parent.name
    ));
    Ok(outcome)
}

async fn clone_machines(engine: &Engine, context: &ClusterContext, saved: &State, snapshot: &str) -> Result<()> {
    context.state().save()?;
    execute_steps(engine, context, build_network_steps(context), Mode::Apply).await?;
    let hypervisors = context.hypervisors();
    let pairs = saved.layout.machines.iter().zip(&context.get_layout().machines);
    let copies = pairs
        .filter(|(original, _)| saved.machines.contains_key(&original.name))
        .map(|(original, copy)| {
            let machine = MachineRef {
                owner: saved.get_owner(),
                name: original.name.clone(),
            };
            let source = Snapshot {
                machine,
                name: snapshot.to_owned(),
            };
            let cloning = hypervisors
                .get_provider(&copy.hypervisor)
                .clone_machine(source, hypervisors.get_machine_ref(&copy.name));
            run_with_progress(StepId::new(Verb::Clone, &copy.name), &engine.observer, cloning)
        });
    run_to_completion(copies).await?;
    context.state().update(|state| {
        if let Some(command) = state.unfinished_command.take() {
            state.unstarted_clone = Some(command);
        }
    })
}

/// Guests keep their host names, addresses and MAC addresses, so the clone's layout pins them.
fn build_clone_state(mut state: State, name: &str, command: Option<String>) -> State {
    let parent_id = std::mem::replace(&mut state.id, ClusterId::random());
    let parent_name = std::mem::replace(&mut state.layout.name, name.to_owned());
    let rename = |machine: &str| format!("{name}{}", &machine[parent_name.len()..]);
    for machine in &mut state.layout.machines {
        machine.pinned_mac = Some(machine.get_mac(parent_id));
        machine.name = rename(&machine.name);
    }
    state.machines = std::mem::take(&mut state.machines)
        .into_iter()
        .map(|(key, record)| (rename(&key), record))
        .collect();
    state.drained_nodes = state.drained_nodes.iter().map(|node| rename(node)).collect();
    state.spec["name"] = name.into();
    // A host port can forward to only one cluster.
    for entry in state.spec["hypervisors"]
        .as_object_mut()
        .into_iter()
        .flat_map(|entries| entries.values_mut())
    {
        if let Some(settings) = entry.as_object_mut() {
            settings.remove(PORTS_SETTING);
        }
    }
    state.unfinished_command = command;
    state.saved_at = None;
    state.source = Some(Source::CommandLine);
    state
}
