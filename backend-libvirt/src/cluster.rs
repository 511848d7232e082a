//! The network and storage pools that a cluster's machines share, and the cluster's inventory.

use std::collections::BTreeSet;

use kprov_core::Result;
use kprov_core::id::{ClusterId, Owner};
use kprov_core::provider::{Inventory, NetworkInfo, NetworkSpec};

use crate::connection::{Host, LibvirtResultExt};
use crate::domain::Machine;
use crate::pool::{self, Pool};
use crate::{firewall, machine, names, network};

pub fn ensure_network(host: &Host, spec: &NetworkSpec) -> Result<NetworkInfo> {
    let owner = &spec.owner;
    network::validate_spec(host, spec)?;
    let mut machines = Machine::list_all(host)?;
    machines.retain(|machine| machine.reference.owner.id == owner.id);
    // The network comes first, so that nothing is defined if another cluster takes its CIDR.
    network::ensure_network(host, spec, !machines.is_empty())?;
    Pool::ensure_for_disks(host, owner)?;
    Pool::ensure_for_consoles(host, owner)?;
    for machine in &machines {
        firewall::attach_filters(host, machine)?;
        if has_wrong_autostart(host, machine)? {
            machine
                .domain
                .set_autostart(host.settings.autostart)
                .with_operation(format_args!("setting autostart on domain {}", machine.reference.name))?;
        }
    }
    get_network_info(host, owner.clone(), &[])
}

pub fn get_inventory(host: &Host, cluster: Option<ClusterId>) -> Result<Inventory> {
    let is_selected = |owner: &Owner| cluster.is_none_or(|id| id == owner.id);
    let mut machines = Machine::list_all(host)?;
    machines.retain(|machine| is_selected(&machine.reference.owner));
    machines.sort_by(|a, b| a.reference.cmp(&b.reference));
    let network_owners = network::list_owned_networks(host)?.into_iter().map(|(owner, _)| owner);
    let pool_owners = pool::list_owned_pools(host)?.into_iter().map(|(owner, _)| owner);
    let owners: BTreeSet<Owner> = network_owners.chain(pool_owners).filter(is_selected).collect();
    let mut inventory = Inventory::default();
    for owner in owners {
        inventory.networks.push(get_network_info(host, owner, &machines)?);
    }
    for machine in &machines {
        inventory.machines.push(machine.get_info(host)?);
    }
    Ok(inventory)
}

/// The network is ready when [`ensure_network`] has nothing to start or set.
fn get_network_info(host: &Host, owner: Owner, machines: &[Machine]) -> Result<NetworkInfo> {
    let nameservers = network::get_nameservers_if_ready(host, &owner)?;
    let mut ready = nameservers.is_some();
    let disks_pool = host
        .settings
        .external_pool
        .clone()
        .unwrap_or_else(|| names::format_cluster_name(&owner));
    for name in [disks_pool, names::format_consoles_pool_name(&owner)] {
        ready &= pool::find_pool(host, &name)?.map_or(Ok(false), |pool| pool::is_active(&pool))?;
    }
    for machine in machines.iter().filter(|machine| machine.reference.owner.id == owner.id) {
        ready &= !has_wrong_autostart(host, machine)?;
        ready &= !machine.complete || firewall::list_unfiltered_interfaces(host, machine)?.is_empty();
    }
    Ok(NetworkInfo {
        owner,
        ready,
        nameservers: nameservers.unwrap_or_default(),
    })
}

fn has_wrong_autostart(host: &Host, machine: &Machine) -> Result<bool> {
    let autostart = machine
        .domain
        .get_autostart()
        .ignore_not_found(format_args!("reading autostart of domain {}", machine.reference.name))?;
    Ok(machine.complete && autostart == Some(!host.settings.autostart))
}

pub fn delete_cluster(host: &Host, cluster: ClusterId) -> Result<()> {
    for machine in Machine::list_all(host)?
        .iter()
        .filter(|machine| machine.reference.owner.id == cluster)
    {
        machine::delete_machine(host, &machine.reference)?;
    }
    firewall::delete_filters(host, cluster)?;
    for (_, network) in network::list_owned_networks(host)?
        .iter()
        .filter(|(owner, _)| owner.id == cluster)
    {
        network::delete_network(host, cluster, network)?;
    }
    let pools: Vec<_> = pool::list_owned_pools(host)?
        .into_iter()
        .filter(|(owner, _)| owner.id == cluster)
        .collect();
    for (_, pool) in &pools {
        pool::refresh_pool(pool)?;
    }
    machine::delete_volumes(host, cluster, None)?;
    for (_, pool) in &pools {
        pool::delete_if_empty(pool)?;
    }
    Ok(())
}
