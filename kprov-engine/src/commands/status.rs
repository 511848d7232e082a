//! `status` and `list`.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use kprov_core::Result;
use kprov_core::id::{ClusterId, Owner};
use kprov_model::context::RenderContext;
use kprov_model::layout::{HypervisorEntry, Machine, Role};
use serde::Serialize;

use crate::cluster::Cluster;
use crate::context::ClusterContext;
use crate::engine::Engine;
use crate::hypervisors::{PowerState, list_machines, list_owners};
use crate::selection::{Access, Request, search_hypervisors, select_any};
use crate::state::{ClusterDirectory, State};

/// The result of `status`.
#[derive(Debug, Serialize)]
pub struct Status {
    /// The cluster's identity.
    #[serde(flatten)]
    pub cluster: ClusterSummary,
    /// Whether every machine of the layout is on, and every Node is Ready.
    pub ready: bool,
    /// Whether the machines run without hardware virtualization.
    pub emulated: bool,
    /// The layout's machines, followed by any others that carry the cluster's id.
    pub machines: Vec<MachineStatus>,
}

/// One row of `status`.
#[derive(Debug, Serialize)]
pub struct MachineStatus {
    /// The machine's name.
    pub name: String,
    /// `None` for a machine that the state lacks.
    pub role: Option<Role>,
    /// The name of its hypervisor.
    pub hypervisor: String,
    /// Its power state.
    pub power: PowerState,
    /// Its address, if known.
    pub address: Option<Ipv4Addr>,
    /// Whether it is on, and its Node is Ready if it has one.
    pub ready: bool,
}

/// One row of `list`.
#[derive(Debug, Serialize)]
pub struct ClusterSummary {
    /// The cluster's name.
    pub name: String,
    /// The id in its owner tags.
    pub id: ClusterId,
    /// The names of its backends, joined by `+`.
    pub backend: String,
    /// Its distro, or empty without state.
    pub distro: String,
    /// Its release, or empty without state.
    pub version: String,
    /// The number of its machines.
    pub machine_count: usize,
    /// `false` for a cluster that is known only by its owner tags, and may be another user's.
    pub has_state: bool,
}

impl ClusterSummary {
    fn from_state(state: &State) -> Self {
        let layout = &state.layout;
        Self {
            name: layout.name.clone(),
            id: state.id,
            backend: format_backends(layout.hypervisors.values()),
            distro: layout.distro.clone(),
            version: layout.software.version.clone(),
            machine_count: layout.machines.len(),
            has_state: true,
        }
    }
}

/// Observes the cluster. Whatever cannot be observed causes a warning.
pub async fn get_status(engine: &Engine, request: &Request) -> Result<Status> {
    let cluster = Cluster::open_existing(engine, request, Access::Read).await?;
    let context = cluster.context.as_ref();
    let hypervisors = context.hypervisors();
    for error in hypervisors.list_observation_errors() {
        engine.report_warning(error);
    }
    let ready_nodes = list_ready_nodes(engine, &cluster).await;
    let describe = |machine: &Machine| MachineStatus {
        name: machine.name.clone(),
        role: Some(machine.role),
        hypervisor: machine.hypervisor.clone(),
        power: get_power(context, &machine.name, &machine.hypervisor),
        address: context.get_address(machine).ok(),
        ready: hypervisors.is_running(&machine.name) && (!machine.is_node() || ready_nodes.contains(&machine.hostname)),
    };
    let mut machines: Vec<MachineStatus> = context.list_desired_machines().map(describe).collect();
    let ready = machines.iter().all(|machine| machine.ready);

    let mut surplus = hypervisors.list_machines();
    for machine in &machines {
        surplus.remove(&machine.name);
    }
    for machine in context
        .get_layout()
        .machines
        .iter()
        .chain(context.list_pending_deletion())
    {
        if surplus.remove(&machine.name).is_some() {
            machines.push(describe(machine));
        }
    }
    for (name, observed) in surplus {
        let power = get_power(context, &name, &observed.hypervisor);
        let address = observed.info.address;
        machines.push(MachineStatus {
            name,
            role: None,
            hypervisor: observed.hypervisor,
            power,
            address,
            ready: false,
        });
    }
    let summary = context.state().read(ClusterSummary::from_state);
    Ok(Status {
        cluster: summary,
        ready,
        emulated: context.is_emulated(),
        machines,
    })
}

/// Lists the clusters that have state, and then the others on the request's hypervisors. Errors cause warnings.
pub async fn list_clusters(engine: &Engine, request: &Request) -> Result<Vec<ClusterSummary>> {
    let mut clusters = Vec::new();
    for state in ClusterDirectory::load_all_states(&engine.home)? {
        match state {
            Ok(state) => clusters.push(ClusterSummary::from_state(&state)),
            Err(error) => engine.report_warning(error),
        }
    }
    let recorded_ids: BTreeSet<ClusterId> = clusters.iter().map(|cluster| cluster.id).collect();
    match list_tagged_clusters(engine, request).await {
        Ok(tagged) => clusters.extend(tagged.into_iter().filter(|cluster| !recorded_ids.contains(&cluster.id))),
        Err(error) => engine.report_warning(error),
    }
    Ok(clusters)
}

/// Returns the names of the clusters that have state.
pub fn list_cluster_names(engine: &Engine) -> Result<Vec<String>> {
    ClusterDirectory::list_names(&engine.home)
}

async fn list_tagged_clusters(engine: &Engine, request: &Request) -> Result<Vec<ClusterSummary>> {
    let selection = select_any(engine, request)?;
    let observations = search_hypervisors(&selection, None).await?;
    let backend = format_backends(selection.spec.list_hypervisors().iter().map(|(_, entry)| entry));
    let summarize = |owner: &Owner| ClusterSummary {
        name: owner.name.clone(),
        id: owner.id,
        backend: backend.clone(),
        distro: String::new(),
        version: String::new(),
        machine_count: list_machines(&observations)
            .filter(|info| info.machine.owner.id == owner.id)
            .count(),
        has_state: false,
    };
    let mut owners: Vec<&Owner> = list_owners(&observations).collect();
    owners.sort_unstable();
    owners.dedup_by_key(|owner| owner.id);
    Ok(owners.into_iter().map(summarize).collect())
}

async fn list_ready_nodes(engine: &Engine, cluster: &Cluster) -> Vec<String> {
    let context = cluster.context.as_ref();
    let may_serve_api = |machine: &Machine| {
        context.hypervisors().is_running(&machine.name)
            && context.state().read(|state| state.has_connected(&machine.name))
    };
    if !context.get_layout().list_by_role(Role::ControlPlane).any(may_serve_api) {
        return Vec::new();
    }
    cluster
        .api
        .list_ready_nodes()
        .await
        .inspect_err(|error| engine.report_warning(&error.message))
        .unwrap_or_default()
}

fn get_power(context: &ClusterContext, name: &str, hypervisor: &str) -> PowerState {
    if context.hypervisors().get_description(hypervisor).is_err() {
        return PowerState::Unknown;
    }
    context.hypervisors().get_power(name)
}

fn format_backends<'a>(entries: impl Iterator<Item = &'a HypervisorEntry>) -> String {
    let names: BTreeSet<&str> = entries.map(|entry| entry.backend.as_str()).collect();
    Vec::from_iter(names).join("+")
}
