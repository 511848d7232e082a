//! `cni: routed`: each node has its own pod subnet, and a static route to that of every other node.

use ipnet::Ipv4Net;
use kprov_core::guest::GuestFile;
use kprov_core::{Error, Result};
use kprov_model::context::RenderContext;
use kprov_model::layout::{Machine, Overlay, Software};
use kprov_model::node_config::NodeConfig;
use kprov_model::template::render_template;
use serde_json::json;

const PROGRAM: &str = "/usr/local/lib/kprov/pod-network";

pub fn list_image_files() -> [GuestFile; 4] {
    [
        GuestFile::program(PROGRAM, include_str!("scripts/pod-network.sh")),
        GuestFile::new(
            "/etc/systemd/system/kprov-pod-network.service",
            include_str!("templates/kprov-pod-network.service"),
        ),
        GuestFile::new(
            "/etc/systemd/networkd.conf.d/kprov.conf",
            include_str!("templates/networkd.conf"),
        ),
        GuestFile::new(
            "/etc/NetworkManager/conf.d/kprov.conf",
            include_str!("../templates/network-manager.conf"),
        ),
    ]
}

pub fn render_node_config(context: &dyn RenderContext, node: &Machine) -> Result<NodeConfig> {
    let layout = context.get_layout();
    let network = &layout.network;
    if layout.software.cni != Software::ROUTED {
        // Flannel does not start without this module.
        return Ok(NodeConfig {
            files: vec![GuestFile::new(
                "/etc/modules-load.d/kprov-bridge.conf",
                "br_netfilter\n",
            )],
            script: include_str!("scripts/load-bridge-module.sh").to_owned(),
        });
    }
    let mut routes = Vec::new();
    for other in layout.list_nodes() {
        if other.name != node.name && layout.is_on_same_subnet(node, other) {
            routes.push(json!({ "pod_subnet": get_pod_subnet(other)?, "address": context.get_address(other)? }));
        }
    }
    let values = json!({
        "address": context.get_address(node)?,
        "pod_subnet": get_pod_subnet(node)?,
        "pod_cidr": network.pod_cidr,
        "service_cidr": network.service_cidr,
        "max_mtu": if network.overlay.is_some() { Overlay::MTU } else { u16::MAX.into() },
        "routes": routes,
    });
    // Existing nodes keep the program of their image, so the names of the variables in this file must not change.
    let settings = render_template(include_str!("templates/pod-network.env"), &values)?;
    let routes = render_template(include_str!("templates/pod-routes"), &values)?;
    Ok(NodeConfig {
        files: vec![
            GuestFile::new("/etc/kprov/pod-network", settings),
            GuestFile::new("/etc/kprov/pod-routes", routes),
        ],
        script: PROGRAM.to_owned(),
    })
}

fn get_pod_subnet(node: &Machine) -> Result<Ipv4Net> {
    node.pod_subnet
        .ok_or_else(|| Error::failed(format!("{} has no pod subnet", node.name)))
}
