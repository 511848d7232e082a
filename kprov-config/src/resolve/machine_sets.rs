//! The pools that the cluster's Machine API creates.

use kprov_core::Error;
use kprov_model::distro::DistroProfile;
use kprov_model::layout::MachineSetPool;

use crate::file::ClusterFile;

/// In a cluster that kprov manages, kprov creates the machines of every pool without `autoscale`.
pub fn list_autoscaled_pools(file: &ClusterFile) -> Vec<MachineSetPool> {
    file.list_pools()
        .filter(|(_, pool)| pool.autoscale.is_some())
        .map(|(name, pool)| pool.to_machine_set_pool(name))
        .collect()
}

pub fn validate_pools(file: &ClusterFile, profile: &DistroProfile) -> Vec<Error> {
    let mut errors = Vec::new();
    for (name, pool) in file.list_pools() {
        if pool.instance_type.is_some() {
            let error = Error::bad_input("instance types exist only on a public cloud")
                .fix("set `cpus` and `memory`, or use `kprov addons apply --kubeconfig`");
            errors.push(error.at(["pools", name, "instance_type"]));
        } else if pool.autoscale.is_some() && !profile.has_machine_api() {
            let error = Error::bad_input(format!("{} has no Machine API to scale a pool", profile.name))
                .fix("replace `autoscale` with `count`");
            errors.push(error.at(["pools", name, "autoscale"]));
        }
    }
    errors
}
