//! Resizes and upgrades existing machines: control planes one at a time, then up to `max_unavailable` workers at once.

use kprov_core::provider::Power;
use kprov_core::{Result, progress};
use kprov_model::context::RenderContext;
use kprov_model::distro::NodeUpgrader;
use kprov_model::layout::{Machine, Role};
use kprov_model::step::{Step, StepId, StepStatus, Verb};

use crate::cluster::Cluster;
use crate::machines::connect::connect_to_machine;
use crate::machines::install::install_recipe;
use crate::machines::lifecycle::{needs_resize, resize_machine};
use crate::machines::power::{set_power, shut_down};
use crate::node_image::build_recipe;

pub fn build_update_steps(cluster: &Cluster) -> Vec<Step<'_>> {
    let context = cluster.context.as_ref();
    let is_upgrading = context.state().read(|state| state.is_upgrading);
    let upgrader = cluster.distro.get_node_upgrader().filter(|_| is_upgrading);
    let may_need_update = |machine: &&Machine| {
        context.hypervisors().is_created(&machine.name)
            && (upgrader.is_some() && machine.is_node()
                || is_drained(cluster, machine)
                || needs_resize(context, machine))
    };
    let (workers, others): (Vec<&Machine>, Vec<&Machine>) = context
        .list_desired_machines()
        .filter(may_need_update)
        .partition(|machine| machine.role == Role::Worker);

    let mut steps = Vec::new();
    let mut previous = Vec::new();
    if let Some(upgrader) = upgrader {
        let id = StepId::new(Verb::BackUp, "cluster");
        append_step(
            &mut steps,
            &mut previous,
            Step::unconditional(id, "an upgrade follows", upgrader.back_up_etcd()),
        );
    }
    for machine in others {
        append_step(&mut steps, &mut previous, build_update_step(cluster, machine));
    }
    let queue_count = context.get_layout().max_unavailable.min(workers.len()).max(1);
    let mut queues = vec![previous; queue_count];
    for (index, machine) in workers.into_iter().enumerate() {
        append_step(
            &mut steps,
            &mut queues[index % queue_count],
            build_update_step(cluster, machine),
        );
    }
    if is_upgrading {
        let run = async move {
            if let Some(upgrader) = upgrader {
                upgrader.finish_upgrade().await?;
            }
            context.state().update(|state| state.is_upgrading = false)
        };
        let step = Step::unconditional(
            StepId::new(Verb::Finish, "upgrade"),
            "every node then runs the new release",
            run,
        );
        steps.push(step.depends_on(queues.concat()));
    }
    steps
}

/// Adds `step` after the steps in `previous`, and makes it the only entry of `previous`.
pub fn append_step<'a>(steps: &mut Vec<Step<'a>>, previous: &mut Vec<StepId>, step: Step<'a>) {
    let dependencies = std::mem::replace(previous, vec![step.id.clone()]);
    steps.push(step.depends_on(dependencies));
}

/// Records that `node` is being drained, so that a later run uncordons it, and then drains it.
pub async fn drain_node(cluster: &Cluster, node: &Machine) -> Result<()> {
    cluster
        .context
        .state()
        .update(|state| state.drained_nodes.insert(node.name.clone()))?;
    progress::note("draining");
    cluster.api.drain_node(node).await
}

fn is_drained(cluster: &Cluster, machine: &Machine) -> bool {
    cluster
        .context
        .state()
        .read(|state| state.drained_nodes.contains(&machine.name))
}

/// Returns the upgrader if `machine` is a node that runs an older release.
fn find_pending_upgrade<'a>(cluster: &'a Cluster, machine: &Machine) -> Result<Option<&'a dyn NodeUpgrader>> {
    match cluster.distro.get_node_upgrader() {
        Some(upgrader) if machine.is_node() && !upgrader.is_node_upgraded(machine)? => Ok(Some(upgrader)),
        _ => Ok(None),
    }
}

fn build_update_step<'a>(cluster: &'a Cluster, machine: &'a Machine) -> Step<'a> {
    let check = async {
        if find_pending_upgrade(cluster, machine)?.is_some() {
            let version = &cluster.context.get_layout().software.version;
            return Ok(StepStatus::Pending(format!("the node does not run {version}")));
        }
        if needs_resize(&cluster.context, machine) {
            return Ok(StepStatus::Pending(
                "the machine's size differs from its pool's".to_owned(),
            ));
        }
        Ok(StepStatus::from_bool(
            !is_drained(cluster, machine),
            "an earlier run left the node cordoned",
        ))
    };
    let purpose = "the machine may need a new release or size";
    Step::lossless(
        StepId::new(Verb::Update, &machine.name),
        purpose,
        check,
        update_machine(cluster, machine),
    )
}

async fn update_machine(cluster: &Cluster, machine: &Machine) -> Result<()> {
    let context = cluster.context.as_ref();
    let upgrader = find_pending_upgrade(cluster, machine)?;
    let is_resized = needs_resize(context, machine);
    if machine.is_node() && (upgrader.is_some() || is_resized) {
        drain_node(cluster, machine).await?;
    }
    if is_resized {
        progress::note("resizing");
        shut_down(context, machine).await?;
        resize_machine(context, machine).await?;
        set_power(context, machine, Power::On).await?;
        connect_to_machine(context, machine).await?;
    }
    if let Some(upgrader) = upgrader {
        let mut recipe = build_recipe(context.distro(), context.get_layout(), machine)?;
        upgrader.adapt_recipe(&mut recipe);
        install_recipe(context, machine, &recipe, machine).await?;
        progress::note("upgrading");
        upgrader.upgrade_node(machine).await?;
    }
    if machine.is_node() {
        cluster.distro.wait_for_node(machine).await?;
        cluster.api.uncordon_node(machine).await?;
    }
    context
        .state()
        .update(|state| state.drained_nodes.remove(&machine.name))
}
