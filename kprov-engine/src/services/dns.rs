//! dnsmasq, which serves the cluster's DNS zone, and DHCP on a network that has no reservations of its own.

use std::net::{SocketAddr, SocketAddrV4};

use kprov_core::Result;
use kprov_core::guest::GuestFile;
use kprov_model::layout::{Layout, Machine, Service};
use kprov_model::template::render_template;
use serde_json::{Value, json};

use super::context::ServiceContext;
use super::daemon::Daemon;

const CONFIG_FILE: &str = "/etc/kprov/dnsmasq.conf";

pub(super) fn render_daemon(context: &ServiceContext<'_>, machine: &Machine) -> Result<Daemon> {
    let network = &context.render.get_layout().network;
    let values = json!({
        "config_file": CONFIG_FILE,
        "listen_address": context.render.get_address(machine)?,
        "zone": network.zone,
        "domain": network.domain,
        "dns": build_dns_values(context, machine)?,
        "dhcp": build_dhcp_values(context, machine),
    });
    let config = render_template(include_str!("templates/dnsmasq.conf.j2"), &values)?;
    Ok(Daemon {
        files: vec![GuestFile::new(CONFIG_FILE, config)],
        service_directives: render_template(include_str!("templates/dnsmasq.service.j2"), &values)?,
        conflicting_unit: Some("dnsmasq"),
    })
}

/// Returns the records, or `None` if `server` does not serve DNS.
fn build_dns_values(context: &ServiceContext<'_>, server: &Machine) -> Result<Option<Value>> {
    if !server.services.contains(&Service::Dns) {
        return Ok(None);
    }
    let render = context.render;
    let mut hosts = Vec::new();
    for &member in &context.members {
        hosts.push(json!({ "name": member.hostname, "address": render.get_address(member)? }));
    }
    let find_service_address = |service: Service| {
        let host = render.get_layout().find_service_host(service);
        host.map(|machine| render.get_address(machine)).transpose()
    };
    Ok(Some(json!({
        "endpoint_address": render.get_endpoint_address()?,
        "hosts": hosts,
        "balancer_address": find_service_address(Service::Balancer)?,
        "registry_address": find_service_address(Service::Registry)?,
    })))
}

/// Returns the reservations, or `None` if `server` does not serve DHCP or has no subnet.
fn build_dhcp_values(context: &ServiceContext<'_>, server: &Machine) -> Option<Value> {
    if !server.services.contains(&Service::Dhcp) {
        return None;
    }
    let layout = context.render.get_layout();
    let subnet = layout.get_subnet(server)?;
    let nameserver = layout
        .find_service_host(Service::Dns)
        .and_then(|machine| machine.address)
        .or(subnet.nameservers.first().copied())
        .unwrap_or(subnet.gateway);
    let mut hosts = Vec::new();
    for &member in &context.members {
        if let Some(address) = member.address
            && layout.is_on_same_subnet(member, server)
        {
            let mac = member.get_mac(context.cluster).to_string();
            hosts.push(json!({ "mac": mac, "address": address, "name": member.hostname }));
        }
    }
    Some(json!({
        "network": subnet.cidr.network(),
        "netmask": subnet.cidr.netmask(),
        "gateway": subnet.gateway,
        "nameserver": nameserver,
        "hosts": hosts,
    }))
}

/// Explains how to query the DNS server from the host, since kprov never edits the host's resolver configuration.
pub(super) fn format_usage(layout: &Layout, guest_address: SocketAddrV4, host_address: SocketAddr) -> String {
    let zone = &layout.network.zone;
    let server = host_address.ip();
    if host_address != SocketAddr::V4(guest_address) {
        let port = host_address.port();
        return format!(
            "this host has no route to the cluster's network; try `dig +tcp -p {port} @{server} api.{zone}`"
        );
    }
    format!("put `[Resolve]`, `DNS={server}` and `Domains=~{zone}` in a file under /etc/systemd/resolved.conf.d")
}
