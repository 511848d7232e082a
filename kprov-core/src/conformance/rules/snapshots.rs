//! Snapshots of single machines.

use crate::conformance::context::TestContext;
use crate::conformance::outcome::{RuleOutcome, expect_error, require, require_capability};
use crate::provider::{MachineRef, Power, Snapshot, SnapshotIntegrity};
use crate::{Context, ErrorKind};

pub async fn disk(context: &TestContext<'_>) -> RuleOutcome {
    check_lifecycle(context, false).await
}

pub async fn memory(context: &TestContext<'_>) -> RuleOutcome {
    check_lifecycle(context, true).await
}

/// Each call is made twice. The machine is deleted while it has a snapshot, which its successor does not inherit.
async fn check_lifecycle(context: &TestContext<'_>, with_memory: bool) -> RuleOutcome {
    require_capability(context.capabilities.snapshots, "snapshots")?;
    let provider = &context.provider;
    let spec = context.build_machine_spec().await?;
    let machine = &spec.machine;
    context.create_machine(&spec).await?;
    if with_memory {
        context.set_power(machine, Power::On).await?;
    }
    for name in ["first", "first", "second"] {
        provider
            .save_snapshot(build_snapshot(machine, name), with_memory)
            .await
            .context("save_snapshot")?;
    }
    expect_snapshots(context, machine, &["first", "second"], "save_snapshot").await?;
    for _ in 0..2 {
        provider
            .restore_snapshot(build_snapshot(machine, "first"))
            .await
            .context("restore_snapshot")?;
    }
    expect_snapshots(context, machine, &["first", "second"], "restore_snapshot").await?;
    for _ in 0..2 {
        provider
            .delete_snapshot(build_snapshot(machine, "second"))
            .await
            .context("delete_snapshot")?;
    }
    expect_snapshots(context, machine, &["first"], "delete_snapshot").await?;
    context.delete_machine(machine).await?;
    context.create_machine(&spec).await?;
    expect_snapshots(context, machine, &[], "the machine was deleted and recreated").await
}

pub async fn absent(context: &TestContext<'_>) -> RuleOutcome {
    require_capability(context.capabilities.snapshots, "snapshots")?;
    let spec = context.build_machine_spec().await?;
    context.start_machine(&spec).await?;
    let snapshot = build_snapshot(&spec.machine, "absent");
    let call = "restore_snapshot of an absent snapshot";
    expect_error(
        context.provider.restore_snapshot(snapshot.clone()).await,
        ErrorKind::NotFound,
        call,
    )?;
    context
        .provider
        .delete_snapshot(snapshot)
        .await
        .context("delete_snapshot of an absent snapshot")?;
    context.expect_power(&spec.machine, Power::On, call).await
}

pub async fn verified(context: &TestContext<'_>) -> RuleOutcome {
    require_capability(context.capabilities.verifies_snapshots, "verifies_snapshots")?;
    let provider = &context.provider;
    let machine = start_with_snapshot(context).await?;
    let integrity = provider
        .verify_snapshot(build_snapshot(&machine, "first"))
        .await
        .context("verify_snapshot")?;
    require!(
        integrity == SnapshotIntegrity::Intact,
        "a new snapshot must be Intact, but is {integrity:?}"
    );
    let call = "verify_snapshot of an absent snapshot";
    expect_error(
        provider.verify_snapshot(build_snapshot(&machine, "absent")).await,
        ErrorKind::NotFound,
        call,
    )?;
    expect_snapshots(context, &machine, &["first"], "verify_snapshot").await?;
    context.expect_power(&machine, Power::On, "verify_snapshot").await
}

pub async fn disks_only(context: &TestContext<'_>) -> RuleOutcome {
    require_capability(context.capabilities.restores_disks_only, "restores_disks_only")?;
    let provider = &context.provider;
    let machine = start_with_snapshot(context).await?;
    let call = "restore_snapshot_disks of an absent snapshot";
    expect_error(
        provider
            .restore_snapshot_disks(build_snapshot(&machine, "absent"))
            .await,
        ErrorKind::NotFound,
        call,
    )?;
    context.expect_power(&machine, Power::On, call).await?;
    for _ in 0..2 {
        provider
            .restore_snapshot_disks(build_snapshot(&machine, "first"))
            .await
            .context("restore_snapshot_disks")?;
        context
            .expect_power(&machine, Power::Off, "restore_snapshot_disks")
            .await?;
    }
    expect_snapshots(context, &machine, &["first"], "restore_snapshot_disks").await?;
    context.set_power(&machine, Power::On).await
}

/// Returns a running machine that has the snapshot `first`, with memory.
async fn start_with_snapshot(context: &TestContext<'_>) -> RuleOutcome<MachineRef> {
    let spec = context.build_machine_spec().await?;
    context.start_machine(&spec).await?;
    context
        .provider
        .save_snapshot(build_snapshot(&spec.machine, "first"), true)
        .await
        .context("save_snapshot")?;
    Ok(spec.machine)
}

fn build_snapshot(machine: &MachineRef, name: &str) -> Snapshot {
    Snapshot {
        machine: machine.clone(),
        name: name.to_owned(),
    }
}

async fn expect_snapshots(context: &TestContext<'_>, machine: &MachineRef, names: &[&str], after: &str) -> RuleOutcome {
    let mut listed = context
        .find_machine(machine)
        .await?
        .map(|info| info.snapshots)
        .unwrap_or_default();
    listed.sort();
    require!(
        listed == names,
        "after {after}, the snapshots must be {names:?}, but are {listed:?}"
    );
    Ok(())
}
