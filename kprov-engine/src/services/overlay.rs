//! A hub-and-spoke WireGuard network that connects subnets.
//!
//! Each machine outside the hub's subnet has a tunnel to the hub. The other machines on the hub's subnet use the hub as
//! their gateway. Machines keep their own addresses.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use curve25519_dalek::MontgomeryPoint;
use ipnet::Ipv4Net;
use kprov_core::guest::GuestFile;
use kprov_core::id::{self, ClusterId};
use kprov_core::net::Mac;
use kprov_core::provider::Links;
use kprov_core::{Context, Error, Result};
use kprov_model::context::RenderContext;
use kprov_model::layout::{Layout, Machine, Overlay, Software};
use kprov_model::node_config::NodeConfig;
use kprov_model::script::render_script;
use kprov_model::storage::StateKey;
use kprov_model::template::render_template;
use serde::Serialize;
use serde_json::json;

use super::context::ServiceContext;

/// The name of the digest file on existing machines.
const CONFIG_NAME: &str = "overlay";
const PROGRAM: &str = "/usr/local/lib/kprov/overlay";
/// Ubuntu's AppArmor profile lets `wg` read only this directory.
const CONFIG_FILE: &str = "/etc/wireguard/kprov0.conf";
const UNIT_FILE: &str = "/etc/systemd/system/kprov-overlay.service";
/// The routing table, and the firewall mark that excludes the tunnel's own packets from it.
const ROUTING_TABLE: u8 = 82;
const FIRST_PORT: u16 = 61_000;
const PORT_COUNT: u16 = 4000;

/// A `[Peer]` section of a WireGuard configuration.
#[derive(Serialize)]
struct Peer {
    public_key: String,
    allowed_ips: Vec<String>,
    /// The host to connect to. The hub has none for its spokes.
    host: Option<String>,
}

/// Returns the UDP port that the hypervisor must publish for `machine`, and the MAC address of the port's interface.
pub fn get_published_port(layout: &Layout, cluster: ClusterId, machine: &Machine) -> Option<(u16, Mac)> {
    let overlay = layout.network.overlay.as_ref()?;
    if !overlay.published || overlay.hub != machine.name {
        return None;
    }
    // Existing hubs have an interface with this address, so the seed must never change.
    let mac = Mac::derived(cluster, &format!("{} door", overlay.hub));
    Some((derive_overlay_port(cluster), mac))
}

/// Returns `None` if the cluster has no overlay.
pub(super) fn render_config(context: &ServiceContext<'_>, machine: &Machine) -> Result<Option<NodeConfig>> {
    let render = context.render;
    let layout = render.get_layout();
    let Some(overlay) = &layout.network.overlay else {
        return Ok(None);
    };
    let hub = layout
        .find_machine(&overlay.hub)
        .ok_or_else(|| Error::failed(format!("the overlay's hub {} is not in the layout", overlay.hub)))?;
    let mut remote_machines = context.members.clone();
    remote_machines.retain(|member| !layout.is_on_same_subnet(member, machine));

    let mut files = Vec::new();
    let gateway = if machine.name != hub.name && layout.is_on_same_subnet(machine, hub) {
        Some(render.get_address(hub)?)
    } else {
        let config = render_wireguard_config(context, machine, hub, &remote_machines)?;
        files.push(GuestFile::secret(CONFIG_FILE, config));
        None
    };
    let published = get_published_port(layout, context.cluster, machine).map(|(_, mac)| {
        json!({
            "mac": mac.to_string(),
            "address": Links::PUBLISHED_GUEST_ADDRESS,
            "gateway": Links::PUBLISHED_GATEWAY_ADDRESS,
        })
    });
    let values = json!({
        "program": PROGRAM,
        "config_file": CONFIG_FILE,
        "address": render.get_address(machine)?,
        "gateway": gateway,
        "published": published,
        "remote_cidrs": list_cidrs(render, &remote_machines)?,
        "mtu": Overlay::MTU,
        "table": ROUTING_TABLE,
    });
    let program = render_template(include_str!("templates/overlay.sh.j2"), &values)?;
    let unit = render_template(include_str!("templates/overlay.service.j2"), &values)?;
    files.push(GuestFile::program(PROGRAM, program));
    files.push(GuestFile::new(UNIT_FILE, unit));
    let command = render_script(
        include_str!("scripts/start-overlay.sh"),
        &[("OVERLAY_PROGRAM", PROGRAM)],
    );
    Ok(Some(NodeConfig::with_restart_on_change(CONFIG_NAME, files, &command)))
}

/// Renders a script that removes the overlay's routes, if it has been configured.
///
/// The interface is kept, since a hub's socket may be in a network namespace that is created only once.
pub(super) fn render_teardown() -> String {
    let table = ROUTING_TABLE.to_string();
    let command = render_script(
        include_str!("scripts/stop-overlay.sh"),
        &[("ROUTING_TABLE", table.as_str())],
    );
    NodeConfig::render_teardown(CONFIG_NAME, &command)
}

fn render_wireguard_config(
    context: &ServiceContext<'_>,
    machine: &Machine,
    hub: &Machine,
    remote_machines: &[&Machine],
) -> Result<String> {
    let render = context.render;
    let mut peers = Vec::new();
    if machine.name == hub.name {
        for &spoke in remote_machines {
            peers.push(Peer {
                public_key: derive_public_key(render, spoke)?,
                allowed_ips: list_cidrs(render, &[spoke])?,
                host: None,
            });
        }
    } else {
        let host = match &context.hub_address {
            Some(address) => address.clone(),
            None => render.get_address(hub)?.to_string(),
        };
        peers.push(Peer {
            public_key: derive_public_key(render, hub)?,
            allowed_ips: list_cidrs(render, remote_machines)?,
            host: Some(host),
        });
    }
    let values = json!({
        "private_key": load_or_create_private_key(render, machine)?,
        "firewall_mark": ROUTING_TABLE,
        "port": derive_overlay_port(context.cluster),
        "peers": peers,
    });
    render_template(include_str!("templates/wireguard.conf.j2"), values)
}

/// Returns WireGuard's UDP port. It depends on `cluster`, since several clusters may be published on one host.
pub fn derive_overlay_port(cluster: ClusterId) -> u16 {
    let [high, low, ..] = cluster.derive("overlay", "port");
    FIRST_PORT + u16::from_be_bytes([high, low]) % PORT_COUNT
}

fn load_or_create_private_key(render: &dyn RenderContext, machine: &Machine) -> Result<String> {
    StateKey::new_text(format!("wireguard {}", machine.hostname))
        .load_or_create(render, || Ok(STANDARD.encode(id::random::<32>())))
}

fn derive_public_key(render: &dyn RenderContext, machine: &Machine) -> Result<String> {
    let mut private_key = [0; 32];
    STANDARD
        .decode_slice(load_or_create_private_key(render, machine)?, &mut private_key)
        .context(format_args!("decoding the WireGuard key of {}", machine.name))?;
    Ok(STANDARD.encode(MontgomeryPoint::mul_base_clamped(private_key).0))
}

/// Returns the CIDRs that are routed to `machines`: their addresses, and their pod subnets if those are routed.
fn list_cidrs(render: &dyn RenderContext, machines: &[&Machine]) -> Result<Vec<String>> {
    let has_routed_pods = render.get_layout().software.cni == Software::ROUTED;
    let mut cidrs = Vec::new();
    for &machine in machines {
        cidrs.push(Ipv4Net::from(render.get_address(machine)?).to_string());
        if has_routed_pods && let Some(pod_subnet) = machine.pod_subnet {
            cidrs.push(pod_subnet.to_string());
        }
    }
    Ok(cidrs)
}
