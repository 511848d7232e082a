//! The changes that an existing cluster cannot adopt.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Display;

use kprov_core::{Error, Provider, Result};
use kprov_model::Bootstrapper;
use kprov_model::context::Milestone;
use kprov_model::layout::{Endpoint, Layout, Machine, Role, Software};

use crate::hypervisors::{Observations, list_machines};
use crate::state::State;

/// Returns an error, with its key, for each difference that `up` cannot apply.
pub fn validate_changes(
    state: &State,
    desired: &Layout,
    distro: &dyn Bootstrapper,
    observations: &Observations,
) -> Vec<Error> {
    let current = state.build_pinned_layout();
    let desired_machines: HashMap<&str, &Machine> = desired
        .machines
        .iter()
        .map(|machine| (machine.name.as_str(), machine))
        .collect();
    let retained: Vec<(&Machine, &Machine)> = current
        .machines
        .iter()
        .filter_map(|machine| Some((machine, *desired_machines.get(machine.name.as_str())?)))
        .collect();

    let mut errors = validate_settings(&current, desired, &retained);
    if let Err(error) = validate_source(&current.software, &desired.software, distro) {
        errors.push(error.at(["source"]));
    }
    errors.extend(distro.validate_change(&state.layout, desired));
    if let Err(error) = validate_version(state, desired, distro, observations) {
        errors.push(error.at(["version"]));
    }
    let mut pool_keys: BTreeSet<(&str, &str)> = BTreeSet::new();
    for (machine, desired_machine) in &retained {
        let can_resize = observations[&desired_machine.hypervisor]
            .provider
            .capabilities()
            .resizes;
        pool_keys.extend(list_immutable_changes(machine, desired_machine, can_resize).map(|key| (&*machine.pool, key)));
    }
    for (pool, key) in pool_keys {
        let fix = "revert the change; or add a pool with the new settings, run `kprov up`, and then remove this pool";
        errors.push(Error::immutable_field().fix(fix).at(["pools", pool, key]));
    }
    let retains_control_plane = retained.iter().any(|(machine, _)| machine.role == Role::ControlPlane);
    if state.has_milestone(Milestone::Initialized) && !retains_control_plane {
        let error = Error::bad_input("cannot replace every control plane at once");
        errors.push(
            error
                .fix("add the new control planes, run `kprov up`, and then remove the old")
                .at(["pools"]),
        );
    }
    errors
}

fn validate_settings(current: &Layout, desired: &Layout, retained: &[(&Machine, &Machine)]) -> Vec<Error> {
    let mut moves_subnet = false;
    let mut changes_nameservers = false;
    for (machine, _) in retained {
        match (current.get_subnet(machine), desired.get_subnet(machine)) {
            (Some(from), Some(to)) if from.nameservers != to.nameservers => changes_nameservers = true,
            (from, to) => moves_subnet |= from != to,
        }
    }
    let uses_virtual_ip = [current.endpoint, desired.endpoint]
        .iter()
        .any(|endpoint| matches!(endpoint, Endpoint::VirtualIp(_)));
    let changes_endpoint =
        current.endpoint != desired.endpoint && current.endpoint != Endpoint::Direct && uses_virtual_ip;
    let errors = [
        compare_values("runtime", &current.software.runtime, &desired.software.runtime),
        compare_values("os", &current.os, &desired.os),
        compare_values("bake", &current.bake, &desired.bake),
        refuse_change("packages", current.packages != desired.packages),
        refuse_change(
            "certificate_names",
            current.certificate_names != desired.certificate_names,
        ),
        refuse_change("endpoint", changes_endpoint),
        compare_values("network.cni", &current.software.cni, &desired.software.cni),
        refuse_change("network.cidr", moves_subnet),
        refuse_change("network.nameservers", changes_nameservers),
        compare_values("network.domain", &current.network.domain, &desired.network.domain),
        compare_values("network.pod_cidr", &current.network.pod_cidr, &desired.network.pod_cidr),
        compare_values(
            "network.service_cidr",
            &current.network.service_cidr,
            &desired.network.service_cidr,
        ),
        compare_values("network.egress", &current.network.egress, &desired.network.egress),
    ];
    errors.into_iter().flatten().collect()
}

fn compare_values<T: Display + PartialEq>(key: &str, current: &T, desired: &T) -> Option<Error> {
    (current != desired).then(|| Error::immutable_value(current, desired).at(key.split('.')))
}

fn refuse_change(key: &str, has_changed: bool) -> Option<Error> {
    has_changed.then(|| Error::immutable_field().at(key.split('.')))
}

fn validate_source(current: &Software, desired: &Software, distro: &dyn Bootstrapper) -> Result<()> {
    if current.source == desired.source {
        return Ok(());
    }
    let error = Error::immutable_value(&current.source, &desired.source);
    let is_requested = |(from, to): &(&str, &str)| *from == current.source && *to == desired.source;
    if !distro.get_profile().source_upgrades.iter().any(is_requested) {
        return Err(error);
    }
    if current.version == desired.version {
        return Err(error.fix(format!("also set a `version` that is newer than {}", current.version)));
    }
    Ok(())
}

fn validate_version(
    state: &State,
    desired: &Layout,
    distro: &dyn Bootstrapper,
    observations: &Observations,
) -> Result<()> {
    let from = &state.layout.software.version;
    let to = &desired.software.version;
    if from == to {
        return Ok(());
    }
    if !distro.get_profile().supports_upgrade {
        return Err(Error::immutable_value(from, to));
    }
    if !state.has_milestone(Milestone::Initialized) {
        return Err(
            Error::immutable_value(from, to).fix("finish the cluster with `kprov up` first, or run `kprov down`")
        );
    }
    if state.is_upgrading {
        return Err(Error::bad_input(format!("the upgrade to {from} is not finished")).fix("finish it first"));
    }
    if let Some(node) = desired
        .list_nodes()
        .find(|node| state.layout.find_machine(&node.name).is_none())
    {
        let error = Error::bad_input(format!("the new node {} cannot join during an upgrade", node.name));
        return Err(error.fix("upgrade first, and then add nodes"));
    }
    let created: HashSet<&str> = list_machines(observations)
        .filter(|info| info.complete)
        .map(|info| info.machine.name.as_str())
        .collect();
    let is_missing =
        |node: &&Machine| !created.contains(node.name.as_str()) || !state.machines.contains_key(&node.name);
    if let Some(node) = desired.list_nodes().find(is_missing) {
        let error = Error::bad_input(format!(
            "cannot upgrade from {from} to {to} while {} is missing",
            node.name
        ));
        return Err(error.fix(format!(
            "run `kprov up` with version {from} to create it again, and then upgrade"
        )));
    }
    kprov_kubernetes::version::validate_upgrade(from, to)
}

/// Returns the pool's keys whose change the machine cannot adopt.
fn list_immutable_changes(
    current: &Machine,
    desired: &Machine,
    can_resize: bool,
) -> impl Iterator<Item = &'static str> {
    let changes_identity = current.hostname != desired.hostname
        || current.address != desired.address
        || current.pinned_mac != desired.pinned_mac;
    let changes = [
        ("role", current.role != desired.role),
        ("cpus", !can_resize && current.cpus != desired.cpus),
        ("memory", !can_resize && current.memory_mib != desired.memory_mib),
        (
            "disk",
            current.disk_gib > desired.disk_gib || (!can_resize && current.disk_gib != desired.disk_gib),
        ),
        ("extra_disks", current.extra_disks_gib != desired.extra_disks_gib),
        ("firmware", current.firmware != desired.firmware),
        ("os", current.os != desired.os),
        ("on", current.hypervisor != desired.hypervisor),
        ("networks", current.networks != desired.networks),
        ("services", current.services.is_empty() && !desired.services.is_empty()),
        ("machines", changes_identity),
    ];
    changes
        .into_iter()
        .filter(|(_, has_changed)| *has_changed)
        .map(|(key, _)| key)
}
