//! Queries the hypervisors of a selected cluster.

use std::collections::BTreeMap;

use futures::future::join_all;
use kprov_core::id::ClusterId;
use kprov_core::provider::{Hypervisor, Observation};
use kprov_core::{Error, Provider, Result};

use super::select::{Selection, locate_provider_error};
use crate::hypervisors::{HypervisorObservation, Observations, RetryingProvider, observe_cluster};

/// Queries every hypervisor without retries. One that does not respond has an error as its description.
pub async fn observe_once(selection: &Selection) -> Observations {
    observe_each(selection, RetryingProvider::without_retries).await
}

/// Queries every hypervisor, and fails unless all respond.
pub async fn observe_all(selection: &Selection) -> Result<Observations> {
    let observations = observe_each(selection, |provider| provider).await;
    let mut names_by_identity: BTreeMap<&str, &str> = BTreeMap::new();
    for (name, observed) in &observations {
        let identity = &observed.description.as_ref().map_err(Error::clone)?.identity;
        if let Some(other) = names_by_identity.insert(identity, name) {
            let error = Error::bad_input(format!("{name} is the same hypervisor as {other}")).fix("keep one entry");
            return Err(selection.spec.explain_errors(vec![error.at(["hypervisors", name])]));
        }
    }
    Ok(observations)
}

/// Lists the resources of the cluster `id`, or of every cluster, regardless of the state.
pub async fn search_hypervisors(selection: &Selection, id: Option<ClusterId>) -> Result<Observations> {
    let mut observations = Observations::new();
    for (name, provider) in &selection.providers {
        let inventory = provider.inventory(id).await;
        let observed = HypervisorObservation {
            provider: provider.clone(),
            description: Ok(Hypervisor::default()),
            inventory: inventory.map_err(|error| locate_provider_error(&selection.spec, name, error))?,
            unknown_power: BTreeMap::new(),
        };
        observations.insert(name.clone(), observed);
    }
    Ok(observations)
}

async fn observe_each(selection: &Selection, get_provider: fn(&RetryingProvider) -> &dyn Provider) -> Observations {
    let queries = selection.providers.iter().map(|(name, provider)| async move {
        let (description, observation) = match observe_hypervisor(selection, name, get_provider(provider)).await {
            Ok((description, observation)) => (Ok(description), observation),
            Err(error) if selection.providers.len() > 1 && error.key.is_empty() => {
                (Err(error.during(name)), Observation::default())
            }
            Err(error) => (
                Err(locate_provider_error(&selection.spec, name, error)),
                Observation::default(),
            ),
        };
        let Observation {
            inventory,
            unknown_power,
        } = observation;
        (
            name.clone(),
            HypervisorObservation {
                provider: provider.clone(),
                description,
                inventory,
                unknown_power,
            },
        )
    });
    join_all(queries).await.into_iter().collect()
}

/// Fails unless the hypervisor is the one that the cluster was created on.
async fn observe_hypervisor(
    selection: &Selection,
    name: &str,
    provider: &dyn Provider,
) -> Result<(Hypervisor, Observation)> {
    let description = provider.describe().await?;
    let Some(state) = &selection.stored else {
        return Ok((description, Observation::default()));
    };
    if let Some(pinned) = state
        .hypervisors
        .get(name)
        .filter(|pinned| **pinned != description.identity)
    {
        let message = format!(
            "{} is on the hypervisor {pinned}, but the settings select {}",
            selection.name, description.identity
        );
        let fix = format!(
            "revert the settings, or choose another --name; if that hypervisor is permanently gone, remove {}",
            selection.directory.get_path().display()
        );
        return Err(Error::bad_input(message).fix(fix));
    }
    Ok((description, observe_cluster(provider, state.id).await?))
}
