//! The order of `up`: machines, the distro's steps, updates and removals, the smoke test, and add-ons.

use std::collections::{HashMap, HashSet};

use kprov_addons::{AddonInstaller, RemovalScope};
use kprov_core::Result;
use kprov_model::context::RenderContext;
use kprov_model::step::{Stage, Step, StepId, Verb, list_step_ids};

use super::image::ImageBuilder;
use super::machine::build_machine_steps;
use super::network::build_network_steps;
use super::remove::{build_removal_steps, build_retirement_step};
use super::update::build_update_steps;
use super::volumes::{NoteLog, build_volume_release_steps};
use crate::cluster::Cluster;
use crate::context::ClusterContext;

pub struct GraphInputs<'a> {
    pub cluster: &'a Cluster,
    /// The images of the missing machines.
    pub images: &'a ImageBuilder<'a>,
    pub addons: &'a AddonInstaller,
    pub notes: &'a NoteLog,
    pub until: Stage,
    /// Whether the machines were just restored from a snapshot, so that their clocks are behind.
    pub is_restored: bool,
}

pub fn build_graph<'a>(inputs: &GraphInputs<'a>) -> Result<Vec<Step<'a>>> {
    let GraphInputs {
        cluster,
        images,
        addons,
        notes,
        until,
        is_restored,
    } = *inputs;
    let context = cluster.context.as_ref();
    let mut distro = cluster.distro.build_steps();

    let mut steps = build_shared_steps(context, images);
    for machine in context.list_desired_machines() {
        let boot_dependencies = distro.boot_dependencies.remove(&machine.name).unwrap_or_default();
        steps.extend(build_machine_steps(
            cluster,
            machine,
            images,
            boot_dependencies,
            is_restored,
        ));
    }
    if let Some(step) = build_retirement_step(context) {
        steps.push(step);
    }
    steps.extend(build_label_steps(
        cluster,
        &distro.node_registrations,
        &list_step_ids(&distro.bootstrap),
    ));

    let mut phases = vec![
        distro.bootstrap,
        addons.build_foundation_steps(),
        build_update_steps(cluster),
    ];
    // An add-on leaves its nodes before they are removed.
    if until == Stage::Addons || !context.list_pending_deletion().is_empty() {
        phases.push(addons.build_removal_steps(RemovalScope::Dropped)?);
    }
    phases.push(build_removal_steps(cluster, notes));
    phases.push(build_volume_release_steps(cluster, notes));
    phases.push(vec![build_smoke_test_step(cluster)]);
    let mut last_phase = distro.after_smoke_test;
    last_phase.extend(
        addons
            .build_install_steps(None, true)
            .into_iter()
            .map(|step| step.with_stage(Stage::Addons)),
    );
    phases.push(last_phase);

    steps.extend(chain_phases(phases));
    Ok(filter_by_stage(steps, until))
}

/// Builds the steps that precede every machine: networks and images.
pub fn build_shared_steps<'a>(context: &'a ClusterContext, images: &'a ImageBuilder<'a>) -> Vec<Step<'a>> {
    let mut steps = build_network_steps(context);
    steps.extend(images.build_steps());
    steps
}

fn build_label_steps<'a>(
    cluster: &'a Cluster,
    registrations: &HashMap<String, StepId>,
    bootstrap: &[StepId],
) -> Vec<Step<'a>> {
    let flavor = cluster.context.profile().flavor;
    let mut steps = Vec::new();
    for node in cluster.context.get_layout().list_nodes() {
        let step = Step::lossless(
            StepId::label(&node.name),
            "the Node needs its pool's labels and taints",
            cluster.api.check_node_metadata(node, flavor),
            cluster.api.apply_node_metadata(node, flavor),
        );
        let dependencies = registrations.get(&node.name).map_or(bootstrap, std::slice::from_ref);
        steps.push(step.depends_on(dependencies.to_vec()));
    }
    steps
}

fn build_smoke_test_step(cluster: &Cluster) -> Step<'_> {
    Step::lossless(
        StepId::new(Verb::Verify, "cluster"),
        "pods have to resolve a Service and reach each other",
        cluster.api.check_smoke_test(),
        cluster.api.run_smoke_test(),
    )
}

/// Makes every step of a phase wait for the previous phase that has steps.
fn chain_phases(phases: Vec<Vec<Step<'_>>>) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    let mut previous: Vec<StepId> = Vec::new();
    for phase in phases.into_iter().filter(|phase| !phase.is_empty()) {
        // Waiting for the steps that no other step of the phase waits for is enough.
        let awaited: HashSet<&StepId> = phase.iter().flat_map(|step| &step.dependencies).collect();
        let last_steps = phase
            .iter()
            .map(|step| &step.id)
            .filter(|id| !awaited.contains(id))
            .cloned()
            .collect();
        let own_ids: HashSet<StepId> = list_step_ids(&phase).into_iter().collect();
        for step in phase {
            let is_first = !step.dependencies.iter().any(|dependency| own_ids.contains(dependency));
            steps.push(if is_first {
                step.depends_on(previous.clone())
            } else {
                step
            });
        }
        previous = last_steps;
    }
    steps
}

/// Drops the steps of later stages, and the steps that depend on those.
fn filter_by_stage(mut steps: Vec<Step<'_>>, until: Stage) -> Vec<Step<'_>> {
    let mut dropped: HashSet<StepId> = HashSet::new();
    loop {
        let is_excluded =
            |step: &mut Step<'_>| step.stage > until || step.dependencies.iter().any(|id| dropped.contains(id));
        let excluded: Vec<StepId> = steps.extract_if(.., is_excluded).map(|step| step.id).collect();
        if excluded.is_empty() {
            return steps;
        }
        dropped.extend(excluded);
    }
}
