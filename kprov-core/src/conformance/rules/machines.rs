//! Machine creation.

use serde_json::json;

use crate::conformance::cluster::SPECIAL_CHARACTERS;
use crate::conformance::context::{TestContext, generate_cluster_name};
use crate::conformance::outcome::{RuleOutcome, expect_error, require, require_capability};
use crate::provider::{BootData, Capture, Config, MachineRef, MachineSize, MachineSpec, Power, Snapshot};
use crate::{Context, ErrorKind, fs};

/// A complete machine is left unchanged, even if the spec differs.
pub async fn repeated(context: &TestContext<'_>) -> RuleOutcome {
    let spec = context.build_machine_spec().await?;
    context.create_machine(&spec).await?;
    context.create_machine(&spec).await?;
    context.set_power(&spec.machine, Power::On).await?;
    let changed = MachineSpec {
        memory_mib: spec.memory_mib * 2,
        ..spec.clone()
    };
    let call = "ensure_machine of a running machine";
    let info = context.provider.ensure_machine(changed).await.context(call)?;
    require!(info.complete && info.power == Power::On, "{call} returned {info:?}");
    context.expect_power(&spec.machine, Power::On, call).await
}

pub async fn absent(context: &TestContext<'_>) -> RuleOutcome {
    expect_absent(context, &context.ensure_shared_cluster().await?.machine(1)).await?;
    expect_absent(
        context,
        &context.register_cluster(&generate_cluster_name()).await?.machine(1),
    )
    .await
}

/// Calls every method that takes a machine, and fails unless each treats `machine` as absent.
pub async fn expect_absent(context: &TestContext<'_>, machine: &MachineRef) -> RuleOutcome {
    let provider = &context.provider;
    let kind = ErrorKind::NotFound;
    let observed = context.find_machine(machine).await?;
    require!(
        observed.is_none(),
        "the inventory has {observed:?}, which this cluster never created"
    );
    for power in [Power::On, Power::Off] {
        expect_error(
            provider.set_power(machine.clone(), power).await,
            kind,
            "set_power of an absent machine",
        )?;
    }
    let capture = Capture {
        machine: machine.clone(),
        image: context.register_image_id(),
        export_to: None,
    };
    expect_error(
        provider.capture_image(capture).await,
        kind,
        "capture_image of an absent machine",
    )?;
    if context.capabilities.console {
        expect_error(
            provider.console(machine.clone(), 100).await,
            kind,
            "console of an absent machine",
        )?;
    }
    if context.capabilities.snapshots {
        let snapshot = Snapshot {
            machine: machine.clone(),
            name: "first".to_owned(),
        };
        expect_error(
            provider.save_snapshot(snapshot.clone(), false).await,
            kind,
            "save_snapshot of an absent machine",
        )?;
        expect_error(
            provider.restore_snapshot(snapshot.clone()).await,
            kind,
            "restore_snapshot of an absent machine",
        )?;
        provider
            .delete_snapshot(snapshot)
            .await
            .context("delete_snapshot of an absent machine")?;
    }
    Ok(provider
        .delete_machine(machine.clone())
        .await
        .context("delete_machine of an absent machine")?)
}

/// The error is not retryable, and does not block the next attempt.
pub async fn absent_image(context: &TestContext<'_>) -> RuleOutcome {
    let spec = context.build_machine_spec().await?;
    let result = context
        .provider
        .ensure_machine(MachineSpec {
            image: context.register_image_id(),
            ..spec.clone()
        })
        .await;
    let is_permanent = result.as_ref().is_err_and(|error| !error.is_retryable());
    require!(
        is_permanent,
        "ensure_machine from an absent image must return a non-retryable error, but returned {result:?}"
    );
    context.start_machine(&spec).await
}

/// Every other rule's machines have cloud-init data.
pub async fn ignition(context: &TestContext<'_>) -> RuleOutcome {
    require_capability(context.capabilities.ignition, "ignition")?;
    let user = json!({ "name": "core", "gecos": SPECIAL_CHARACTERS });
    let config = json!({ "ignition": { "version": "3.2.0" }, "passwd": { "users": [user] } }).to_string();
    context
        .start_machine(&MachineSpec {
            boot: BootData::Ignition { config },
            ..context.build_machine_spec().await?
        })
        .await
}

/// Extra disks are deleted with their machine, and do not conflict with the next machine of that name.
pub async fn extra_disks(context: &TestContext<'_>) -> RuleOutcome {
    let spec = MachineSpec {
        extra_disks_gib: vec![1, 2],
        ..context.build_machine_spec().await?
    };
    context.start_machine(&spec).await?;
    context.delete_machine(&spec.machine).await?;
    context.create_machine(&spec).await
}

pub async fn console(context: &TestContext<'_>) -> RuleOutcome {
    require_capability(context.capabilities.console, "console")?;
    let spec = context.build_machine_spec().await?;
    context.create_machine(&spec).await?;
    // The engine asks for the console of a machine that failed to start, and of one that has died.
    for power in [Power::Off, Power::On, Power::Off] {
        context.set_power(&spec.machine, power).await?;
        let text = context.provider.console(spec.machine.clone(), 8).await;
        let text = text.context(format_args!("console of a machine that is {power}"))?;
        require!(
            text.chars().count() <= 8,
            "console returned more than the 8 bytes requested: {text:?}"
        );
    }
    Ok(())
}

pub async fn concurrent(context: &TestContext<'_>) -> RuleOutcome {
    let cluster = context.ensure_shared_cluster().await?;
    let image = context.ensure_shared_image().await?;
    let [first, second, third] = [1, 2, 3].map(|index| MachineSpec {
        spread_group: Some("m".to_owned()),
        ..cluster.build_machine_spec(index, image)
    });
    let started = tokio::join!(
        context.start_machine(&first),
        context.start_machine(&second),
        context.start_machine(&third)
    );
    started.0.and(started.1).and(started.2)?;
    let changed = tokio::join!(
        context.delete_machine(&first.machine),
        context.set_power(&second.machine, Power::Off),
        context.delete_machine(&third.machine)
    );
    changed.0.and(changed.1).and(changed.2)?;
    context
        .expect_power(&second.machine, Power::Off, "the other machines were deleted")
        .await
}

/// Two 63-byte names that differ in the last byte, under directories whose paths exceed the socket path limit.
pub async fn longest_names(context: &TestContext<'_>) -> RuleOutcome {
    let long_path = context.fixture.scratch_directory.join("d".repeat(200));
    let config = Config {
        data_dir: long_path.join("data"),
        cache_dir: long_path.join("cache"),
        ..context.fixture.config()
    };
    let (provider, cluster, image) = context
        .create_extra_provider(config, &format!("{:x<59}", generate_cluster_name()))
        .await?;
    for index in [1, 2] {
        provider
            .ensure_machine(cluster.build_machine_spec(index, image))
            .await
            .context("ensure_machine")?;
    }
    provider
        .set_power(cluster.machine(1), Power::On)
        .await
        .context("set_power")?;
    let listed = provider
        .inventory(Some(cluster.owner.id))
        .await
        .context("inventory")?
        .machines;
    let is_listed = |index, power| {
        listed
            .iter()
            .any(|info| info.machine == cluster.machine(index) && info.power == power)
    };
    require!(
        is_listed(1, Power::On) && is_listed(2, Power::Off),
        "one of two machines is on, but the inventory has {listed:?}"
    );
    Ok(())
}

pub async fn cache_deleted(context: &TestContext<'_>) -> RuleOutcome {
    let spec = context.build_machine_spec().await?;
    context.create_machine(&spec).await?;
    fs::remove(&context.fixture.config().cache_dir)?;
    context.set_power(&spec.machine, Power::On).await
}

/// A smaller disk size is accepted, and has no effect.
pub async fn resize(context: &TestContext<'_>) -> RuleOutcome {
    require_capability(context.capabilities.resizes, "resizes")?;
    let spec = context.build_machine_spec().await?;
    context.create_machine(&spec).await?;
    for disk_gib in [64, 64, 1] {
        let size = MachineSize {
            cpus: 2,
            memory_mib: spec.memory_mib * 2,
            disk_gib,
        };
        context
            .provider
            .resize_machine(spec.machine.clone(), size)
            .await
            .context("resize_machine")?;
    }
    context.set_power(&spec.machine, Power::On).await
}
