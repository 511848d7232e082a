//! Adds the pools that a cluster needs and the file omits: the service host and the bootstrap machine.

use std::collections::{BTreeMap, BTreeSet};

use kprov_model::layout::{Endpoint, Role, Service};

use crate::file::{ClusterFile, Pool};
use crate::spec::Spec;

/// Returns the spec's file, with a machine for each service that the distro, the add-ons or `endpoint` require.
pub fn add_implicit_pools(spec: &Spec, addon_services: &[Service], endpoint: Endpoint) -> ClusterFile {
    let mut file = spec.file.clone();
    let pools = file.pools.get_or_insert_default();
    if spec.profile.bootstrap.is_some() {
        ensure_pool(pools, "bootstrap", build_bootstrap_pool(&spec.file));
    }
    let missing_services = list_missing_services(spec, addon_services, endpoint);
    if !missing_services.is_empty() {
        let template = Pool {
            role: Some(Role::Machine),
            ..Pool::default()
        };
        let pool = ensure_pool(pools, "lb", template);
        pool.services.get_or_insert_default().extend(missing_services);
    }
    file
}

fn list_missing_services(spec: &Spec, addon_services: &[Service], endpoint: Endpoint) -> BTreeSet<Service> {
    let mut services: BTreeSet<Service> = spec.profile.required_services.iter().copied().collect();
    services.extend(addon_services);
    if endpoint == Endpoint::Haproxy {
        services.insert(Service::Balancer);
    }
    for (_, pool) in spec.file.list_pools().filter(|(_, pool)| pool.get_count() > 0) {
        for service in pool.services.iter().flatten() {
            services.remove(service);
        }
    }
    services
}

/// The bootstrap machine runs a temporary control plane, so it has the size and the placement of one.
fn build_bootstrap_pool(file: &ClusterFile) -> Pool {
    let mut pool = Pool {
        role: Some(Role::Bootstrap),
        ..Pool::default()
    };
    if let Some((_, control_plane)) = file.list_control_plane_pools().next() {
        pool.resources = control_plane.resources;
        pool.hypervisors = control_plane.hypervisors.clone();
        pool.firmware = control_plane.firmware;
    }
    pool
}

/// Returns the first of the pools `<base_name>`, `<base_name>2`, ... that has one machine with the role of `template`,
/// or that is absent. An absent pool is created from `template`.
fn ensure_pool<'a>(pools: &'a mut BTreeMap<String, Pool>, base_name: &str, template: Pool) -> &'a mut Pool {
    let mut name = base_name.to_owned();
    let mut suffix = 1;
    while let Some(pool) = pools.get(&name)
        && (Some(pool.get_role(&name)) != template.role || pool.get_count() != 1)
    {
        suffix += 1;
        name = format!("{base_name}{suffix}");
    }
    pools.entry(name).or_insert(template)
}
