//! Isolation between clusters, which only their ids distinguish.

use super::{machines, networks};
use crate::conformance::cluster::TestCluster;
use crate::conformance::context::{TestContext, generate_cluster_name};
use crate::conformance::outcome::{RuleOutcome, allow_error, require};
use crate::provider::{Inventory, Power};
use crate::{Context, ErrorKind};

/// A cluster's inventory contains only its resources. The global inventory includes them, so that lost state can be
/// rebuilt.
pub async fn inventory(context: &TestContext<'_>) -> RuleOutcome {
    let spec = context.build_machine_spec().await?;
    context.create_machine(&spec).await?;
    let owner = &spec.machine.owner;
    let mut global_inventory = context
        .provider
        .inventory(None)
        .await
        .context("inventory of all clusters")?;
    global_inventory.machines.retain(|info| info.machine.owner == *owner);
    global_inventory.networks.retain(|info| info.owner == *owner);
    let cluster_inventory = context.get_inventory(owner).await?;
    require!(
        global_inventory == cluster_inventory,
        "a cluster's inventory is {cluster_inventory:?}, but its part of the global inventory is {global_inventory:?}"
    );
    let other = context
        .get_inventory(&context.register_cluster(&generate_cluster_name()).await?.owner)
        .await?;
    require!(
        other == Inventory::default(),
        "the inventory of an empty cluster is {other:?}"
    );
    Ok(())
}

/// A backend may isolate two clusters with the same name, or reject the second with a conflict.
pub async fn same_name(context: &TestContext<'_>) -> RuleOutcome {
    let first = context.ensure_shared_cluster().await?;
    let image = context.ensure_shared_image().await?;
    context.start_machine(&first.build_machine_spec(1, image)).await?;
    let before = context.get_inventory(&first.owner).await?;

    let second = context.register_cluster(&first.owner.name).await?;
    machines::expect_absent(context, &second.machine(1)).await?;
    context.delete_cluster(&second).await?;
    expect_unchanged(context, &first, &before).await?;

    let network = context
        .provider
        .ensure_network(second.build_network_spec())
        .await
        .context("ensure_network");
    if let Some(network) = allow_error(ErrorKind::Conflict, network)? {
        require!(
            network.owner == second.owner,
            "ensure_network adopted another cluster's {network:?}"
        );
        let machine = context
            .provider
            .ensure_machine(second.build_machine_spec(1, image))
            .await
            .context("ensure_machine");
        match allow_error(ErrorKind::Conflict, machine)? {
            Some(_) => {
                context
                    .expect_power(&second.machine(1), Power::Off, "ensure_machine with a duplicate name")
                    .await?
            }
            None => context.delete_machine(&second.machine(1)).await?,
        }
    }
    context.delete_cluster(&second).await?;
    expect_unchanged(context, &first, &before).await
}

/// Deleting `dev` does not affect `dev-2`.
pub async fn similar_name(context: &TestContext<'_>) -> RuleOutcome {
    let name = generate_cluster_name();
    let image = context.ensure_shared_image().await?;
    let short = context.register_cluster(&name).await?;
    let long = context.register_cluster(&format!("{name}-2")).await?;
    for cluster in [&short, &long] {
        networks::ensure_network_ready(context, cluster.build_network_spec()).await?;
        context.create_machine(&cluster.build_machine_spec(1, image)).await?;
    }
    let before = context.get_inventory(&long.owner).await?;
    context.delete_cluster(&short).await?;
    expect_unchanged(context, &long, &before).await?;
    context.set_power(&long.machine(1), Power::On).await
}

async fn expect_unchanged(context: &TestContext<'_>, cluster: &TestCluster, before: &Inventory) -> RuleOutcome {
    let after = context.get_inventory(&cluster.owner).await?;
    // A hypervisor may learn an address at any time.
    let [expected, actual] = [before, &after].map(|inventory| {
        let mut inventory = inventory.clone();
        for machine in &mut inventory.machines {
            machine.address = None;
        }
        inventory
    });
    require!(
        expected == actual,
        "calls for another cluster changed the inventory from {expected:?} to {actual:?}"
    );
    Ok(())
}
