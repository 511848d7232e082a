//! The rules for `pools` that a schema cannot express.

use std::collections::BTreeSet;
use std::fmt::Display;

use kprov_core::{Error, Result};
use kprov_model::distro::DistroProfile;
use kprov_model::layout::Role;

use super::errors::has_error_at;
use crate::file::{ClusterFile, Pool, Resources};
use crate::limits::{MAX_ERRORS, MAX_MACHINES};
use crate::names::{CONTROL_PLANE_POOL, MAX_LABEL_LENGTH, format_machine_name, validate_name};
use crate::suggest::find_closest_match;

/// Skips each rule that depends on a key with an error in `previous_errors`.
pub fn validate_pools(
    cluster_name: &str,
    file: &ClusterFile,
    profile: Option<&DistroProfile>,
    previous_errors: &[Error],
) -> Vec<Error> {
    let is_valid = |pool_name: &str, key: &str| !has_error_at(previous_errors, &["pools", pool_name, key]);
    let mut results = vec![validate_machine_count(file), validate_unique_services(file)];
    if file.list_pools().all(|(name, _)| is_valid(name, "role"))
        && file.list_control_plane_pools().all(|(name, _)| is_valid(name, "count"))
    {
        results.push(validate_control_plane_count(file));
    }
    let mut errors: Vec<Error> = results.into_iter().filter_map(Result::err).collect();

    for (name, pool) in file.list_pools() {
        let mut results = vec![
            validate_machine_name_length(cluster_name, name, pool),
            validate_unique_taints(pool),
            validate_autoscale(name, pool),
        ];
        if is_valid(name, "count") {
            results.extend(pool.machines.keys().map(|index| validate_override_index(index, pool)));
        }
        if is_valid(name, "role") {
            results.push(validate_role(name, pool));
            if let Some(profile) = profile {
                let role = pool.get_role(name);
                results.extend(validate_pool_resources(pool, role, profile).into_iter().map(Err));
            }
        }
        for error in results.into_iter().filter_map(Result::err) {
            errors.push(error.at(["pools", name]));
        }
        if errors.len() > MAX_ERRORS {
            break;
        }
    }
    errors
}

fn validate_machine_count(file: &ClusterFile) -> Result<()> {
    let machine_count: u32 = file.list_pools().map(|(_, pool)| pool.get_count()).sum();
    if machine_count > MAX_MACHINES {
        let message = format!("{machine_count} machines are over the limit of {MAX_MACHINES}");
        return Err(Error::bad_input(message).at(["pools"]));
    }
    Ok(())
}

fn validate_unique_services(file: &ClusterFile) -> Result<()> {
    let mut assigned_services = BTreeSet::new();
    for (name, pool) in file.list_pools().filter(|(_, pool)| pool.get_count() > 0) {
        for service in pool.services.iter().flatten() {
            if pool.get_count() > 1 || !assigned_services.insert(service) {
                let error = Error::bad_input(format!("more than one machine would run the service {service}"))
                    .fix("assign each service to one pool, with `count: 1`");
                return Err(error.at(["pools", name, "services"]));
            }
        }
    }
    Ok(())
}

fn validate_control_plane_count(file: &ClusterFile) -> Result<()> {
    let count = file.count_control_planes();
    if !matches!(count, 1 | 3 | 5)
        && let Some((name, _)) = file.list_control_plane_pools().last()
    {
        let error = Error::bad_input(format!("a cluster has 1, 3 or 5 control planes, not {count}"))
            .fix("use 1, 3 or 5: etcd needs a quorum, so an even number adds no fault tolerance");
        return Err(error.at(["pools", name, "count"]));
    }
    Ok(())
}

fn validate_machine_name_length(cluster_name: &str, pool_name: &str, pool: &Pool) -> Result<()> {
    let name = format_machine_name(cluster_name, pool_name, pool.get_count());
    if name.len() > MAX_LABEL_LENGTH && validate_name(cluster_name).is_ok() {
        let message = format!("the machine name `{name}` is too long ({} characters)", name.len());
        let fix = format!("shorten the cluster name or the pool name: the maximum is {MAX_LABEL_LENGTH}");
        return Err(Error::bad_input(message).fix(fix));
    }
    Ok(())
}

fn validate_unique_taints(pool: &Pool) -> Result<()> {
    let taints = pool.list_taints();
    for (index, taint) in taints.iter().enumerate() {
        let mut previous_taints = taints[..index].iter();
        if previous_taints.any(|other| other.key == taint.key && other.effect == taint.effect) {
            let message = format!("duplicate taint with key `{}` and effect {}", taint.key, taint.effect);
            let error = Error::bad_input(message).fix("remove one of the taints");
            return Err(error.at(["taints", &index.to_string()]));
        }
    }
    Ok(())
}

fn validate_autoscale(name: &str, pool: &Pool) -> Result<()> {
    let Some(bounds) = pool.autoscale else { return Ok(()) };
    let error = if pool.get_role(name) != Role::Worker {
        Error::bad_input("only a worker pool can autoscale").fix("remove `autoscale`")
    } else if bounds.min > bounds.max {
        Error::bad_input(format!("`min` ({}) is greater than `max` ({})", bounds.min, bounds.max))
            .fix("swap the values")
    } else if pool.count.is_some() {
        Error::bad_input("`autoscale` and `count` are mutually exclusive").fix("remove one of the keys")
    } else {
        return Ok(());
    };
    Err(error.at(["autoscale"]))
}

fn validate_override_index(index: &str, pool: &Pool) -> Result<()> {
    let count = pool.get_count();
    if index.parse::<u32>().is_ok_and(|index| index > count) {
        let error = Error::bad_input(format!("there is no machine {index}: the pool's count is {count}"));
        return Err(error
            .fix("increase `count`, or remove the entry")
            .at(["machines", index]));
    }
    Ok(())
}

fn validate_role(name: &str, pool: &Pool) -> Result<()> {
    let role = pool.get_role(name);
    if name == CONTROL_PLANE_POOL && role != Role::ControlPlane {
        let error = Error::bad_input(format!("the pool `{name}` cannot have the role {role}"));
        return Err(error.fix("rename the pool").at(["role"]));
    }
    if pool.services.is_some() && role != Role::Machine {
        let error = Error::bad_input(format!("a {role} node cannot run services"));
        return Err(error.fix("set `role: machine`").at(["services"]));
    }
    if role == Role::Machine && !(pool.labels.is_empty() && pool.taints.is_empty()) {
        let key = if pool.labels.is_empty() { "taints" } else { "labels" };
        let error = Error::bad_input("a plain VM is not a Node, so it has no labels or taints");
        return Err(error.fix(format!("remove `{key}`, or set `role: worker`")).at([key]));
    }
    if pool.role.is_none() && name != CONTROL_PLANE_POOL && is_similar_to_control_plane(name) {
        let fix = format!("did you mean `{CONTROL_PLANE_POOL}`? To keep the name, set the pool's `role`");
        return Err(Error::bad_input(format!("without a `role`, `{name}` would be a worker pool")).fix(fix));
    }
    Ok(())
}

fn is_similar_to_control_plane(pool_name: &str) -> bool {
    find_closest_match(pool_name, &[CONTROL_PLANE_POOL]).is_some() || matches!(pool_name, "master" | "masters" | "cp")
}

fn validate_pool_resources(pool: &Pool, role: Role, profile: &DistroProfile) -> Vec<Error> {
    let mut errors = validate_resources(pool.resources, role, profile);
    for (index, overrides) in &pool.machines {
        for error in validate_resources(overrides.resources, role, profile) {
            errors.push(error.at(["machines", index]));
        }
    }
    errors
}

/// Returns an error for each resource that is below the distro's minimum for `role`.
fn validate_resources(resources: Resources, role: Role, profile: &DistroProfile) -> Vec<Error> {
    let minimum = match role {
        Role::ControlPlane => profile.min_control_plane,
        Role::Worker => profile.min_worker,
        Role::Machine | Role::Bootstrap => return Vec::new(),
    };
    let node = format!("a {role} node of {}", profile.name);
    let results = [
        validate_minimum("cpus", resources.cpus, minimum.cpus, &node),
        validate_minimum("memory", resources.memory, minimum.memory, &node),
        validate_minimum("disk", resources.disk, minimum.disk, &node),
    ];
    results.into_iter().filter_map(Result::err).collect()
}

fn validate_minimum<T: Display + PartialOrd>(key: &str, value: Option<T>, minimum: T, node: &str) -> Result<()> {
    if let Some(value) = value
        && value < minimum
    {
        let error = Error::bad_input(format!("{value} is below the minimum for {node}"));
        return Err(error.fix(format!("use at least {minimum}")).at([key]));
    }
    Ok(())
}
