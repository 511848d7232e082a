//! Assigns each machine to a hypervisor. An existing machine keeps its hypervisor.

use std::collections::HashMap;

use kprov_model::layout::{Machine, Role};

use super::context::{ResolveContext, index_machines};
use crate::file::ClusterFile;
use crate::spec::Spec;

/// The resources that the machines on one hypervisor use.
#[derive(Clone, Copy, Default)]
struct Load {
    memory_mib: u64,
    disk_gib: u64,
    control_plane_count: usize,
}

impl Load {
    fn add_machine(&mut self, machine: &Machine) {
        self.memory_mib += machine.memory_mib;
        self.disk_gib += machine.disk_gib + machine.extra_disks_gib.iter().sum::<u64>();
        self.control_plane_count += usize::from(machine.role == Role::ControlPlane);
    }
}

/// The cost of placing a machine on a hypervisor. The fields are in order of priority.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PlacementCost {
    exceeds_memory: bool,
    /// Spreads the control planes. It is 0 for other machines.
    control_plane_count: usize,
    exceeds_disk: bool,
}

struct Scheduler<'a> {
    context: &'a ResolveContext<'a>,
    loads: HashMap<String, Load>,
}

impl Scheduler<'_> {
    /// Assigns `machine` to the first of `candidates` that has the lowest cost.
    fn place_machine(&mut self, machine: &mut Machine, candidates: &[&String]) {
        if let Some(&hypervisor) = candidates.iter().min_by_key(|name| self.compute_cost(machine, name)) {
            machine.hypervisor.clone_from(hypervisor);
            self.loads.entry(hypervisor.clone()).or_default().add_machine(machine);
        }
    }

    fn compute_cost(&self, machine: &Machine, hypervisor: &str) -> PlacementCost {
        let mut load = self.loads.get(hypervisor).copied().unwrap_or_default();
        load.add_machine(machine);
        let description = self.context.hypervisors[hypervisor].description.as_ref();
        let memory_mib = description.and_then(|description| description.memory_mib);
        let disk_gib = description.and_then(|description| description.disk_gib);
        PlacementCost {
            exceeds_memory: memory_mib.is_some_and(|capacity| load.memory_mib > capacity),
            control_plane_count: match machine.role {
                Role::ControlPlane => load.control_plane_count,
                _ => 0,
            },
            exceeds_disk: disk_gib.is_some_and(|capacity| load.disk_gib > capacity),
        }
    }
}

pub fn place_machines(spec: &Spec, file: &ClusterFile, machines: &mut [Machine], context: &ResolveContext<'_>) {
    let pinned_machines = index_machines(context.pinned);
    let is_available = |name: &&String| context.hypervisors.contains_key(*name);
    let mut scheduler = Scheduler {
        context,
        loads: HashMap::new(),
    };

    // Machines with a fixed hypervisor use its capacity first.
    let mut unplaced_machines = Vec::new();
    for machine in machines {
        let overrides = file.find_override(&machine.pool, machine.index);
        let specified = overrides.and_then(|overrides| overrides.hypervisor.as_ref());
        let pinned = pinned_machines
            .get(machine.name.as_str())
            .map(|pinned| &pinned.hypervisor);
        match specified.or(pinned).filter(is_available) {
            Some(hypervisor) => scheduler.place_machine(machine, &[hypervisor]),
            None => unplaced_machines.push(machine),
        }
    }
    for machine in unplaced_machines {
        let preferred = file
            .find_pool(&machine.pool)
            .into_iter()
            .flat_map(|pool| &pool.hypervisors);
        let mut candidates: Vec<&String> = preferred.filter(is_available).collect();
        if candidates.is_empty() {
            candidates = spec.hypervisors.iter().map(|(name, _)| name).collect();
        }
        scheduler.place_machine(machine, &candidates);
    }
}
