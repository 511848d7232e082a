//! Opens a guest's own firewalld or ufw to the cluster's traffic. The firewall stays enabled.

use std::collections::BTreeSet;

use ipnet::Ipv4Net;
use kprov_core::Result;
use kprov_core::guest::GuestFile;
use kprov_model::layout::{API_PORT, Machine, Role, Service};
use kprov_model::node_config::NodeConfig;
use kprov_model::script::render_script;

use crate::services::{self, ServiceContext};

const RULES_FILE: &str = "/etc/kprov/firewall";
/// A copy of the rules that were last applied, so that those which are dropped can be removed.
const APPLIED_FILE: &str = "/var/lib/kprov/firewall";
const NODE_PORTS: &str = "30000-32767";

pub fn render_firewall_config(context: &ServiceContext<'_>, machine: &Machine) -> Result<NodeConfig> {
    let mut rules = String::new();
    for source in list_trusted_sources(context)? {
        rules += &format!("source {source}\n");
    }
    for port in list_public_ports(context, machine) {
        rules += &format!("port {port}\n");
    }
    let variables = [("RULES_FILE", RULES_FILE), ("APPLIED_FILE", APPLIED_FILE)];
    Ok(NodeConfig {
        files: vec![GuestFile::new(RULES_FILE, rules)],
        script: render_script(include_str!("scripts/open-firewall.sh"), &variables),
    })
}

/// Lists the pods and the machines. The subnet of an existing network has other hosts too, and so is not trusted.
fn list_trusted_sources(context: &ServiceContext<'_>) -> Result<Vec<Ipv4Net>> {
    let mut sources = vec![context.render.get_layout().network.pod_cidr];
    for member in &context.members {
        sources.push(context.render.get_address(member)?.into());
    }
    Ok(Ipv4Net::aggregate(&sources))
}

/// Lists the ports that hosts outside the cluster use, in firewalld's notation.
fn list_public_ports(context: &ServiceContext<'_>, machine: &Machine) -> BTreeSet<String> {
    let mut tcp_ports = Vec::new();
    let mut udp_ports = Vec::new();
    let is_balancer = machine.services.contains(&Service::Balancer);
    if machine.role == Role::ControlPlane || is_balancer {
        tcp_ports.push(API_PORT);
    }
    if machine.is_node() || is_balancer {
        tcp_ports.extend([80, 443]);
    }
    if machine.services.contains(&Service::Dns) {
        tcp_ports.push(53);
        udp_ports.push(53);
    }
    if machine.services.contains(&Service::Dhcp) {
        udp_ports.push(67);
    }
    if machine.services.contains(&Service::Registry) {
        tcp_ports.push(Service::REGISTRY_PORT);
    }
    if context.render.get_layout().network.overlay.is_some() {
        udp_ports.push(services::derive_overlay_port(context.cluster));
    }
    let mut ports = BTreeSet::new();
    for (protocol, numbers) in [("tcp", tcp_ports), ("udp", udp_ports)] {
        ports.extend(numbers.iter().map(|number| format!("{number}/{protocol}")));
        if machine.is_node() {
            ports.insert(format!("{NODE_PORTS}/{protocol}"));
        }
    }
    ports
}
