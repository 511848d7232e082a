//! Finds what would prevent creating a cluster's missing machines.

use std::collections::{BTreeMap, HashSet};

use futures::future::try_join_all;
use kprov_core::provider::{Demand, Finding, Firmware, Severity};
use kprov_core::{Error, Provider, Result};
use kprov_images::Cache;
use kprov_model::cache::ArtifactCache;
use kprov_model::context::RenderContext;
use kprov_model::layout::{Machine, Os, Role};
use kprov_model::recipe::Recipe;
use kprov_model::step::{StepId, Verb};
use kprov_model::storage::ClusterStorage;

use crate::context::ClusterContext;
use crate::engine::Engine;
use crate::events::run_with_progress;
use crate::node_image::{NodeImage, build_recipe, is_image_ready};
use crate::services;

/// Reads the user's secrets, and fails on any problem with the host or a hypervisor, before anything changes.
pub async fn run_preflight(engine: &Engine, context: &ClusterContext, images: &[NodeImage]) -> Result<()> {
    let layout = context.get_layout();
    for machine in context.list_missing_machines() {
        services::validate_packages(machine, layout.get_os(machine))?;
    }
    let passwords = layout
        .registries
        .values()
        .filter_map(|registry| registry.password.as_ref());
    for secret in passwords.chain(&layout.login.password) {
        context.resolve_secret(secret).await?;
    }
    if let Some(proxy) = &layout.proxy {
        // `validate` does not read a URL that comes from `env`, `file` or `command`.
        let url = context.resolve_secret(&proxy.url).await?;
        kprov_config::validate_proxy_url(&url).map_err(|error| error.at(["proxy", "url"]))?;
    }
    if context.state().read(|state| state.is_upgrading) {
        let step = StepId::new(Verb::Prepare, "upgrade");
        run_with_progress(step, &engine.observer, fetch_upgrade_artifacts(context)).await?;
    }
    if images.is_empty() {
        return Ok(());
    }

    let mut problems = Vec::new();
    for finding in diagnose_cluster(context, images).await? {
        let text = finding
            .fix
            .map_or(finding.message.clone(), |fix| format!("{}: {fix}", finding.message));
        match finding.severity {
            Severity::Ok => {}
            Severity::Warning => engine.report_warning(text),
            Severity::Problem => problems.push(text),
        }
    }
    if problems.is_empty() {
        return Ok(());
    }
    let error = Error::failed(format!(
        "the preflight checks for {} failed, and nothing has changed",
        layout.name
    ));
    Err(error.output(&problems.join("\n")))
}

/// An upgrade that has begun has to be finished, so a release that cannot be downloaded must fail before that.
async fn fetch_upgrade_artifacts(context: &ClusterContext) -> Result<()> {
    let layout = context.get_layout();
    let recipe = build_recipe(context.distro(), layout, layout.get_first_control_plane())?;
    let artifacts = recipe.list_artifacts().into_iter();
    try_join_all(artifacts.map(|artifact| context.image_cache().fetch_artifact(artifact))).await?;
    Ok(())
}

/// Returns the findings about creating the missing machines from `images`.
pub async fn diagnose_cluster(context: &ClusterContext, images: &[NodeImage]) -> Result<Vec<Finding>> {
    let cache = context.image_cache();
    let hypervisors = context.list_used_hypervisors().into_iter();
    let providers = hypervisors
        .map(|name| (name, context.hypervisors().get_provider(name)))
        .collect();
    let mut findings = diagnose_hosts(providers, context.list_missing_machines().collect()).await?;
    for image in images {
        let title = &image.recipe.title;
        if let Some(finding) = check_disk_size(context, image) {
            findings.push(finding);
        }
        if let Some(damage) = cache.find_image_damage(image.id).await? {
            let message = format!("the cached image {} of {title} is damaged: {damage}", image.id.short());
            findings.push(Finding::warning(
                message,
                "`kprov up` rebuilds the image, or takes it from a `--bundle`",
            ));
        }
        if is_image_ready(context, image).await? || cache.find_baked_image(image.id)?.is_some() {
            findings.push(Finding::ok(format!("the image of {title} is ready")));
        } else {
            findings.extend(diagnose_image_build(cache, image.os.as_ref().unwrap_or(&Os::Distro), &image.recipe).await);
        }
    }
    Ok(remove_duplicates(findings))
}

/// Returns the findings about this host, and about each hypervisor's capacity for its share of `machines`.
pub async fn diagnose_hosts(providers: BTreeMap<&str, &dyn Provider>, machines: Vec<&Machine>) -> Result<Vec<Finding>> {
    let mut queries = Vec::new();
    for (name, provider) in &providers {
        let demand = sum_demand(machines.iter().copied().filter(|machine| machine.hypervisor == *name));
        let prefix = if providers.len() > 1 {
            format!("{name}: ")
        } else {
            String::new()
        };
        queries.push(async move {
            let mut findings = provider.diagnose(demand).await?;
            for finding in &mut findings {
                finding.message.insert_str(0, &prefix);
            }
            Result::<Vec<Finding>>::Ok(findings)
        });
    }
    let mut findings = try_join_all(queries).await?.concat();
    findings.push(Finding::program("ssh", "openssh-client", "openssh-clients"));
    Ok(findings)
}

pub async fn diagnose_image_build(cache: &Cache, os: &Os, recipe: &Recipe) -> Vec<Finding> {
    cache
        .diagnose(os, &recipe.list_deb_packages(), &recipe.list_artifacts())
        .await
}

pub fn remove_duplicates(mut findings: Vec<Finding>) -> Vec<Finding> {
    let mut messages = HashSet::new();
    findings.retain(|finding| messages.insert(finding.message.clone()));
    findings
}

fn sum_demand<'a>(machines: impl Iterator<Item = &'a Machine>) -> Demand {
    let mut demand = Demand::default();
    for machine in machines {
        demand.machines += 1;
        demand.control_planes += u32::from(machine.role == Role::ControlPlane);
        demand.memory_mib += machine.memory_mib;
        demand.disk_gib += machine.disk_gib + machine.extra_disks_gib.iter().sum::<u64>();
        demand.uefi |= machine.firmware == Firmware::Uefi;
    }
    demand
}

fn check_disk_size(context: &ClusterContext, image: &NodeImage) -> Option<Finding> {
    let machines = context.list_missing_machines().filter(|machine| image.is_for(machine));
    let Machine {
        name, pool, disk_gib, ..
    } = machines.min_by_key(|machine| machine.disk_gib)?;
    let image_gib = context
        .image_cache()
        .get_base_size_gib(image.os.as_ref()?)
        .filter(|size| size > disk_gib)?;
    let message = format!("{name} gets a disk of {image_gib}GiB, the size of its OS image, not {disk_gib}GiB");
    Some(Finding::warning(
        message,
        format!("set pools.{pool}.disk to {image_gib}GiB or more"),
    ))
}
