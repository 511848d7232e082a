//! Divides a specified `network.cidr` among the networks that kprov creates on several hypervisors.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use kprov_core::{Error, Result};
use kprov_model::layout::{Machine, Network};

use super::address_plan::FIRST_MACHINE_OFFSET;
use super::segments::Segment;
use crate::cidr::{cidrs_overlap, compute_prefix};
use crate::file::NetworkSettings;

/// Sets `requested_cidr` of each managed segment to a subnet of `network.cidr`. An existing segment keeps its subnet.
pub fn divide_cidr(
    settings: &NetworkSettings,
    segments: &mut [Segment],
    machines: &[Machine],
    pinned: Option<&Network>,
) -> Result<()> {
    // If the first segment is an existing network, `cidr` describes only that network.
    let Some(cidr) = settings.cidr.filter(|_| segments[0].is_managed) else {
        return Ok(());
    };
    if segments[0].pinned_subnet.is_some() && !segments[0].is_pinned_within(cidr) {
        // `cidr` has changed, which the engine rejects for existing machines.
        return Ok(());
    }
    let network_count = segments.iter().filter(|segment| segment.is_managed).count();
    let division_bits = network_count.next_power_of_two().ilog2() as u8;
    let pinned_subnets = pinned.iter().flat_map(|network| network.subnets.values());
    let mut used_cidrs: Vec<Ipv4Net> = pinned_subnets.map(|subnet| subnet.cidr).collect();

    let mut unassigned: Vec<(Option<Ipv4Addr>, &mut Segment)> = Vec::new();
    for (index, segment) in segments
        .iter_mut()
        .enumerate()
        .filter(|(_, segment)| segment.is_managed)
    {
        segment.requested_cidr = segment.get_pinned_cidr();
        if segment.requested_cidr.is_none() {
            let range = settings.range.or(settings.dhcp_range).filter(|_| index == 0);
            let machine_address = machines
                .iter()
                .filter(|machine| segment.contains(machine))
                .find_map(|machine| machine.address);
            unassigned.push((range.map(|range| range.first).or(machine_address), segment));
        }
    }
    // A segment with a specified address is first, and gets the subnet that contains the address.
    unassigned.sort_by_key(|(address, _)| address.is_none());
    let shortest_prefix = unassigned
        .iter()
        .map(|(_, segment)| compute_max_prefix(segment))
        .min()
        .unwrap_or_default();
    for (address, segment) in unassigned {
        let max_prefix = compute_max_prefix(segment);
        let mut prefixes = cidr.prefix_len() + division_bits..=max_prefix;
        let Some(subnet) = prefixes.find_map(|prefix| find_free_subnet(cidr, prefix, address, &used_cidrs)) else {
            let message = format!(
                "{cidr} is too small to divide among {network_count} hypervisors: no free /{max_prefix} is left for {}",
                segment.hypervisors.join(", ")
            );
            let wider_prefix = shortest_prefix.saturating_sub(division_bits).min(cidr.prefix_len() - 1);
            let wider_cidr = Ipv4Net::new_assert(cidr.addr(), wider_prefix).trunc();
            let fix = format!("widen the CIDR to {wider_cidr}, or remove the key");
            return Err(Error::bad_input(message).fix(fix).at(["network", "cidr"]));
        };
        used_cidrs.push(subnet);
        segment.requested_cidr = Some(subnet);
    }
    Ok(())
}

fn compute_max_prefix(segment: &Segment) -> u8 {
    compute_prefix(FIRST_MACHINE_OFFSET as usize + segment.machine_count + 1)
}

/// Returns the free `/prefix` subnet of `cidr` that contains `address`, or else the first free one.
fn find_free_subnet(cidr: Ipv4Net, prefix: u8, address: Option<Ipv4Addr>, used_cidrs: &[Ipv4Net]) -> Option<Ipv4Net> {
    let is_free = |subnet: &Ipv4Net| !used_cidrs.iter().any(|used| cidrs_overlap(*subnet, *used));
    let mut free_subnets = cidr.subnets(prefix).ok()?.filter(is_free);
    let preferred = address.and_then(|address| free_subnets.clone().find(|subnet| subnet.contains(&address)));
    preferred.or_else(|| free_subnets.next())
}
