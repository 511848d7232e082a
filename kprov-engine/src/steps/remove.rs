//! Removes the machines that are not in the cluster file, and the bootstrap machine.

use futures::future::try_join_all;
use kprov_core::{Result, progress};
use kprov_model::context::{Milestone, RenderContext, RuntimeContext};
use kprov_model::layout::{Machine, Role};
use kprov_model::step::{Step, StepId, StepStatus, Verb};

use super::update::{append_step, drain_node};
use super::volumes::{NoteLog, describe_machine_loss};
use crate::cluster::Cluster;
use crate::context::ClusterContext;
use crate::machines::configure::configure_machine;
use crate::machines::lifecycle::delete_machine;

/// Machines are removed one at a time. Plain machines go last, since nodes may use their services.
pub fn build_removal_steps<'a>(cluster: &'a Cluster, notes: &'a NoteLog) -> Vec<Step<'a>> {
    let context = cluster.context.as_ref();
    let mut machines: Vec<&Machine> = context.list_pending_deletion().iter().collect();
    machines.sort_by_key(|machine| (!machine.is_node(), machine.role != Role::Worker));
    let mut steps = Vec::new();
    let mut previous = Vec::new();
    for machine in machines {
        let reason = "the machine is not in the cluster file";
        let step = Step::destructive(
            StepId::new(Verb::Remove, &machine.name),
            reason,
            async { Ok(describe_machine_loss(cluster, machine).await) },
            StepStatus::Pending(reason.to_owned()).into_check(),
            remove_machine(cluster, machine, notes),
        );
        append_step(&mut steps, &mut previous, step);
    }

    let used_hypervisors = context.list_used_hypervisors();
    let mut unused_hypervisors: Vec<String> = context
        .state()
        .read(|state| state.hypervisors.keys().cloned().collect());
    unused_hypervisors.retain(|name| !used_hypervisors.contains(name.as_str()));
    if !steps.is_empty() || !unused_hypervisors.is_empty() {
        let reason = "/etc/hosts, DNS and HAProxy still list the deleted machines";
        let run = clean_up_after_removal(context, unused_hypervisors);
        append_step(
            &mut steps,
            &mut previous,
            Step::unconditional(StepId::new(Verb::CleanUp, "cluster"), reason, run),
        );
    }
    steps
}

async fn remove_machine(cluster: &Cluster, machine: &Machine, notes: &NoteLog) -> Result<()> {
    if machine.is_node() && cluster.context.has_milestone(Milestone::Initialized) {
        drain_node(cluster, machine).await?;
        progress::note("removing the node from the cluster");
        cluster.distro.remove_member(machine).await?;
        cluster.api.delete_node(machine).await?;
        notes.extend(cluster.api.release_volumes(machine, None).await?);
    }
    delete_machine(&cluster.context, &machine.name).await
}

async fn clean_up_after_removal(context: &ClusterContext, unused_hypervisors: Vec<String>) -> Result<()> {
    let machines = context
        .list_desired_machines()
        .filter(|machine| context.get_provisioner(machine).is_managed_over_ssh());
    try_join_all(machines.map(|machine| configure_machine(context, machine))).await?;
    for name in unused_hypervisors {
        context
            .hypervisors()
            .get_provider(&name)
            .delete_cluster(context.hypervisors().get_owner().clone())
            .await?;
        context.state().update(|state| state.hypervisors.remove(&name))?;
    }
    Ok(())
}

/// Takes the bootstrap machine out of the load balancer, and deletes it. The milestone prevents its recreation.
pub fn build_retirement_step(context: &ClusterContext) -> Option<Step<'_>> {
    let layout = context.get_layout();
    let machine = layout.list_by_role(Role::Bootstrap).next()?;
    let run = async move {
        try_join_all(layout.list_service_hosts().map(|host| configure_machine(context, host))).await?;
        delete_machine(context, &machine.name).await
    };
    let is_bootstrapped = context.has_milestone(Milestone::Bootstrapped);
    let is_deleted = context.hypervisors().find_machine(&machine.name).is_none();
    let check = StepStatus::from_bool(is_bootstrapped && is_deleted, "the bootstrap is complete").into_check();
    let mut dependencies: Vec<StepId> = layout
        .list_service_hosts()
        .map(|host| StepId::configure(&host.name))
        .collect();
    dependencies.push(StepId::bootstrap());
    if !is_bootstrapped {
        dependencies.push(StepId::connect(&machine.name));
    }
    let purpose = "the machine is needed only for the bootstrap";
    Some(Step::lossless(StepId::retire_bootstrap(), purpose, check, run).depends_on(dependencies))
}
