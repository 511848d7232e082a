//! Applies a machine's configuration, and runs the user's commands on it.

use std::net::SocketAddr;

use kprov_core::provider::PUBLIC_ADDRESS_SETTING;
use kprov_core::{Error, Result};
use kprov_model::context::{RenderContext, RuntimeContext};
use kprov_model::layout::Machine;
use kprov_model::recipe::Recipe;
use kprov_model::script::{Marker, Script};

use super::install::build_package_script;
use crate::context::ClusterContext;
use crate::guest::node_config::{build_apply_script, build_commands_script, render_machine_config};
use crate::node_image::boots_builtin_os;
use crate::services::{self, ServiceContext};

const SERVICE_PACKAGES_MARKER: Marker = Marker::new("service-packages");

pub async fn configure_machine(context: &ClusterContext, machine: &Machine) -> Result<()> {
    for script in list_unapplied_scripts(context, machine).await? {
        context.run_script(machine, script).await?;
    }
    Ok(())
}

/// Returns the configuration scripts whose completion marker the guest lacks.
pub async fn list_unapplied_scripts(context: &ClusterContext, machine: &Machine) -> Result<Vec<Script>> {
    let layout = context.get_layout();
    let is_still_member =
        |member: &&Machine| context.hypervisors().is_created(&member.name) && context.get_address(member).is_ok();
    let members = context
        .list_desired_machines()
        .chain(context.list_pending_deletion().iter().filter(is_still_member));
    let service_context = ServiceContext {
        render: context,
        cluster: context.hypervisors().get_owner().id,
        profile: context.profile(),
        members: members.collect(),
        hub_address: resolve_hub_address(context).await?,
    };
    let config = render_machine_config(&service_context, context.distro(), machine).await?;
    let mut scripts = Vec::new();
    if !machine.services.is_empty() && !boots_builtin_os(context, machine) {
        scripts.push(build_service_package_script(context, machine).await?);
    }
    scripts.push(build_apply_script(config, &services::render_teardown(layout, machine)));
    if !layout.commands.is_empty() {
        scripts.push(build_commands_script(&layout.commands));
    }
    let status = context.get_guest_status(machine)?;
    scripts.retain(|script| {
        script
            .marker
            .as_ref()
            .is_none_or(|(marker, value)| status.get_marker(*marker) != Some(value))
    });
    Ok(scripts)
}

/// Builds the script that installs the packages of services that were enabled after the machine's image was baked.
async fn build_service_package_script(context: &ClusterContext, machine: &Machine) -> Result<Script> {
    let recipe = Recipe {
        packages: services::list_packages(|service| machine.services.contains(service)),
        ..Recipe::default()
    };
    let script = build_package_script(context, &recipe).await?;
    Ok(script.with_completion_marker(SERVICE_PACKAGES_MARKER, recipe.list_deb_packages().join(",")))
}

/// Returns the address at which the hypervisor of the overlay's hub publishes its port.
async fn resolve_hub_address(context: &ClusterContext) -> Result<Option<String>> {
    let layout = context.get_layout();
    let overlay = layout.network.overlay.as_ref().filter(|overlay| overlay.published);
    let Some(hub) = overlay.and_then(|overlay| layout.find_machine(&overlay.hub)) else {
        return Ok(None);
    };
    let Some(host) = context
        .hypervisors()
        .get_provider(&hub.hypervisor)
        .capabilities()
        .publishes_at
    else {
        return Ok(None);
    };
    let addresses = tokio::net::lookup_host((host.as_str(), 0)).await.into_iter().flatten();
    let Some(address) = addresses.filter(SocketAddr::is_ipv4).min() else {
        let error = Error::failed(format!("{host} has no IPv4 address"));
        return Err(error.fix(format!("set `hypervisors.{}.{PUBLIC_ADDRESS_SETTING}`", hub.hypervisor)));
    };
    Ok(Some(address.ip().to_string()))
}
