//! `down`.

use std::collections::BTreeSet;

use futures::future::join_all;
use kprov_core::id::{ClusterId, Owner};
use kprov_core::{Error, ErrorKind, Result};
use kprov_model::context::RenderContext;
use serde::Serialize;

use crate::cluster::Cluster;
use crate::data_loss::{confirm_data_loss, describe_machine_disks};
use crate::engine::Engine;
use crate::hypervisors::{Observations, list_machines, list_owners};
use crate::selection::{
    Access, Request, Selection, build_selection, locate_cluster, search_hypervisors, select_as_stored,
};
use crate::state::{ClusterDirectory, kubeconfig};
use crate::steps::describe_volume_loss;
use crate::teardown::delete_resources;

/// What `down` deleted.
#[derive(Debug, Default, Serialize)]
pub struct Deletion {
    /// The names of the machines.
    pub deleted: Vec<String>,
    /// A line for each thing that was deleted.
    pub data_loss: Vec<String>,
}

/// Deletes a cluster. `id` selects one whose state is lost, by the owner tag on its resources.
pub async fn run_down(engine: &Engine, request: &Request, id: Option<ClusterId>) -> Result<Deletion> {
    let (name, directory) = locate_cluster(engine, request, Access::Write)?;
    directory.remove_temporary_files()?;
    let (stored, damage) = match directory.load_state() {
        Ok(stored) => (stored, None),
        Err(error) if error.kind == ErrorKind::Unsupported => return Err(error),
        Err(error) => (None, Some(error)),
    };
    let mut selection = match stored {
        Some(state) => select_as_stored(engine, request, name, directory, state)?,
        None => build_selection(engine, request, name, directory, None)?,
    };
    if let Some(state) = selection
        .stored
        .clone()
        .filter(|state| id.is_none_or(|id| id == state.id))
    {
        if id.is_some() {
            selection.implicit_selection = None;
        }
        return delete_recorded_cluster(engine, &Cluster::open_with_state(engine, selection, state).await?).await;
    }

    let observations = search_hypervisors(&selection, id).await?;
    if let Some(id) = id {
        return delete_by_id(engine, &selection, &observations, id).await;
    }
    report_orphans(engine, &selection.name, &observations, damage)?;
    Ok(Deletion::default())
}

async fn delete_recorded_cluster(engine: &Engine, cluster: &Cluster) -> Result<Deletion> {
    let context = cluster.context.as_ref();
    let directory = context.state().get_directory();
    let owner = context.hypervisors().get_owner();
    let observations = context.hypervisors().get_initial_observations();
    for pool in &context.get_layout().machine_set_pools {
        engine.report_warning(format!(
            "the cluster created the machines of the pool {0}, so they stay; `kprov addons remove pool-{0}` deletes them",
            pool.name
        ));
    }
    let machines = context.list_desired_machines().chain(context.list_pending_deletion());
    let mut data_loss = describe_machines(observations);
    data_loss.extend(
        join_all(machines.map(|machine| describe_volume_loss(cluster, machine)))
            .await
            .concat(),
    );
    data_loss.extend(directory.describe_data_loss()?);
    let data_loss = confirm_data_loss(
        engine,
        cluster.implicit_selection.as_ref(),
        &format_heading(owner),
        data_loss,
    )
    .await?;
    delete_resources(engine, directory, owner, observations).await?;
    delete_state(engine, directory).await?;
    Ok(Deletion {
        deleted: list_machine_names(observations),
        data_loss,
    })
}

async fn delete_by_id(
    engine: &Engine,
    selection: &Selection,
    observations: &Observations,
    id: ClusterId,
) -> Result<Deletion> {
    let owner = list_owners(observations)
        .next()
        .ok_or_else(|| Error::not_found(format!("no resource has the id {id}")))?;
    let owns_directory = selection.stored.is_none() && owner.name == selection.name;
    let mut data_loss = describe_machines(observations);
    if owns_directory {
        data_loss.extend(selection.directory.describe_data_loss()?);
    }
    let data_loss = confirm_data_loss(engine, None, &format_heading(owner), data_loss).await?;
    delete_resources(engine, &selection.directory, owner, observations).await?;
    if owns_directory {
        delete_state(engine, &selection.directory).await?;
    }
    Ok(Deletion {
        deleted: list_machine_names(observations),
        data_loss,
    })
}

async fn delete_state(engine: &Engine, directory: &ClusterDirectory) -> Result<()> {
    if let Err(error) = kubeconfig::remove_cluster(&engine.home, directory).await {
        engine.report_warning(format!("the cluster's entries stay in your kubeconfig: {error}"));
    }
    directory.delete_all()
}

/// A name does not prove ownership, so resources that only share `name` are reported and not deleted.
fn report_orphans(engine: &Engine, name: &str, observations: &Observations, damage: Option<Error>) -> Result<()> {
    let ids: BTreeSet<ClusterId> = list_owners(observations)
        .filter(|owner| owner.name == name)
        .map(|owner| owner.id)
        .collect();
    let describe = |id: &ClusterId| {
        format!(
            "the hypervisor has a cluster {name} with the id {id}; if it is yours, run `kprov --name {name} down --id {id}`"
        )
    };
    let hints: Vec<String> = ids.iter().map(describe).collect();
    let Some(error) = damage else {
        for hint in hints {
            engine.report_warning(hint);
        }
        return Ok(());
    };
    if !hints.is_empty() {
        return Err(error.fix(hints.join("\n")));
    }
    let searched = Vec::from_iter(observations.keys().map(String::as_str)).join(", ");
    Err(error.fix(format!(
        "only {searched} was searched, and has no cluster {name}. If {name} is on another hypervisor, repeat \
         `kprov down` with its cluster file; otherwise remove state.json"
    )))
}

fn list_machine_names(observations: &Observations) -> Vec<String> {
    list_machines(observations)
        .map(|info| info.machine.name.clone())
        .collect()
}

fn describe_machines(observations: &Observations) -> Vec<String> {
    list_machines(observations)
        .map(|info| describe_machine_disks(&info.machine.name))
        .collect()
}

fn format_heading(owner: &Owner) -> String {
    format!("This deletes the cluster {}:", owner.name)
}
