//! Keeps a cluster's network ranges, static addresses and published ports distinct from those of other clusters.

use std::collections::{BTreeSet, HashMap};
use std::net::Ipv4Addr;

use kprov_core::provider::{NETWORK_SETTING, PORTS_SETTING};
use kprov_core::{Error, ErrorKind, Provider, Result};
use kprov_model::layout::{Layout, Machine};
use serde_json::Value;

use crate::engine::Engine;
use crate::hypervisors::Observations;
use crate::state::{ClusterDirectory, State};

/// A static address on an existing network: the hypervisor's identity, the network's name as JSON, and the address.
type AddressKey<'a> = (&'a str, Option<String>, Ipv4Addr);

/// Returns whether `ensure_network` failed because another network took the range first.
pub fn is_range_conflict(error: &Error) -> bool {
    error.kind == ErrorKind::Conflict && error.key == ["network", "cidr"]
}

/// Unpins each range that another network took before the cluster had anything in it, so that a new one is chosen.
/// Returns the names of those hypervisors.
pub fn unpin_lost_ranges(state: &mut State, observations: &Observations) -> Vec<String> {
    let mut hypervisors = Vec::new();
    for (name, subnet) in &state.layout.network.subnets {
        let Some(observed) = observations.get(name) else {
            continue;
        };
        let mut taken_ranges = observed
            .description
            .iter()
            .flat_map(|description| &description.taken_ranges);
        let mut machines = state
            .layout
            .machines
            .iter()
            .filter(|machine| machine.hypervisor == *name);
        let is_in_use = !observed.inventory.machines.is_empty()
            || observed.inventory.networks.iter().any(|network| network.ready)
            || machines.any(|machine| state.has_connected(&machine.name));
        if observed.provider.capabilities().creates_networks
            && !is_in_use
            && taken_ranges.any(|range| kprov_config::cidrs_overlap(*range, subnet.cidr))
        {
            hypervisors.push(name.clone());
        }
    }
    state
        .layout
        .network
        .subnets
        .retain(|name, _| !hypervisors.contains(name));
    for machine in state
        .layout
        .machines
        .extract_if(.., |machine| hypervisors.contains(&machine.hypervisor))
    {
        state.machines.remove(&machine.name);
    }
    hypervisors
}

/// Warns of each host port that another cluster publishes too, since that cluster may be stopped. Returns an error for
/// a new machine whose static address belongs to a machine of another cluster.
pub fn check_other_clusters(engine: &Engine, state: &State, observations: &Observations) -> Result<Option<Error>> {
    let ports = list_published_ports(state);
    let needs_free_address = |machine: &&Machine| {
        !state.machines.contains_key(&machine.name)
            && !observations[&machine.hypervisor]
                .provider
                .capabilities()
                .creates_networks
    };
    let new_machines = state.layout.machines.iter().filter(needs_free_address);
    let new_addresses: HashMap<AddressKey<'_>, &Machine> = new_machines
        .filter_map(|machine| Some((get_address_key(state, machine)?, machine)))
        .collect();
    if ports.is_empty() && new_addresses.is_empty() {
        return Ok(None);
    }

    let others = ClusterDirectory::load_all_states(&engine.home)?.into_iter().flatten();
    for other in others.filter(|other| other.layout.name != state.layout.name) {
        let name = &other.layout.name;
        let machines = other.layout.machines.iter().chain(&other.pending_deletion);
        for holder in machines.filter(|machine| other.machines.contains_key(&machine.name)) {
            let Some(key @ (_, _, address)) = get_address_key(&other, holder) else {
                continue;
            };
            if let Some(machine) = new_addresses.get(&key) {
                let message = format!(
                    "{} would get {address}, which {} of the cluster {name} has on the same network",
                    machine.name, holder.name
                );
                let fix = format!("give this cluster other addresses, or run `kprov --name {name} down` first");
                return Ok(Some(Error::bad_input(message).fix(fix).at(["network", "range"])));
            }
        }
        for (_, port) in list_published_ports(&other).intersection(&ports) {
            engine.report_warning(format!(
                "the cluster {name} publishes the host port {port} too, and only one cluster can hold it"
            ));
        }
    }
    Ok(None)
}

fn get_address_key<'a>(state: &'a State, machine: &Machine) -> Option<AddressKey<'a>> {
    let network = get_setting(&state.layout, &machine.hypervisor, NETWORK_SETTING).map(Value::to_string);
    Some((state.hypervisors.get(&machine.hypervisor)?, network, machine.address?))
}

/// Returns each host port, with the identity of its hypervisor.
fn list_published_ports(state: &State) -> BTreeSet<(&str, u64)> {
    let mut ports = BTreeSet::new();
    for (name, identity) in &state.hypervisors {
        let entries = get_setting(&state.layout, name, PORTS_SETTING).and_then(Value::as_array);
        for port in entries.into_iter().flatten().filter_map(|entry| entry["host"].as_u64()) {
            ports.insert((identity.as_str(), port));
        }
    }
    ports
}

fn get_setting<'a>(layout: &'a Layout, hypervisor: &str, key: &str) -> Option<&'a Value> {
    layout.hypervisors.get(hypervisor)?.settings.get(key)
}
