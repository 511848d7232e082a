//! Validates the machines against the capabilities and the capacity of their hypervisors.
//!
//! Resources that the existing cluster already has are accepted, so that a smaller host never blocks a repair.

use kprov_core::provider::{Capabilities, Firmware};
use kprov_core::size::Size;
use kprov_core::{Error, Result};
use kprov_model::layout::{Layout, Machine};

use super::context::{ResolveContext, index_machines};
use super::errors::{locate_at_machine, locate_at_machine_or_pool};
use crate::file::ClusterFile;
use crate::spec::Spec;

pub fn validate_hypervisors(spec: &Spec, all_machines: &[Machine], context: &ResolveContext<'_>) -> Vec<Error> {
    let mut errors = Vec::new();
    for (name, entry) in &spec.hypervisors {
        let machines = filter_by_hypervisor(all_machines, name);
        if machines.is_empty() {
            continue;
        }
        let info = &context.hypervisors[name];
        errors.extend(validate_capabilities(
            spec,
            &entry.backend,
            &machines,
            &info.capabilities,
        ));
        let Some(description) = &info.description else { continue };
        if let Some(capacity_mib) = description.memory_mib
            && let Err(error) = validate_memory(&spec.file, name, &machines, capacity_mib, context.pinned)
        {
            errors.push(error);
        }
        if let Some(max_cpus) = description.max_cpus {
            errors.extend(validate_cpus(&spec.file, &machines, max_cpus, context.pinned));
        }
    }
    errors
}

fn filter_by_hypervisor<'a>(machines: &'a [Machine], hypervisor: &str) -> Vec<&'a Machine> {
    machines
        .iter()
        .filter(|machine| machine.hypervisor == hypervisor)
        .collect()
}

fn group_by_pool<'a>(machines: &'a [&'a Machine]) -> impl Iterator<Item = &'a [&'a Machine]> {
    machines.chunk_by(|first, second| first.pool == second.pool)
}

fn sum_memory_mib(machines: &[&Machine]) -> u64 {
    machines.iter().map(|machine| machine.memory_mib).sum()
}

fn validate_capabilities(spec: &Spec, backend: &str, machines: &[&Machine], capabilities: &Capabilities) -> Vec<Error> {
    let build_error = |feature: &str| Error::bad_input(format!("the {backend} backend does not support {feature}"));
    let mut errors = Vec::new();
    for machine in group_by_pool(machines).map(|pool| pool[0]) {
        if machine.firmware == Firmware::Uefi && !capabilities.uefi {
            errors.push(
                build_error("UEFI")
                    .fix("use bios")
                    .at(["pools", &machine.pool, "firmware"]),
            );
        }
        if !machine.networks.is_empty() && !capabilities.further_networks {
            let error = build_error("additional networks").fix("remove `networks`");
            errors.push(error.at(["pools", &machine.pool, "networks"]));
        }
    }
    if spec.file.network.egress == Some(false) && !capabilities.creates_networks {
        let message = format!(
            "`network.egress: false` needs a kprov-managed network; the {backend} backend uses an existing one"
        );
        let fix = "remove `network.egress`, and use an isolated network";
        errors.push(Error::bad_input(message).fix(fix).at(["network", "egress"]));
    }
    if spec.profile.uses_ignition() && !capabilities.ignition {
        errors.push(
            build_error("Ignition")
                .fix("use another distro or backend")
                .at(["distro"]),
        );
    }
    errors
}

fn validate_memory(
    file: &ClusterFile,
    hypervisor: &str,
    machines: &[&Machine],
    capacity_mib: u64,
    pinned: Option<&Layout>,
) -> Result<()> {
    let required_mib = sum_memory_mib(machines);
    let pinned_mib = pinned.map_or(0, |layout| {
        sum_memory_mib(&filter_by_hypervisor(&layout.machines, hypervisor))
    });
    if required_mib <= capacity_mib.max(pinned_mib) {
        return Ok(());
    }
    let required = Size::from_mib(required_mib);
    let capacity = Size::from_mib(capacity_mib);
    let message = format!("the machines need {required} of memory, and {hypervisor} has {capacity}");
    let error = Error::bad_input(message).fix("reduce `count` or `memory`");

    // The error is located at the setting that contributes most.
    let largest_pool = group_by_pool(machines).max_by_key(|pool| sum_memory_mib(pool));
    let Some(machine) = largest_pool.and_then(|pool| pool.iter().max_by_key(|machine| machine.memory_mib)) else {
        return Err(error);
    };
    let Some(pool) = file.find_pool(&machine.pool) else {
        return Err(error);
    };
    let overrides = pool.find_override(machine.index);
    if overrides.is_some_and(|overrides| overrides.resources.memory.is_some()) {
        return Err(locate_at_machine(error, machine, "memory"));
    }
    let key = if pool.resources.memory.is_some() {
        "memory"
    } else {
        "count"
    };
    Err(error.at(["pools", &machine.pool, key]))
}

fn validate_cpus(file: &ClusterFile, machines: &[&Machine], max_cpus: u32, pinned: Option<&Layout>) -> Vec<Error> {
    let pinned_machines = index_machines(pinned);
    let mut errors = Vec::new();
    for machine in machines {
        let pinned_cpus = pinned_machines.get(machine.name.as_str()).map(|pinned| pinned.cpus);
        if machine.cpus <= max_cpus || pinned_cpus == Some(machine.cpus) {
            continue;
        }
        let message = format!(
            "{} CPUs are over the limit of {max_cpus} per machine on {}",
            machine.cpus, machine.hypervisor
        );
        let error = Error::bad_input(message).fix(format!("use at most {max_cpus}"));
        let overrides = file.find_override(&machine.pool, machine.index);
        let is_overridden = overrides.is_some_and(|overrides| overrides.resources.cpus.is_some());
        errors.push(locate_at_machine_or_pool(error, machine, "cpus", is_overridden));
    }
    // The machines of a pool have the same error.
    errors.dedup();
    errors
}
