//! Expands pools into machines.

use kprov_core::Error;
use kprov_core::size::Size;
use kprov_model::distro::{DistroProfile, Sizing};
use kprov_model::layout::{Layout, Machine, Role};

use super::context::index_machines;
use super::errors::{locate_at_machine, validate_unique};
use crate::file::{ClusterFile, Pool};
use crate::names::{format_machine_name, validate_dns_label};
use crate::spec::Spec;

const PLAIN_MACHINE_SIZING: Sizing = Sizing::new(1, 1024, 20);

/// Returns the machines of `file` in the layout's order, with no hypervisor, and with only their specified addresses.
pub fn build_machines(spec: &Spec, file: &ClusterFile, pinned: Option<&Layout>) -> Vec<Machine> {
    let pinned_machines = index_machines(pinned);
    let mut pools: Vec<(&str, &Pool)> = file.list_pools().filter(|(_, pool)| pool.autoscale.is_none()).collect();
    pools.sort_by_key(|(name, pool)| pool.get_role(name) != Role::ControlPlane);

    let mut machines = Vec::new();
    for (pool_name, pool) in pools {
        let find_pinned = |index: u32| {
            let name = format_machine_name(&spec.name, pool_name, index);
            pinned_machines.get(name.as_str()).copied()
        };
        // A new machine copies an existing one of its pool, even if a later release of kprov has other defaults.
        let sibling = (1..=pool.get_count())
            .filter(|&index| pool.find_override(index).is_none())
            .find_map(find_pinned);
        for index in 1..=pool.get_count() {
            machines.push(build_machine(spec, pool_name, pool, index, find_pinned(index), sibling));
        }
    }
    machines
}

fn build_machine(
    spec: &Spec,
    pool_name: &str,
    pool: &Pool,
    index: u32,
    pinned: Option<&Machine>,
    sibling: Option<&Machine>,
) -> Machine {
    let name = format_machine_name(&spec.name, pool_name, index);
    let role = pool.get_role(pool_name);
    let overrides = pool.find_override(index).cloned().unwrap_or_default();
    let template = pinned.or(sibling);
    let defaults = match template {
        Some(template) => Sizing::new(template.cpus, template.memory_mib, template.disk_gib),
        None => get_default_sizing(role, &spec.profile),
    };
    let memory = overrides.resources.memory.or(pool.resources.memory);
    let disk = overrides.resources.disk.or(pool.resources.disk);
    let extra_disks_gib = match &pool.extra_disks {
        Some(sizes) => sizes.iter().copied().map(Size::gib).collect(),
        None => template.map_or_else(Vec::new, |template| template.extra_disks_gib.clone()),
    };
    let hostname = overrides
        .hostname
        .or_else(|| pinned.map(|pinned| pinned.hostname.clone()))
        .or_else(|| render_hostname(spec, pool_name, index))
        .unwrap_or_else(|| name.clone());
    let template_os = template.and_then(|template| template.os.as_ref());
    Machine {
        name,
        hostname,
        pool: pool_name.to_owned(),
        index,
        role,
        hypervisor: String::new(),
        address: overrides.address,
        pinned_mac: overrides.mac.or(pinned.and_then(|pinned| pinned.pinned_mac)),
        pod_subnet: None,
        cpus: overrides
            .resources
            .cpus
            .or(pool.resources.cpus)
            .unwrap_or(defaults.cpus),
        memory_mib: memory.unwrap_or(defaults.memory).mib(),
        disk_gib: disk.unwrap_or(defaults.disk).gib(),
        extra_disks_gib,
        firmware: pool
            .firmware
            .or(template.map(|template| template.firmware))
            .unwrap_or_default(),
        labels: pool.get_labels(),
        taints: pool.list_taints(),
        os: spec.os_candidates.select_machine_os(pool_name, index, template_os),
        services: pool.services.clone().unwrap_or_default(),
        networks: pool.networks.clone(),
    }
}

fn get_default_sizing(role: Role, profile: &DistroProfile) -> Sizing {
    match role {
        Role::ControlPlane => profile.control_plane,
        Role::Worker => profile.worker,
        Role::Machine => PLAIN_MACHINE_SIZING,
        Role::Bootstrap => profile.bootstrap.unwrap_or_default(),
    }
}

/// Renders `network.hostnames`, if it is specified.
fn render_hostname(spec: &Spec, pool_name: &str, index: u32) -> Option<String> {
    let template = spec.file.network.hostnames.as_ref()?;
    let hostname = template
        .replace("{name}", &spec.name)
        .replace("{pool}", pool_name)
        .replace("{n}", &index.to_string());
    Some(hostname)
}

/// Returns an error for each host name or MAC address that is invalid, reserved or not unique.
pub fn validate_identities(spec: &Spec, machines: &[Machine]) -> Vec<Error> {
    let reserved_hostnames = [format!("{}-bake", spec.name), "localhost".to_owned()];
    let renamed_machines = machines.iter().filter(|machine| machine.hostname != machine.name);
    let mut errors = Vec::new();
    for machine in renamed_machines.clone() {
        if reserved_hostnames.contains(&machine.hostname) {
            let error = Error::bad_input(format!("the host name `{}` is reserved", machine.hostname));
            errors.push(locate_at_machine(
                error.fix("set a different `hostname`"),
                machine,
                "hostname",
            ));
        }
    }
    if let Some(error) = machines
        .iter()
        .find_map(|machine| validate_dns_label(&machine.hostname).err())
    {
        errors.push(match spec.file.network.hostnames {
            Some(_) => error.at(["network", "hostnames"]),
            None => error.at(["name"]),
        });
    }

    let names = machines.iter().map(|machine| (&machine.name, machine));
    let hostnames = renamed_machines.map(|machine| (&machine.hostname, machine));
    errors.extend(validate_unique(names.chain(hostnames), "hostname"));
    let macs = machines
        .iter()
        .filter_map(|machine| Some((machine.pinned_mac?, machine)));
    errors.extend(validate_unique(macs, "mac"));
    errors
}
