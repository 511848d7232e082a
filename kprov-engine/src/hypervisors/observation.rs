//! What each hypervisor reported when a command began.

use std::collections::BTreeMap;
use std::sync::Arc;

use kprov_core::id::{ClusterId, Owner};
use kprov_core::provider::{Hypervisor, Inventory, MachineInfo, Observation};
use kprov_core::{Error, Provider, Result};

use super::retrying::RetryingProvider;

/// By hypervisor name.
pub type Observations = BTreeMap<String, HypervisorObservation>;

pub struct HypervisorObservation {
    pub provider: Arc<RetryingProvider>,
    /// An error if the hypervisor cannot be queried, which says nothing about its machines.
    pub description: Result<Hypervisor>,
    pub inventory: Inventory,
    /// The cause for each machine of `inventory` whose power state is unknown, by machine name.
    pub unknown_power: BTreeMap<String, Error>,
}

pub async fn observe_cluster(provider: &dyn Provider, cluster: ClusterId) -> Result<Observation> {
    if provider.capabilities().reports_unknown_power {
        return provider.observe_cluster(cluster).await;
    }
    Ok(Observation {
        inventory: provider.inventory(Some(cluster)).await?,
        ..Observation::default()
    })
}

pub fn list_machines(observations: &Observations) -> impl Iterator<Item = &MachineInfo> {
    observations
        .values()
        .flat_map(|observation| &observation.inventory.machines)
}

/// Returns the owner of each network and machine, with duplicates.
pub fn list_owners(observations: &Observations) -> impl Iterator<Item = &Owner> {
    let networks = observations
        .values()
        .flat_map(|observation| &observation.inventory.networks);
    networks
        .map(|network| &network.owner)
        .chain(list_machines(observations).map(|info| &info.machine.owner))
}
