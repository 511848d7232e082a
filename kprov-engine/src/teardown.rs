//! Deletes a cluster's resources from its hypervisors.

use kprov_core::id::Owner;
use kprov_core::{Provider, Result};
use kprov_model::step::{StepId, Verb};

use crate::engine::Engine;
use crate::events::run_with_progress;
use crate::executor::run_to_completion;
use crate::hypervisors::{HypervisorObservation, Observations};
use crate::ssh::ConnectionScope;
use crate::state::ClusterDirectory;

/// Closes the cluster's connections, and deletes its observed machines and then its networks.
pub async fn delete_resources(
    engine: &Engine,
    directory: &ClusterDirectory,
    owner: &Owner,
    observations: &Observations,
) -> Result<()> {
    engine
        .shell
        .close_connections(directory.get_path(), owner.id, ConnectionScope::All)
        .await?;
    run_to_completion(
        observations
            .values()
            .map(|observed| delete_from_hypervisor(engine, owner, observed)),
    )
    .await
}

async fn delete_from_hypervisor(engine: &Engine, owner: &Owner, observed: &HypervisorObservation) -> Result<()> {
    let deletions = observed.inventory.machines.iter().map(|info| async {
        let id = StepId::new(Verb::Delete, &info.machine.name);
        let deletion = observed.provider.delete_machine(info.machine.clone());
        run_with_progress(id.clone(), &engine.observer, deletion)
            .await
            .map_err(|error| error.during(id))
    });
    run_to_completion(deletions).await?;
    observed.provider.delete_cluster(owner.clone()).await
}
