//! `doctor`.

use kprov_core::provider::{Finding, Severity};
use kprov_core::{Provider, Result};

use super::preflight::{diagnose_cluster, diagnose_hosts, diagnose_image_build, remove_duplicates};
use crate::cluster::Cluster;
use crate::engine::Engine;
use crate::node_image::{build_recipe, plan_images};
use crate::selection::{Access, Request, select_ignoring_unusable_state};

/// Returns what this host and its hypervisors have or lack for the requested cluster.
pub async fn run_doctor(engine: &Engine, request: &Request) -> Result<Vec<Finding>> {
    let selection = select_ignoring_unusable_state(engine, request)?;
    let layout = selection.resolve_layout(None, true)?;
    let providers = selection.providers.clone();
    let control_plane = layout.get_first_control_plane();
    let recipe = build_recipe(selection.spec.get_distro().as_ref(), &layout, control_plane);
    let error = match Cluster::open_desired(engine, selection, Access::Read).await {
        Ok(Cluster { context, .. }) => {
            let images = plan_images(&context, context.list_missing_machines().collect(), &[]).await?;
            return diagnose_cluster(&context, &images).await;
        }
        Err(error) => error,
    };

    // A hypervisor cannot be used, but the other findings still apply.
    let providers = providers
        .iter()
        .map(|(name, provider)| (name.as_str(), provider.as_ref() as &dyn Provider))
        .collect();
    let mut findings = diagnose_hosts(providers, layout.machines.iter().collect())
        .await
        .unwrap_or_default();
    if findings.iter().all(|finding| finding.severity != Severity::Problem) {
        let mut message = error.message.clone();
        if let Some(output) = &error.output {
            message = format!("{message}\n{output}");
        }
        findings.push(Finding {
            severity: Severity::Problem,
            message,
            fix: error.fix.clone(),
        });
    }
    if let Ok(recipe) = recipe {
        let cache = engine.open_cache(&layout.mirrors);
        findings.extend(diagnose_image_build(&cache, layout.get_os(control_plane), &recipe).await);
    }
    Ok(remove_duplicates(findings))
}
