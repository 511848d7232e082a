//! Creating, resizing and deleting a machine.

use kprov_core::id::ImageId;
use kprov_core::provider::{Links, MachineSpec};
use kprov_core::{Error, Result};
use kprov_model::context::RenderContext;
use kprov_model::layout::{Machine, Role};

use crate::context::ClusterContext;
use crate::guest::BootInputs;
use crate::node_image::boots_builtin_os;
use crate::services;
use crate::ssh::ConnectionScope;

/// The machine must be [registered](crate::state::State::register_machine) in the state.
pub async fn create_machine(context: &ClusterContext, machine: &Machine, image: ImageId) -> Result<()> {
    let hypervisors = context.hypervisors();
    let provisioner = context.get_provisioner(machine);
    let inputs = get_boot_inputs(context, machine)?;
    let provider = hypervisors.get_provider(&machine.hypervisor);
    let spec = MachineSpec {
        machine: hypervisors.get_machine_ref(&machine.name),
        image,
        cpus: machine.cpus,
        memory_mib: machine.memory_mib,
        disk_gib: machine.disk_gib,
        extra_disks_gib: machine.extra_disks_gib.clone(),
        firmware: machine.firmware,
        mac: inputs.get_mac(),
        boot: provisioner.render_boot_data(context, &inputs)?,
        spread_group: (machine.role == Role::ControlPlane).then(|| machine.role.to_string()),
        links: Links {
            networks: inputs.list_additional_networks(),
            published_udp: services::get_published_port(inputs.layout, inputs.cluster, machine),
            kernel_arguments: provisioner.render_kernel_arguments(&inputs),
        },
        is_stock_image: provider.capabilities().stock_hardware && !boots_builtin_os(context, machine),
    };
    let info = provider.ensure_machine(spec).await?;
    hypervisors.record_machine(&machine.hypervisor, info);
    // An earlier attempt may have created the machine with another size.
    if needs_resize(context, machine) {
        resize_machine(context, machine).await?;
    }
    Ok(())
}

fn get_boot_inputs<'a>(context: &'a ClusterContext, machine: &'a Machine) -> Result<BootInputs<'a>> {
    let network = context.hypervisors().find_network(&machine.hypervisor);
    context.state().read(|state| {
        let Some(boot_key) = &state.get_machine(&machine.name)?.boot_key else {
            return Err(Error::failed(format!("the state has no boot key for {}", machine.name)));
        };
        Ok(BootInputs {
            cluster: state.id,
            machine,
            layout: context.get_layout(),
            provider_nameservers: network.map(|network| network.nameservers).unwrap_or_default(),
            authorized_key: state.ssh_key.to_public_openssh(),
            private_host_key: boot_key.to_private_openssh(),
            public_host_key: boot_key.to_public_openssh(),
        })
    })
}

/// Returns whether the machine's recorded size differs from its size in the layout.
pub fn needs_resize(context: &ClusterContext, machine: &Machine) -> bool {
    context.state().read(|state| {
        state
            .machines
            .get(&machine.name)
            .is_some_and(|record| record.size != machine.get_size())
    })
}

/// The machine must be off.
pub async fn resize_machine(context: &ClusterContext, machine: &Machine) -> Result<()> {
    let hypervisors = context.hypervisors();
    let size = machine.get_size();
    hypervisors
        .get_provider(&machine.hypervisor)
        .resize_machine(hypervisors.get_machine_ref(&machine.name), size)
        .await?;
    context.state().update(|state| {
        if let Some(record) = state.machines.get_mut(&machine.name) {
            record.size = size;
        }
    })
}

/// Deletes the machine `name` from its hypervisor and from the state.
pub async fn delete_machine(context: &ClusterContext, name: &str) -> Result<()> {
    if context.hypervisors().find_machine(name).is_some() {
        context.guests().close(ConnectionScope::Machine(name)).await?;
        context.hypervisors().delete_machine(name).await?;
    }
    context.state().update(|state| state.remove_machine(name))
}
