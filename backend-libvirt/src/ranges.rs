//! The address ranges that are in use on a hypervisor.

use std::net::Ipv4Addr;
use std::time::Duration;

use ipnet::Ipv4Net;
use kprov_core::xml::Element;
use kprov_core::{Context, Result, net, process};
use serde::Deserialize;

use crate::connection::{Host, LibvirtResultExt, XmlResultExt};
use crate::uri::Uri;

const SSH_TIMEOUT: Duration = Duration::from_secs(10);

/// Lists the ranges of libvirt's networks, inactive ones included, and the routes of a local hypervisor.
pub fn list_used_ranges(host: &Host) -> Result<Vec<Ipv4Net>> {
    let mut ranges = if host.settings.uri.is_remote() {
        Vec::new()
    } else {
        net::host_routes()?
    };
    for network in host.list_all_networks(0).with_operation("listing networks")? {
        if let Some(xml) = network.get_xml_desc(0).parse_xml_if_found("a network")? {
            ranges.extend(list_network_ranges(&xml));
        }
    }
    Ok(ranges)
}

pub fn is_overlapping(first: &Ipv4Net, second: &Ipv4Net) -> bool {
    first.contains(second) || second.contains(first)
}

pub fn list_network_ranges(network: &Element) -> Vec<Ipv4Net> {
    let parse_range = |element: &Element| {
        let address: Ipv4Addr = element.parse_value("@address")?;
        let prefix = match (
            element.find_value("@prefix"),
            element.find_value("@netmask"),
            address.octets()[0],
        ) {
            (Some(prefix), ..) => prefix.parse().ok()?,
            (_, Some(netmask), _) => ipnet::ipv4_mask_to_prefix(netmask.parse().ok()?).ok()?,
            // libvirt falls back on the address's class.
            (.., ..128) => 8,
            (.., 128..192) => 16,
            _ => 24,
        };
        Ipv4Net::new(address, prefix)
            .ok()
            .filter(|_| !address.is_unspecified())
            .map(|range| range.trunc())
    };
    [network.find_all("ip"), network.find_all("route")]
        .concat()
        .into_iter()
        .filter_map(parse_range)
        .collect()
}

/// Lists the routes of a hypervisor over SSH. libvirt reports neither routes nor interface addresses.
pub async fn list_remote_routes(uri: &Uri) -> Vec<Ipv4Net> {
    let Some(mut ssh) = uri.build_ssh_command("ip -json -4 route show table all") else {
        return Vec::new();
    };
    let result = tokio::time::timeout(SSH_TIMEOUT, process::run(&mut ssh))
        .await
        .context("running ssh");
    // The account may be restricted to libvirt.
    result
        .flatten()
        .and_then(|listing| parse_routes(&listing))
        .unwrap_or_else(|error| {
            tracing::debug!("cannot list the routes of {uri}: {error}");
            Vec::new()
        })
}

fn parse_routes(listing: &str) -> Result<Vec<Ipv4Net>> {
    #[derive(Deserialize)]
    struct Route {
        dst: String,
    }
    let routes: Vec<Route> =
        serde_json::from_str(listing.lines().last().unwrap_or_default()).context("reading routes")?;
    let parse_range = |Route { dst }: &Route| dst.parse().or_else(|_| dst.parse::<Ipv4Addr>().map(Ipv4Net::from)).ok();
    // VPNs use shorter prefixes to override the default route.
    Ok(routes
        .iter()
        .filter_map(parse_range)
        .filter(|range| range.prefix_len() >= 8)
        .collect())
}
