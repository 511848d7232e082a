//! Cluster networks and routes.

use std::net::Ipv4Addr;

use crate::conformance::context::{TestContext, generate_cluster_name};
use crate::conformance::outcome::{RuleError, RuleOutcome, allow_error, require, require_capability};
use crate::provider::{NetworkSpec, PortRef, Power};
use crate::{Context, ErrorKind};

/// Creates a network, and checks the returned value against the inventory.
pub async fn ensure_network_ready(context: &TestContext<'_>, network: NetworkSpec) -> RuleOutcome {
    let owner = network.owner.clone();
    let created = context
        .provider
        .ensure_network(network)
        .await
        .context("ensure_network")?;
    require!(
        created.owner == owner && created.ready,
        "ensure_network must return a ready network, but returned {created:?}"
    );
    let listed = context.get_inventory(&owner).await?.networks;
    // On an existing network, a backend may have nothing to create.
    let is_consistent = listed == [created.clone()] || (listed.is_empty() && !context.capabilities.creates_networks);
    require!(
        is_consistent,
        "ensure_network returned {created:?}, but the inventory has {listed:?}"
    );
    Ok(())
}

/// The list of hosts shrinks and grows while a machine runs, as when a cluster is scaled.
pub async fn repeated(context: &TestContext<'_>) -> RuleOutcome {
    let spec = context.build_machine_spec().await?;
    let full_network = context.ensure_shared_cluster().await?.build_network_spec();
    context.start_machine(&spec).await?;
    let reduced_network = NetworkSpec {
        hosts: full_network.hosts.iter().take(1).cloned().collect(),
        ..full_network.clone()
    };
    ensure_network_ready(context, reduced_network).await?;
    ensure_network_ready(context, full_network).await?;
    context
        .expect_power(&spec.machine, Power::On, "a repeated ensure_network")
        .await
}

pub async fn range_taken(context: &TestContext<'_>) -> RuleOutcome {
    require_capability(context.capabilities.creates_networks, "creates_networks")?;
    let cidr = context.ensure_shared_cluster().await?.cidr;
    let used_cidrs = context.provider.describe().await.context("describe")?.taken_ranges;
    let listed = cidr.is_some_and(|cidr| used_cidrs.iter().any(|range| range.contains(&cidr)));
    require!(
        listed,
        "the cluster's CIDR {cidr:?} is not in `taken_ranges` {used_cidrs:?}"
    );
    Ok(())
}

pub async fn delete_absent(context: &TestContext<'_>) -> RuleOutcome {
    let cluster = context.register_cluster(&generate_cluster_name()).await?;
    context.delete_cluster(&cluster).await?;
    ensure_network_ready(context, cluster.build_network_spec()).await?;
    context.delete_cluster(&cluster).await?;
    context.delete_cluster(&cluster).await
}

/// A kubeconfig stores the route, so the route must be stable.
pub async fn route(context: &TestContext<'_>) -> RuleOutcome {
    let spec = context.build_machine_spec().await?;
    context.start_machine(&spec).await?;
    let address = context
        .ensure_shared_cluster()
        .await?
        .address(1)
        .unwrap_or(Ipv4Addr::LOCALHOST);
    let get_route = |port| {
        context.provider.route(PortRef {
            machine: spec.machine.clone(),
            address,
            port,
        })
    };
    let first = allow_error(ErrorKind::Unsupported, get_route(22).await.context("route"))?;
    let first =
        first.ok_or_else(|| RuleError::Skipped("route is Unsupported, so no cluster can come up".to_owned()))?;
    let other = get_route(6443).await.context("route")?;
    let repeated_route = get_route(22).await.context("route")?;
    require!(
        first == repeated_route,
        "the route to one port was {first:?}, and then {repeated_route:?}"
    );
    require!(first != other, "two ports have the same route {first:?}");
    Ok(())
}
