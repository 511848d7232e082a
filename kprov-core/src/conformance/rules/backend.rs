//! A backend's metadata and connection handling.

use std::sync::Arc;

use serde_json::Value;

use crate::conformance::context::{TestContext, generate_cluster_name};
use crate::conformance::outcome::{RuleError, RuleOutcome, expect_error, require};
use crate::plugin::is_backend_name;
use crate::provider::{Config, Demand, Power, Severity};
use crate::{Context, ErrorKind, Provider};

pub async fn about(context: &TestContext<'_>) -> RuleOutcome {
    let about = context.backend.about();
    require!(
        is_backend_name(&about.name),
        "the name `{}` must be lower-case letters, digits and hyphens",
        about.name
    );
    require!(!about.version.is_empty(), "the version is empty");
    require!(
        about.settings_schema.is_object(),
        "the settings' schema must be an object"
    );
    Ok(())
}

/// A cluster is pinned to the identity, so a second provider must report the same value.
pub async fn identity(context: &TestContext<'_>) -> RuleOutcome {
    let first = context.provider.describe().await.context("describe")?.identity;
    require!(!first.is_empty(), "the hypervisor's identity is empty");
    let second_provider = context
        .backend
        .configure(context.fixture.config())
        .context("configure")?;
    let result = second_provider.describe().await.context("describe");
    second_provider.close().await.context("close")?;
    let second = result?.identity;
    require!(
        first == second,
        "the hypervisor's identity was `{first}`, and then `{second}`"
    );
    Ok(())
}

/// `diagnose` reports no problem for a machine that the other rules create, and is read-only.
pub async fn diagnose(context: &TestContext<'_>) -> RuleOutcome {
    let spec = context.build_machine_spec().await?;
    context.create_machine(&spec).await?;
    let before = context.get_inventory(&spec.machine.owner).await?;
    let demand = Demand {
        machines: 1,
        control_planes: 1,
        memory_mib: spec.memory_mib,
        disk_gib: spec.disk_gib,
        uefi: false,
    };
    let findings = context.provider.diagnose(demand).await.context("diagnose")?;
    let problem = findings.iter().find(|finding| finding.severity == Severity::Problem);
    require!(
        problem.is_none(),
        "diagnose would stop `up`, although a machine can be created: {problem:?}"
    );
    let after = context.get_inventory(&spec.machine.owner).await?;
    require!(
        before == after,
        "diagnose changed the inventory from {before:?} to {after:?}"
    );
    Ok(())
}

/// A connection failure is `Unavailable`, and never means that a resource is absent.
pub async fn unreachable(context: &TestContext<'_>) -> RuleOutcome {
    let provider = configure_provider(context, context.fixture.unreachable_settings.as_ref(), "unreachable")?;
    let machine = context.register_cluster(&generate_cluster_name()).await?.machine(1);
    let kind = ErrorKind::Unavailable;
    expect_error(provider.describe().await, kind, "describe")?;
    expect_error(provider.inventory(Some(machine.owner.id)).await, kind, "inventory")?;
    expect_error(provider.images().await, kind, "images")?;
    expect_error(provider.set_power(machine.clone(), Power::Off).await, kind, "set_power")?;
    expect_error(
        provider.delete_image(context.register_image_id()).await,
        kind,
        "delete_image",
    )?;
    expect_error(provider.delete_machine(machine.clone()).await, kind, "delete_machine")?;
    expect_error(provider.delete_cluster(machine.owner).await, kind, "delete_cluster")
}

/// The engine would retry a retryable error until the account is locked.
pub async fn refused_login(context: &TestContext<'_>) -> RuleOutcome {
    let provider = configure_provider(context, context.fixture.refused_settings.as_ref(), "refused")?;
    let result = provider.describe().await;
    let is_permanent = result
        .as_ref()
        .is_err_and(|error| !error.is_retryable() && error.kind != ErrorKind::NotFound);
    require!(
        is_permanent,
        "a refused login must be an error other than Unavailable or NotFound, but returned {result:?}"
    );
    Ok(())
}

/// The hypervisor is the source of truth: a machine persists after the provider that created it is closed.
pub async fn outlives_provider(context: &TestContext<'_>) -> RuleOutcome {
    let spec = context.build_machine_spec().await?;
    let first_provider = context
        .backend
        .configure(context.fixture.config())
        .context("configure")?;
    let start_machine = async {
        first_provider
            .ensure_machine(spec.clone())
            .await
            .context("ensure_machine")?;
        first_provider
            .set_power(spec.machine.clone(), Power::On)
            .await
            .context("set_power")
    };
    start_machine.await.and(first_provider.close().await.context("close"))?;
    drop(first_provider);
    context
        .expect_power(&spec.machine, Power::On, "the provider that started it was closed")
        .await?;
    context.set_power(&spec.machine, Power::Off).await
}

fn configure_provider(
    context: &TestContext<'_>,
    settings: Option<&Value>,
    setting_name: &str,
) -> RuleOutcome<Arc<dyn Provider>> {
    let settings = settings
        .cloned()
        .ok_or_else(|| RuleError::Skipped(format!("no `{setting_name}` settings in the fixture")))?;
    let config = Config {
        settings,
        ..context.fixture.config()
    };
    Ok(context
        .backend
        .configure(config)
        .context("configure, which must open no connection")?)
}
