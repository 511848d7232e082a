//! The network that a cluster's machines share on each hypervisor.

use kprov_core::Result;
use kprov_core::provider::{HostEntry, NetworkSpec};
use kprov_model::context::RenderContext;
use kprov_model::layout::{Machine, Service};
use kprov_model::step::{Stage, Step, StepId, StepStatus, Verb};

use crate::context::ClusterContext;
use crate::node_image::describe_bake_machine;

pub fn get_network_step_id(context: &ClusterContext, hypervisor: &str) -> StepId {
    if context.hypervisors().get_initial_observations().len() == 1 {
        return StepId::new(Verb::Prepare, "network");
    }
    StepId::new(Verb::Prepare, format!("network on {hypervisor}"))
}

pub fn build_network_steps(context: &ClusterContext) -> Vec<Step<'_>> {
    context
        .list_used_hypervisors()
        .into_iter()
        .map(|hypervisor| build_network_step(context, hypervisor))
        .collect()
}

fn build_network_step<'a>(context: &'a ClusterContext, hypervisor: &'a str) -> Step<'a> {
    let status = if context.hypervisors().is_network_ready(hypervisor) {
        let has_all_machines = context
            .list_missing_machines()
            .all(|machine| machine.hypervisor != hypervisor);
        StepStatus::from_bool(has_all_machines, "there are machines to add")
    } else {
        StepStatus::Pending("the network is not running".to_owned())
    };
    let id = get_network_step_id(context, hypervisor);
    Step::lossless(
        id,
        "machines need a network",
        status.into_check(),
        ensure_network(context, hypervisor),
    )
    .with_stage(Stage::Machines)
}

async fn ensure_network(context: &ClusterContext, hypervisor: &str) -> Result<()> {
    let layout = context.get_layout();
    let owner = context.hypervisors().get_owner();
    let machines: Vec<&Machine> = layout
        .machines
        .iter()
        .filter(|machine| machine.hypervisor == hypervisor)
        .collect();
    let bake_machine = machines.first().map(|model| describe_bake_machine(layout, model, 0));
    let build_entry = |machine: &Machine| {
        Some(HostEntry {
            hostname: machine.hostname.clone(),
            mac: machine.get_mac(owner.id),
            address: machine.address?,
        })
    };
    let needs_cluster_dns = context
        .get_provisioner(layout.get_first_control_plane())
        .needs_cluster_dns_at_boot();
    let dns_host = layout.find_service_host(Service::Dns).filter(|_| needs_cluster_dns);
    let spec = NetworkSpec {
        owner: owner.clone(),
        cidr: layout.network.subnets.get(hypervisor).map(|subnet| subnet.cidr),
        domain: layout.network.domain.clone(),
        egress: layout.network.egress,
        hosts: machines
            .into_iter()
            .chain(&bake_machine)
            .filter_map(build_entry)
            .collect(),
        nameserver: dns_host.and_then(|machine| machine.address),
    };
    context.hypervisors().ensure_network(hypervisor, spec).await
}
