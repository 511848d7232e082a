//! Foreign resources, which the fixture's hooks create.

use super::machines;
use crate::conformance::Decoy;
use crate::conformance::context::TestContext;
use crate::conformance::outcome::{RuleOutcome, expect_error, require};
use crate::provider::MachineRef;
use crate::{Context, ErrorKind};

/// A foreign machine is absent to a call that reads or deletes, and a conflict to one that creates.
pub async fn machine(context: &TestContext<'_>) -> RuleOutcome {
    let spec = context.build_machine_spec().await?;
    let decoy = Decoy::Machine(spec.machine.clone());
    context.create_decoy(&decoy).await?;
    let result = context.provider.ensure_machine(spec.clone()).await;
    expect_error(
        result,
        ErrorKind::Conflict,
        "ensure_machine with the name of a foreign machine",
    )?;
    // As `down` does after a failed `up`.
    context.delete_machine(&spec.machine).await?;
    machines::expect_absent(context, &spec.machine).await?;
    context
        .provider
        .delete_cluster(spec.machine.owner)
        .await
        .context("delete_cluster")?;
    Ok(context.verify_and_delete_decoy(&decoy).await?)
}

pub async fn copy(context: &TestContext<'_>) -> RuleOutcome {
    check_decoy_outlives_cluster(context, Decoy::Copy).await
}

/// An attached foreign disk, such as a PersistentVolume, is kept.
pub async fn disk(context: &TestContext<'_>) -> RuleOutcome {
    check_decoy_outlives_cluster(context, Decoy::Disk).await
}

pub async fn tenant(context: &TestContext<'_>) -> RuleOutcome {
    check_decoy_outlives_cluster(context, |machine| Decoy::Tenant(machine.owner)).await
}

async fn check_decoy_outlives_cluster(context: &TestContext<'_>, build_decoy: fn(MachineRef) -> Decoy) -> RuleOutcome {
    let cluster = context.ensure_shared_cluster().await?;
    let spec = cluster.build_machine_spec(1, context.ensure_shared_image().await?);
    context.create_machine(&spec).await?;
    let decoy = build_decoy(spec.machine.clone());
    context.create_decoy(&decoy).await?;
    let listed = context.get_inventory(&cluster.owner).await?.machines;
    require!(
        listed.len() == 1,
        "the cluster has one machine, but its inventory has {listed:?}"
    );
    context.delete_machine(&spec.machine).await?;
    context
        .provider
        .delete_cluster(cluster.owner.clone())
        .await
        .context("delete_cluster")?;
    context.verify_and_delete_decoy(&decoy).await?;
    // The pool or folder that contained the foreign resource can now be deleted.
    context.delete_cluster(&cluster).await
}
