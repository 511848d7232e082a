//! The nwfilters that block guests from link-local addresses and, with `egress: false`, from the hypervisor.
//!
//! A cluster has one filter for each libvirt network that it joins and in which the hypervisor has an address.

use std::iter::once;
use std::net::Ipv4Addr;

use kprov_core::Result;
use kprov_core::id::ClusterId;
use kprov_core::xml::Element;
use virt::error::ErrorNumber;
use virt::network::Network;
use virt::nwfilter::NWFilter;
use virt::sys;

use crate::connection::{Host, LibvirtResultExt, XmlResultExt};
use crate::domain::Machine;
use crate::names;

const DNS_PORT: u16 = 53;
const DHCP_SERVER_PORT: u16 = 67;
/// The IP protocol numbers of IGMP and VRRP, which a virtual IP needs.
const VIRTUAL_IP_PROTOCOLS: [u8; 2] = [2, 112];
/// The first byte of the MACs that kprov derives.
const GUEST_MAC_PREFIX: &str = "52";
/// The first bytes of the MACs that libvirt gives to tap devices.
const TAP_MAC_PREFIXES: [&str; 2] = ["fe", "fa"];
/// 802.1Q and 802.1ad. Linux accepts a frame with VLAN ID 0 as untagged, and no IP rule would match it.
const VLAN_ETHERTYPES: [&str; 2] = ["0x8100", "0x88a8"];
const DRIVER_HELP: &str = "install ebtables and libvirt's nwfilter driver on the hypervisor; \
    with modular daemons, run `sudo systemctl enable --now virtnwfilterd.socket`";

/// Defines or updates the cluster's filter for a running network. libvirt applies it to running guests too.
pub fn ensure_filter(host: &Host, cluster: ClusterId, network: &Element, egress: bool) -> Result<()> {
    let name = get_filter_name(cluster, network);
    define_filter(host, &name, build_rules(network, egress)).map_err(|error| error.fix(DRIVER_HELP))
}

fn define_filter(host: &Host, name: &str, rules: Vec<Element>) -> Result<()> {
    let mut filter = Element::new("filter")
        .with_attribute("name", name)
        .with_attribute("chain", "root");
    if let Some(existing) = find_filter(host, name)? {
        let uuid = existing
            .get_uuid_string()
            .with_operation(format_args!("reading the UUID of nwfilter {name}"))?;
        filter = filter.with_field("uuid", uuid);
    }
    let xml = filter.with_children(rules).to_string();
    NWFilter::define_xml(host, &xml).with_operation(format_args!("defining the nwfilter {name}"))?;
    Ok(())
}

pub fn has_filter(host: &Host, cluster: ClusterId, network: &Element) -> bool {
    // Without the nwfilter driver a cluster can still be listed and deleted.
    find_filter(host, &get_filter_name(cluster, network)).is_ok_and(|filter| filter.is_some())
}

fn get_filter_name(cluster: ClusterId, network: &Element) -> String {
    names::format_filter_name(cluster, network.get_text("name"))
}

fn find_filter(host: &Host, name: &str) -> Result<Option<NWFilter>> {
    NWFilter::lookup_by_name(host, name).ignore_not_found(format_args!("looking up the nwfilter {name}"))
}

/// An action, and the packets to which it applies.
type Rule = (&'static str, Element);

/// Rules for the packets that a guest sends, in the order of evaluation. All others are accepted.
fn build_rules(network: &Element, egress: bool) -> Vec<Element> {
    let link_local = (
        "drop",
        Element::new("ip")
            .with_attribute("dstipaddr", "169.254.0.0")
            .with_attribute("dstipmask", 16),
    );
    let rules = if egress {
        list_egress_rules(network)
    } else {
        list_no_egress_rules(network)
    };
    let build_rule = |((action, packets), priority): (Rule, u32)| {
        Element::new("rule")
            .with_attribute("action", action)
            .with_attribute("direction", "out")
            .with_attribute("priority", priority)
            .with_child(packets)
    };
    once(link_local).chain(rules).zip(0..).map(build_rule).collect()
}

fn build_mac_match(mac: &str) -> Element {
    Element::new("mac").with_attribute("dstmacaddr", mac)
}

fn build_mac_prefix_match(first_byte: &str) -> Element {
    build_mac_match(&format!("{first_byte}:00:00:00:00:00")).with_attribute("dstmacmask", "ff:00:00:00:00:00")
}

fn list_egress_rules(network: &Element) -> Vec<Rule> {
    let mut rules = vec![
        // Neighbor Discovery, without which a network's global IPv6 addresses would not work.
        (
            "accept",
            Element::new("ipv6")
                .with_attribute("protocol", "icmpv6")
                .with_attribute("type", 133)
                .with_attribute("typeend", 136),
        ),
        (
            "drop",
            Element::new("ipv6")
                .with_attribute("dstipaddr", "fe80::")
                .with_attribute("dstipmask", 10),
        ),
    ];
    // A bridge delivers to the hypervisor what is addressed to the bridge or to one of its ports.
    let bridge_match = network.find_value("mac@address").map(build_mac_match);
    let tap_matches = TAP_MAC_PREFIXES.map(build_mac_prefix_match);
    for to_host in bridge_match.into_iter().chain(tap_matches) {
        rules
            .extend(VLAN_ETHERTYPES.map(|ethertype| ("drop", to_host.clone().with_attribute("protocolid", ethertype))));
    }
    rules
}

/// Guests are matched by MAC, since their pods have addresses outside the network's range.
fn list_no_egress_rules(network: &Element) -> Vec<Rule> {
    let to_gateway = |protocol| Element::new(protocol).with_attribute("dstipaddr", network.get_text("ip@address"));
    // libvirt puts rules with a state in iptables, whose connection tracking passes the replies to the hypervisor.
    let new_connection = |protocol| to_gateway(protocol).with_attribute("state", "NEW");
    let services = [("udp", DHCP_SERVER_PORT), ("udp", DNS_PORT), ("tcp", DNS_PORT)];
    let mut rules = services
        .map(|(protocol, port)| ("accept", new_connection(protocol).with_attribute("dstportstart", port)))
        .to_vec();
    let to_broadcast = Element::new("ip").with_attribute("dstipaddr", Ipv4Addr::BROADCAST);
    rules.extend([
        ("drop", new_connection("all")),
        ("accept", to_gateway("ip")),
        (
            "accept",
            to_broadcast
                .with_attribute("protocol", "udp")
                .with_attribute("dstportstart", DHCP_SERVER_PORT),
        ),
        ("accept", Element::new("mac").with_attribute("protocolid", "arp")),
    ]);
    if let Some(bridge_mac) = network.find_value("mac@address") {
        rules.push(("drop", build_mac_match(bridge_mac)));
    }
    let to_multicast = Element::new("ip")
        .with_attribute("dstipaddr", "224.0.0.0")
        .with_attribute("dstipmask", 24);
    rules.extend(
        VIRTUAL_IP_PROTOCOLS.map(|protocol| ("accept", to_multicast.clone().with_attribute("protocol", protocol))),
    );
    let reserved_macs = network
        .find_all("ip/dhcp/host")
        .into_iter()
        .filter_map(|host| host.find_value("@mac"));
    rules.push(("accept", build_mac_prefix_match(GUEST_MAC_PREFIX)));
    for mac in reserved_macs.filter(|mac| !mac.starts_with(GUEST_MAC_PREFIX)) {
        rules.push(("accept", build_mac_match(mac)));
    }
    rules.push(("drop", Element::new("mac")));
    rules
}

/// An interface that needs a filter and has none.
#[derive(Debug)]
pub struct UnfilteredInterface {
    interface: Element,
    network: Element,
    /// Whether it is in the running domain or in the persistent definition, as a flag of `update_device_flags`.
    scope: u32,
}

pub fn list_unfiltered_interfaces(host: &Host, machine: &Machine) -> Result<Vec<UnfilteredInterface>> {
    let mut unfiltered = Vec::new();
    // A session daemon has no nwfilter driver.
    if host.settings.uri.is_session() {
        return Ok(unfiltered);
    }
    let is_active = machine
        .domain
        .is_active()
        .ignore_not_found("reading a domain's state")?
        == Some(true);
    let mut definitions = vec![(sys::VIR_DOMAIN_XML_INACTIVE, sys::VIR_DOMAIN_AFFECT_CONFIG)];
    if is_active {
        definitions.push((0, sys::VIR_DOMAIN_AFFECT_LIVE));
    }
    for (flags, scope) in definitions {
        let domain = machine
            .domain
            .get_xml_desc(flags)
            .parse_xml_if_found(&machine.reference.name)?
            .unwrap_or_default();
        for interface in domain.find_all("devices/interface") {
            if interface.find("filterref").is_some() {
                continue;
            }
            let Some(name) = interface.find_value("source@network") else {
                continue;
            };
            let network = Network::lookup_by_name(host, name).and_then(|network| network.get_xml_desc(0));
            if let Some(network) = network.parse_xml_if_found(format_args!("network {name}"))?
                && network.find("ip").is_some()
            {
                unfiltered.push(UnfilteredInterface {
                    interface: interface.clone(),
                    network,
                    scope,
                });
            }
        }
    }
    Ok(unfiltered)
}

/// Adds the missing filters to a machine, running or not.
pub fn attach_filters(host: &Host, machine: &Machine) -> Result<()> {
    let owner = &machine.reference.owner;
    for UnfilteredInterface {
        interface,
        network,
        scope,
    } in list_unfiltered_interfaces(host, machine)?
    {
        if network.find_value("name") != Some(names::format_cluster_name(owner).as_str()) {
            ensure_filter(host, owner.id, &network, true)?;
        } else if !has_filter(host, owner.id, &network) {
            // Only `ensure_network` knows `egress`. The network is not ready until that call has defined the filter.
            continue;
        }
        let interface = interface
            .with_child(Element::new("filterref").with_attribute("filter", get_filter_name(owner.id, &network)));
        let result = machine.domain.update_device_flags(&interface.to_string(), scope);
        let context = format!("adding an nwfilter to {}", machine.reference.name);
        result.with_operation(context).map_err(|error| error.fix(DRIVER_HELP))?;
    }
    Ok(())
}

pub fn delete_filters(host: &Host, cluster: ClusterId) -> Result<()> {
    let filters = match host.list_all_nw_filters(0) {
        // Without the nwfilter driver no filter was defined.
        Err(_) if !host.is_lost() => return Ok(()),
        result => result.with_operation("listing nwfilters")?,
    };
    for filter in filters {
        let name = filter.get_name().with_operation("reading an nwfilter's name")?;
        if names::is_filter_of(&name, cluster) {
            match filter.undefine() {
                // A running copy of a machine still uses it.
                Err(error) if error.code() == ErrorNumber::OperationInvalid => {}
                result => {
                    result.ignore_not_found(format_args!("deleting the nwfilter {name}"))?;
                }
            }
        }
    }
    Ok(())
}
