//! A cluster's managed network, or the external one that it joins.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use ipnet::Ipv4Net;
use kprov_core::id::{ClusterId, Owner};
use kprov_core::provider::{HostEntry, NetworkSpec};
use kprov_core::xml::Element;
use kprov_core::{Error, ErrorKind, Result};
use virt::network::Network;
use virt::sys;

use crate::connection::{Host, LibvirtResultExt, XmlResultExt};
use crate::settings::{Attachment, Mode};
use crate::{firewall, names, ranges, stale_bridge};

/// The fields that libvirt changes only by stopping the network, which disconnects its guests.
const IMMUTABLE_WHILE_ACTIVE: [&str; 4] = ["forward@mode", "ip@address", "ip@prefix", "domain@name"];

/// How long the winner of a race for a range waits for the losers to undefine their networks.
const RACE_TIMEOUT: Duration = Duration::from_secs(5);
const RACE_INTERVAL: Duration = Duration::from_millis(50);

/// Validates `spec` against the hypervisor, and changes nothing.
pub fn validate_spec(host: &Host, spec: &NetworkSpec) -> Result<()> {
    if !host.settings.creates_networks() {
        if !spec.egress {
            return Err(Error::unsupported(
                "`network.egress: false` needs a kprov-managed network; `network` and `bridge` use an existing one",
            ));
        }
        return validate_external_network(host);
    }
    // libvirt writes these names to dnsmasq's files without escaping.
    let is_valid_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if let Some(name) = spec
        .hosts
        .iter()
        .map(|host| &host.hostname)
        .chain([&spec.domain])
        .find(|name| !is_valid_name(name))
    {
        return Err(Error::bad_input(format!("{name:?} is not a DNS name")));
    }
    let cidr = get_cidr(spec)?;
    let current_ranges = find_cluster_network(host, &spec.owner)?
        .map(|(_, xml)| ranges::list_network_ranges(&xml))
        .unwrap_or_default();
    if current_ranges.contains(&cidr) {
        return Ok(());
    }
    let overlaps =
        |used_range: &Ipv4Net| ranges::is_overlapping(used_range, &cidr) && !current_ranges.contains(used_range);
    match ranges::list_used_ranges(host)?.into_iter().find(overlaps) {
        Some(used_range) => Err(build_range_conflict(cidr, used_range)),
        None => Ok(()),
    }
}

fn build_range_conflict(cidr: Ipv4Net, used_range: impl std::fmt::Display) -> Error {
    Error::conflict(format!(
        "{cidr} overlaps {used_range}, which is in use on the hypervisor"
    ))
    .at(["network", "cidr"])
    .fix("change or remove `network.cidr`")
}

pub fn validate_external_network(host: &Host) -> Result<()> {
    let Attachment::Network(name) = &host.settings.attachment else {
        return Ok(());
    };
    let build_error = |reason: &str, fix: &str| {
        Error::bad_input(format!("the network `{name}` {reason}"))
            .at(["network"])
            .fix(fix)
    };
    match find_network(host, name)? {
        None => Err(build_error(
            "does not exist",
            "set `network` to a name from `virsh net-list`, or remove the key",
        )),
        Some(network) if !is_active(&network)? => Err(build_error("is not active", &format!("virsh net-start {name}"))),
        Some(_) => Ok(()),
    }
}

/// Defines and starts the cluster's managed network, if the settings call for one.
pub fn ensure_network(host: &Host, spec: &NetworkSpec, has_machines: bool) -> Result<()> {
    let Attachment::Managed(mode) = host.settings.attachment else {
        return Ok(());
    };
    let existing = find_cluster_network(host, &spec.owner)?;
    let mut desired = build_network_xml(spec, if spec.egress { mode } else { Mode::Isolated })?;
    if let Some((_, live)) = &existing {
        desired = desired.with_fields("uuid", live.find_value("uuid"));
        // The filter refers to this MAC, and libvirt generates another for each definition that has none.
        if let Some(mac) = live.find_value("mac@address") {
            desired = desired.with_child(Element::new("mac").with_attribute("address", mac));
        }
    }
    if let Some((network, live)) = &existing
        && IMMUTABLE_WHILE_ACTIVE
            .iter()
            .any(|path| live.find_value(path) != desired.find_value(path))
    {
        let name = live.get_text("name");
        if has_guests(host, name)? {
            let message =
                format!("cannot change the mode, CIDR or DNS domain of network {name} while guests run on it");
            return Err(Error::conflict(message).fix("shut down the machines first, or revert the change"));
        }
        stop_network(network)?;
    }
    let network = Network::define_xml(host, &desired.to_string()).with_operation("defining the network")?;
    if !is_active(&network)?
        && let Err(error) = start_network(host, spec, &network, has_machines)
    {
        if error.kind == ErrorKind::Conflict && !has_machines {
            network.undefine().ignore_not_found("deleting the network")?;
        }
        return Err(error);
    }
    network
        .set_autostart(host.settings.autostart)
        .with_operation("setting the network's autostart")?;
    let live = network.get_xml_desc(0).parse_xml("the network")?;
    update_hosts(
        &network,
        sys::VIR_NETWORK_SECTION_IP_DHCP_HOST,
        &live.find_all("ip/dhcp/host"),
        &desired.find_all("ip/dhcp/host"),
    )?;
    update_hosts(
        &network,
        sys::VIR_NETWORK_SECTION_DNS_HOST,
        &live.find_all("dns/host"),
        &desired.find_all("dns/host"),
    )?;
    firewall::ensure_filter(
        host,
        spec.owner.id,
        &network.get_xml_desc(0).parse_xml("the network")?,
        spec.egress,
    )
}

/// A `Conflict` error means that the CIDR is in use.
fn start_network(host: &Host, spec: &NetworkSpec, network: &Network, has_machines: bool) -> Result<()> {
    let cidr = get_cidr(spec)?;
    let bridge = names::format_bridge_name(spec.owner.id);
    if !has_machines {
        claim_range(host, &names::format_cluster_name(&spec.owner), cidr)?;
    }
    let try_start = || network.create().with_operation("starting the network");
    let Err(error) = try_start() else { return Ok(()) };
    // libvirt has no error code for either failure, so its message is parsed.
    let interface = error
        .message
        .split_once("already in use by interface ")
        .map(|(_, interface)| interface);
    let bridge_exists = error
        .message
        .contains(&format!("creating bridge interface {bridge}: File exists"));
    if bridge_exists || interface == Some(bridge.as_str()) {
        stale_bridge::delete_bridge(host, spec.owner.id)?;
        try_start()?;
        return Ok(());
    }
    match interface {
        Some(name) => Err(build_range_conflict(cidr, format_args!("the range of {name}"))),
        None => Err(error),
    }
}

/// Fails if another network overlaps the one that was just defined as `name`.
///
/// Each competitor defines its network before it lists the others, so of any two at least one sees the other. Where
/// both do, the one with the lower name waits for the other to be undefined.
fn claim_range(host: &Host, name: &str, cidr: Ipv4Net) -> Result<()> {
    let started = Instant::now();
    loop {
        let mut has_competitor = false;
        for network in host.list_all_networks(0).with_operation("listing networks")? {
            let Some(xml) = network.get_xml_desc(0).parse_xml_if_found("a network")? else {
                continue;
            };
            let other_name = xml.get_text("name");
            let overlap = ranges::list_network_ranges(&xml)
                .into_iter()
                .find(|used_range| ranges::is_overlapping(used_range, &cidr));
            let Some(used_range) = overlap.filter(|_| other_name != name) else {
                continue;
            };
            if other_name < name || is_active(&network)? || started.elapsed() > RACE_TIMEOUT {
                return Err(build_range_conflict(cidr, used_range));
            }
            has_competitor = true;
        }
        if !has_competitor {
            return Ok(());
        }
        std::thread::sleep(RACE_INTERVAL);
    }
}

/// Searches the active domains, since libvirt resets a network's connection count whenever its records change.
fn has_guests(host: &Host, network: &str) -> Result<bool> {
    for domain in host
        .list_all_domains(sys::VIR_CONNECT_LIST_DOMAINS_ACTIVE)
        .with_operation("listing domains")?
    {
        let xml = domain
            .get_xml_desc(0)
            .parse_xml_if_found("a domain")?
            .unwrap_or_default();
        let sources = xml.find_all("devices/interface/source");
        if sources
            .iter()
            .any(|source| source.find_value("@network") == Some(network))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Changes the records of a running network.
fn update_hosts(network: &Network, section: u32, live: &[&Element], desired: &[&Element]) -> Result<()> {
    let apply_updates = |command: u32, hosts: &[&Element], except: &[&Element]| -> Result<()> {
        for host in hosts.iter().filter(|host| !except.contains(host)) {
            let flags = sys::VIR_NETWORK_UPDATE_AFFECT_LIVE;
            network
                .update(command, section, -1, &host.to_string(), flags)
                .with_operation("updating the network's DHCP and DNS")?;
        }
        Ok(())
    };
    apply_updates(sys::VIR_NETWORK_UPDATE_COMMAND_DELETE, live, desired)?;
    apply_updates(sys::VIR_NETWORK_UPDATE_COMMAND_ADD_LAST, desired, live)
}

fn build_network_xml(spec: &NetworkSpec, mode: Mode) -> Result<Element> {
    let cidr = get_cidr(spec)?;
    let gateway = cidr.hosts().next().unwrap_or(cidr.addr());
    let forward = match mode {
        Mode::Nat => Some("nat"),
        Mode::Routed => Some("route"),
        Mode::Isolated => None,
    };
    let build_dns_record = |host: &HostEntry| {
        Element::new("host")
            .with_attribute("ip", host.address)
            .with_field("hostname", &host.hostname)
    };
    let build_reservation = |host: &HostEntry| {
        Element::new("host")
            .with_attribute("mac", host.mac)
            .with_attribute("name", &host.hostname)
            .with_attribute("ip", host.address)
    };
    let dhcp = Element::new("dhcp").with_children(spec.hosts.iter().map(build_reservation));
    let mut network = Element::new("network")
        .with_child(Element::new("name").with_text(names::format_cluster_name(&spec.owner)))
        .with_children(forward.map(|mode| Element::new("forward").with_attribute("mode", mode)))
        // With the spanning tree protocol, a new port forwards only after a delay.
        .with_child(
            Element::new("bridge")
                .with_attribute("name", names::format_bridge_name(spec.owner.id))
                .with_attribute("stp", "off"),
        )
        .with_child(
            Element::new("domain")
                .with_attribute("name", &spec.domain)
                .with_attribute("localOnly", "yes"),
        )
        .with_child(Element::new("dns").with_children(spec.hosts.iter().map(build_dns_record)))
        .with_child(
            Element::new("ip")
                .with_attribute("address", gateway)
                .with_attribute("prefix", cidr.prefix_len())
                .with_child(dhcp),
        );
    if let Some(server) = spec.nameserver {
        let option = Element::new("dnsmasq:option")
            .with_attribute("value", format_args!("dhcp-option=option:dns-server,{server}"));
        let options = Element::new("dnsmasq:options")
            .with_attribute("xmlns:dnsmasq", "http://libvirt.org/schemas/network/dnsmasq/1.0");
        network = network.with_child(options.with_child(option));
    }
    Ok(network)
}

fn get_cidr(spec: &NetworkSpec) -> Result<Ipv4Net> {
    spec.cidr
        .map(|cidr| cidr.trunc())
        .ok_or_else(|| Error::bad_input("a kprov-managed network needs `network.cidr`"))
}

/// Returns the name servers of the network that a cluster's machines join, or `None` if the network is not ready.
pub fn get_nameservers_if_ready(host: &Host, owner: &Owner) -> Result<Option<Vec<Ipv4Addr>>> {
    if matches!(host.settings.attachment, Attachment::Bridge(_)) {
        return Ok(Some(Vec::new()));
    }
    let Some((network, xml)) = find_cluster_network(host, owner)? else {
        return Ok(None);
    };
    let autostart = network
        .get_autostart()
        .ignore_not_found("reading the network's autostart")?;
    let is_configured = !host.settings.creates_networks()
        || (autostart == Some(host.settings.autostart) && firewall::has_filter(host, owner.id, &xml));
    let addresses = xml
        .find_all("ip")
        .into_iter()
        .filter_map(|ip| ip.parse_value("@address"));
    let nameservers = addresses
        .filter(|_| xml.find_value("dns@enable") != Some("no"))
        .collect();
    if is_configured && is_active(&network)? {
        Ok(Some(nameservers))
    } else {
        Ok(None)
    }
}

/// Finds the libvirt network that a cluster's machines join, with its live XML.
fn find_cluster_network(host: &Host, owner: &Owner) -> Result<Option<(Network, Element)>> {
    let name = match &host.settings.attachment {
        Attachment::Network(name) => name,
        _ => &names::format_cluster_name(owner),
    };
    let Some(network) = find_network(host, name)? else {
        return Ok(None);
    };
    Ok(network
        .get_xml_desc(0)
        .parse_xml_if_found("the network")?
        .map(|xml| (network, xml)))
}

fn find_network(host: &Host, name: &str) -> Result<Option<Network>> {
    Network::lookup_by_name(host, name).ignore_not_found(format_args!("looking up the network {name}"))
}

/// The networks of all clusters, active or not.
pub fn list_owned_networks(host: &Host) -> Result<Vec<(Owner, Network)>> {
    let networks = host.list_all_networks(0).with_operation("listing networks")?;
    Ok(networks
        .into_iter()
        .filter_map(|network| Some((names::parse_owner(&network.get_name().ok()?)?, network)))
        .collect())
}

fn is_active(network: &Network) -> Result<bool> {
    Ok(network.is_active().ignore_not_found("reading a network's state")? == Some(true))
}

fn stop_network(network: &Network) -> Result<()> {
    if is_active(network)? {
        network.destroy().ignore_not_found("stopping the network")?;
    }
    Ok(())
}

pub fn delete_network(host: &Host, cluster: ClusterId, network: &Network) -> Result<()> {
    if !is_active(network)? {
        stale_bridge::delete_if_present(host, cluster)?;
    }
    stop_network(network)?;
    network.undefine().ignore_not_found("deleting the network")?;
    Ok(())
}
