//! HAProxy, which balances the API and ingress traffic.

use ipnet::Ipv4Subnets;
use kprov_core::Result;
use kprov_core::guest::GuestFile;
use kprov_model::layout::{API_PORT, Machine, Role};
use kprov_model::template::render_template;
use serde_json::{Value, json};

use super::context::ServiceContext;
use super::daemon::Daemon;

const CONFIG_FILE: &str = "/etc/haproxy/kprov.cfg";

pub(super) fn render_daemon(context: &ServiceContext<'_>) -> Result<Daemon> {
    let is_emulated = context.render.is_emulated();
    let check_interval = if is_emulated { 10 } else { 2 };
    let check_timeout = if is_emulated { 30 } else { 10 };
    let values = json!({
        "config_file": CONFIG_FILE,
        "check_interval": check_interval,
        "check_timeout": check_timeout,
        "api_port": API_PORT,
        "control_planes": list_servers(context, is_api_server)?,
        "nodes": list_servers(context, Machine::is_node)?,
        "internal_ports": context.profile.internal_ports,
        "internal_sources": list_internal_sources(context)?,
    });
    let config = render_template(include_str!("templates/haproxy.cfg.j2"), &values)?;
    Ok(Daemon {
        files: vec![GuestFile::new(CONFIG_FILE, config)],
        service_directives: render_template(include_str!("templates/haproxy.service.j2"), &values)?,
        conflicting_unit: Some("haproxy"),
    })
}

fn is_api_server(machine: &Machine) -> bool {
    matches!(machine.role, Role::ControlPlane | Role::Bootstrap)
}

/// Returns the members that match `predicate`, except those whose removal is pending.
fn list_servers(context: &ServiceContext<'_>, predicate: fn(&Machine) -> bool) -> Result<Vec<Value>> {
    let layout = context.render.get_layout();
    let mut servers = Vec::new();
    for &member in &context.members {
        if predicate(member) && layout.find_machine(&member.name).is_some() {
            servers.push(json!({
                "name": member.name,
                "address": context.render.get_address(member)?,
                "is_backup": member.role == Role::Bootstrap,
            }));
        }
    }
    Ok(servers)
}

/// Returns the addresses and CIDRs that may connect to the distro's internal ports.
fn list_internal_sources(context: &ServiceContext<'_>) -> Result<Vec<String>> {
    let mut sources = Vec::new();
    if context.profile.internal_ports.is_empty() {
        return Ok(sources);
    }
    for &member in &context.members {
        if member.role != Role::Machine {
            sources.push(context.render.get_address(member)?.to_string());
        }
    }
    let layout = context.render.get_layout();
    if let Some(range) = layout.network.dhcp_range
        && !layout.machine_set_pools.is_empty()
    {
        sources.extend(Ipv4Subnets::new(range.first, range.last, 0).map(|cidr| cidr.to_string()));
    }
    Ok(sources)
}
