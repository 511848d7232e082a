//! Assigns each machine's address and pod subnet. An existing machine keeps both.

use std::collections::HashSet;
use std::hash::Hash;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use kprov_core::{Error, Result};
use kprov_model::layout::{Layout, Machine};

use super::address_plan::{AddressPlan, build_missing_cidr_error};
use super::context::index_machines;
use super::errors::{locate_at_machine, validate_unique};
use crate::cidr::{POD_SUBNET_PREFIX, compute_pod_cidr_prefix};

/// Returns an error for each specified address of `machines`, which are on a network that uses DHCP.
pub fn reject_static_addresses(machines: Vec<&mut Machine>) -> Vec<Error> {
    machines
        .iter()
        .filter(|machine| machine.address.is_some())
        .map(|machine| locate_at_machine(build_missing_cidr_error("address"), machine, "address"))
        .collect()
}

/// Validates the specified and the pinned addresses, and assigns the others: from the top of the range for service
/// hosts, and from the bottom for other machines.
pub fn assign_addresses(mut machines: Vec<&mut Machine>, plan: &AddressPlan, pinned: Option<&Layout>) -> Vec<Error> {
    let pinned_machines = index_machines(pinned);
    let get_pinned_address = |machine: &Machine| pinned_machines.get(machine.name.as_str())?.address;
    for machine in machines.iter_mut().filter(|machine| machine.address.is_none()) {
        machine.address = get_pinned_address(machine).filter(|address| plan.subnet.cidr.contains(address));
    }
    let mut fixed_addresses: Vec<(Ipv4Addr, &Machine)> = machines
        .iter()
        .filter_map(|machine| Some((machine.address?, &**machine)))
        .collect();
    // If two machines have one address, the error is at the machine that does not have it yet.
    fixed_addresses.sort_by_key(|(address, machine)| get_pinned_address(machine) != Some(*address));
    let mut errors = Vec::new();
    for (address, machine) in &fixed_addresses {
        if let Err(error) = validate_address(*address, plan) {
            errors.push(locate_at_machine(error, machine, "address"));
        }
    }
    errors.extend(validate_unique(fixed_addresses, "address"));

    let pinned_addresses = pinned_machines.values().filter_map(|machine| machine.address).collect();
    // Filled slots are included, so that their addresses are not assigned again.
    let service_host_slots = machines
        .iter_mut()
        .filter(|machine| !machine.services.is_empty() || machine.address.is_some())
        .map(|machine| &mut machine.address)
        .collect();
    fill_slots(
        service_host_slots,
        plan.list_assignable_addresses().rev(),
        &pinned_addresses,
    );
    let all_slots = machines.iter_mut().map(|machine| &mut machine.address).collect();
    let missing_count = fill_slots(all_slots, plan.list_assignable_addresses(), &pinned_addresses);
    if missing_count > 0 {
        let key = plan.assignable_range_key;
        let message = format!(
            "the machines need {} addresses, and network.{key} has {}",
            machines.len(),
            machines.len() - missing_count
        );
        let fix = format!("extend network.{key} by at least {missing_count}, or use fewer machines");
        errors.push(Error::bad_input(message).fix(fix).at(["network", key]));
    }
    errors
}

fn validate_address(address: Ipv4Addr, plan: &AddressPlan) -> Result<()> {
    let message = match plan.find_owner(address) {
        Some(owner) => format!("{address} is reserved for {owner}"),
        None if plan.allowed_range.contains(address) => return Ok(()),
        None => format!("{address} is outside the machine address range of {}", plan.subnet.cidr),
    };
    let fix = format!("choose a free address in {}, or change `network`", plan.allowed_range);
    Err(Error::bad_input(message).fix(fix))
}

/// Assigns each node a subnet of `pod_cidr`.
pub fn assign_pod_subnets(machines: &mut [Machine], pod_cidr: Ipv4Net, pinned: Option<&Layout>) -> Result<()> {
    let pinned_machines = index_machines(pinned);
    let mut slots = Vec::new();
    for node in machines.iter_mut().filter(|machine| machine.is_node()) {
        node.pod_subnet = pinned_machines
            .get(node.name.as_str())
            .and_then(|pinned| pinned.pod_subnet)
            .filter(|subnet| pod_cidr.contains(subnet));
        slots.push(&mut node.pod_subnet);
    }
    let node_count = slots.len();
    let pinned_subnets = pinned_machines
        .values()
        .filter_map(|machine| machine.pod_subnet)
        .collect();
    let subnets = pod_cidr.subnets(POD_SUBNET_PREFIX).into_iter().flatten();
    let missing_count = fill_slots(slots, subnets, &pinned_subnets);
    if missing_count > 0 {
        let subnet_count = node_count - missing_count;
        let message = format!("{node_count} nodes need a /{POD_SUBNET_PREFIX} each, and {pod_cidr} has {subnet_count}");
        let fix = format!("use a /{} or a larger CIDR", compute_pod_cidr_prefix(node_count));
        return Err(Error::bad_input(message).fix(fix).at(["network", "pod_cidr"]));
    }
    Ok(())
}

/// Fills the empty `slots` with the first `values` that no slot has. Returns the number of slots that remain empty.
///
/// `pinned_values` are used last: the machine that has one may still be running when the new machine starts.
fn fill_slots<T: Copy + Eq + Hash>(
    slots: Vec<&mut Option<T>>,
    values: impl Iterator<Item = T> + Clone,
    pinned_values: &HashSet<T>,
) -> usize {
    let used_values: HashSet<T> = slots.iter().filter_map(|slot| **slot).collect();
    let unused_values = values.filter(|value| !used_values.contains(value));
    let new_values = unused_values.clone().filter(|value| !pinned_values.contains(value));
    let released_values = unused_values.filter(|value| pinned_values.contains(value));
    let mut free_values = new_values.chain(released_values);
    let mut missing_count = 0;
    for slot in slots.into_iter().filter(|slot| slot.is_none()) {
        *slot = free_values.next();
        if slot.is_none() {
            missing_count += 1;
        }
    }
    missing_count
}
