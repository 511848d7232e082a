//! Builds the graph of an open cluster, and plans or executes it.

use std::collections::HashSet;
use std::path::PathBuf;

use kprov_core::{Error, Result};
use kprov_images::BundledImage;
use kprov_model::context::{Milestone, RenderContext};
use kprov_model::layout::{Machine, Role};
use kprov_model::step::{Stage, Step};
use serde::Serialize;

use super::access::save_kubeconfig;
use super::preflight::run_preflight;
use crate::cluster::Cluster;
use crate::context::ClusterContext;
use crate::data_loss::{collect_data_loss, confirm_data_loss};
use crate::engine::Engine;
use crate::executor::{Action, Mode, StepFailure, execute_graph};
use crate::machines::lifecycle::delete_machine;
use crate::node_image::{NodeImage, format_bake_name, plan_images};
use crate::state::State;
use crate::steps::{GraphInputs, ImageBuilder, NoteLog, build_graph};

/// What a command did, or what `plan` found to do.
#[derive(Debug, Serialize)]
pub struct Outcome {
    /// The cluster's name.
    pub name: String,
    /// The steps that ran, or that have to run.
    pub actions: Vec<Action>,
    /// A line for each thing that is deleted or overwritten.
    pub data_loss: Vec<String>,
    /// The path of the administrator's kubeconfig, once the cluster is up.
    #[serde(skip)]
    pub kubeconfig: Option<PathBuf>,
    /// Text for the user.
    pub notes: Vec<String>,
}

pub struct ConvergeOptions {
    pub until: Stage,
    pub mode: Mode,
    /// See [`GraphInputs::is_restored`].
    pub is_restored: bool,
    pub bundled_images: Vec<BundledImage>,
}

impl ConvergeOptions {
    pub fn new(until: Stage) -> Self {
        Self {
            until,
            mode: Mode::Apply,
            is_restored: false,
            bundled_images: Vec::new(),
        }
    }
}

pub async fn converge_cluster(engine: &Engine, cluster: &Cluster, options: &ConvergeOptions) -> Result<Outcome> {
    let ConvergeOptions {
        until,
        mode,
        is_restored,
        ..
    } = *options;
    let context = cluster.context.as_ref();
    let name = context.get_layout().name.clone();
    context.hypervisors().require_known_power()?;
    require_quorum(context)?;
    let images = plan_images(
        context,
        context.list_missing_machines().collect(),
        &options.bundled_images,
    )
    .await?;
    let addons = cluster.create_addon_installer()?;
    if mode == Mode::Apply {
        run_preflight(engine, context, &images).await?;
        if until == Stage::Addons {
            addons.validate_inputs().await?;
        }
    }

    let builder = ImageBuilder::new(context, &images);
    let note_log = NoteLog::default();
    let inputs = GraphInputs {
        cluster,
        images: &builder,
        addons: &addons,
        notes: &note_log,
        until,
        is_restored,
    };
    let mut steps = build_graph(&inputs)?;
    let mut data_loss = collect_data_loss(&mut steps).await?;
    if mode == Mode::Apply {
        let heading = format!("This deletes from {name}:");
        data_loss = confirm_data_loss(engine, cluster.implicit_selection.as_ref(), &heading, data_loss).await?;
        register_missing_machines(context, &images).await?;
    }
    let actions = execute_steps(engine, context, steps, mode).await?;

    let mut notes = note_log.take();
    notes.extend(describe_surplus_machines(context, &actions));
    let mut kubeconfig = None;
    if mode == Mode::Apply && until >= Stage::Cluster {
        kubeconfig = Some(save_kubeconfig(cluster).await?);
        if context.get_layout().list_service_hosts().next().is_some() {
            notes.push("`kprov services` shows how to use the lab's services.".to_owned());
        }
        notes.extend(cluster.distro.list_notes());
        notes.extend(addons.list_notes());
    }
    Ok(Outcome {
        name,
        actions,
        data_loss,
        kubeconfig,
        notes,
    })
}

/// Executes `steps`. The error of a failed step gains the machine's console and what to do next.
pub async fn execute_steps(
    engine: &Engine,
    context: &ClusterContext,
    steps: Vec<Step<'_>>,
    mode: Mode,
) -> Result<Vec<Action>> {
    let StepFailure { step, error } = match execute_graph(steps, mode, &engine.observer).await {
        Ok(actions) => return Ok(actions),
        Err(failure) => failure,
    };
    let error = context
        .hypervisors()
        .attach_console(&step.target, error.during(&step))
        .await;
    if error.fix.is_some() || mode == Mode::Plan {
        return Err(error);
    }
    let mut fix = "the same command resumes from here, and `kprov down` removes what was created".to_owned();
    if let Some(Machine { name, .. }) = context.get_layout().find_machine(&step.target) {
        fix = format!("inspect the machine with `kprov logs {name}` or `kprov ssh {name}`; {fix}");
    }
    Err(error.fix(fix))
}

/// Saves the cluster's id and each new machine's keys before anything is created with them.
async fn register_missing_machines(context: &ClusterContext, images: &[NodeImage]) -> Result<()> {
    // With new keys in the state, an unrecorded machine would appear to have them.
    for machine in context
        .list_desired_machines()
        .filter(|machine| context.hypervisors().is_unrecorded(&machine.name))
    {
        delete_machine(context, &machine.name).await?;
    }
    let missing: Vec<&Machine> = context.list_missing_machines().collect();
    context.state().update(|state| {
        for machine in missing {
            state.register_machine(machine);
        }
        for image in images.iter().filter(|image| image.is_bundled) {
            state.bundled_images.insert(image.inputs.clone(), image.id);
        }
    })
}

/// Describes each machine that carries the cluster's id, that the layout lacks, and that no action removes.
fn describe_surplus_machines(context: &ClusterContext, actions: &[Action]) -> Vec<String> {
    let layout = context.get_layout();
    let bake_name = format_bake_name(&layout.name);
    let mut expected: HashSet<&String> = layout.machines.iter().map(|machine| &machine.name).collect();
    expected.insert(&bake_name);
    expected.extend(actions.iter().map(|action| &action.id.target));
    let describe = |name: &String| {
        if context.hypervisors().is_unrecorded(name) {
            format!("{name} carries this cluster's id, but the state lacks it. `kprov down` deletes it.")
        } else {
            format!("{name} is no longer in the file. `kprov up` without `--until` deletes it.")
        }
    };
    context
        .hypervisors()
        .list_machines()
        .keys()
        .filter(|name| !expected.contains(name))
        .map(describe)
        .collect()
}

/// Fails if half or more of the control planes are gone. New ones would form an empty cluster under the old name.
fn require_quorum(context: &ClusterContext) -> Result<()> {
    let layout = context.get_layout();
    let list_members = |state: &State| -> Vec<&Machine> {
        // A control plane that awaits deletion is a member of etcd until its drain begins.
        let pending = context
            .list_pending_deletion()
            .iter()
            .filter(|machine| !state.drained_nodes.contains(&machine.name));
        let is_member = |machine: &&Machine| machine.role == Role::ControlPlane && state.has_connected(&machine.name);
        layout.machines.iter().chain(pending).filter(is_member).collect()
    };
    let members = context.state().read(list_members);
    let names = members.iter().map(|machine| machine.name.as_str());
    let lost: Vec<&str> = names.filter(|name| !context.hypervisors().is_created(name)).collect();
    let is_initialized = context
        .state()
        .read(|state| state.has_milestone(Milestone::Initialized));
    if !is_initialized || lost.is_empty() || lost.len() * 2 < members.len() {
        return Ok(());
    }
    let message = format!(
        "{} has lost {}, and etcd has no quorum; nothing has changed",
        layout.name,
        lost.join(", ")
    );
    let fix = "restore the machine from a backup, or run `kprov down` and then `kprov up` for a new, empty cluster";
    Err(Error::conflict(message).fix(fix))
}
