//! keepalived, which assigns a virtual IP to one control plane at a time by VRRP.

use kprov_core::Result;
use kprov_core::guest::GuestFile;
use kprov_model::layout::{API_PORT, Endpoint, Machine, Role};
use kprov_model::node_config::NodeConfig;
use kprov_model::script::render_script;
use kprov_model::template::render_template;
use serde_json::json;

use super::context::ServiceContext;

/// The name of the digest file on existing machines.
const CONFIG_NAME: &str = "floating";
const CONFIG_FILE: &str = "/etc/keepalived/keepalived.conf";
/// The guest writes this file, since only the guest knows the name of its interface.
const INTERFACE_FILE: &str = "/etc/keepalived/kprov-interface.conf";
const CHECK_PROGRAM: &str = "/usr/libexec/keepalived/kprov-api";

/// Returns `None` unless the endpoint is a virtual IP and `machine` is a control plane.
pub(super) fn render_config(context: &ServiceContext<'_>, machine: &Machine) -> Result<Option<NodeConfig>> {
    let render = context.render;
    let Endpoint::VirtualIp(virtual_ip) = render.get_layout().endpoint else {
        return Ok(None);
    };
    if machine.role != Role::ControlPlane {
        return Ok(None);
    }
    let address = render.get_address(machine)?;
    let mut peers = Vec::new();
    for &member in &context.members {
        if member.role == Role::ControlPlane && member.name != machine.name {
            peers.push(render.get_address(member)?);
        }
    }
    // A single control plane is its own unicast peer.
    if peers.is_empty() {
        peers.push(address);
    }
    let interval = if render.is_emulated() { 3 } else { 1 };
    let router_id = virtual_ip.octets()[3].max(1);
    let values = json!({
        "api_port": API_PORT,
        "check_program": CHECK_PROGRAM,
        "interface_file": INTERFACE_FILE,
        "interval": interval,
        "router_id": router_id,
        "address": address,
        "peers": peers,
        "virtual_ip": virtual_ip,
    });
    let config = render_template(include_str!("templates/keepalived.conf.j2"), &values)?;
    let check = render_template(include_str!("templates/keepalived-check.sh.j2"), &values)?;
    let files = vec![
        GuestFile::new(CONFIG_FILE, config),
        GuestFile::program(CHECK_PROGRAM, check),
    ];
    let address_text = address.to_string();
    let variables = [("ADDRESS", address_text.as_str()), ("INTERFACE_FILE", INTERFACE_FILE)];
    let command = render_script(include_str!("scripts/start-keepalived.sh"), &variables);
    Ok(Some(NodeConfig::with_restart_on_change(CONFIG_NAME, files, &command)))
}
