//! `up`, `plan`, `start` and `stop`.

use std::path::Path;

use futures::future::join_all;
use kprov_core::Result;
use kprov_model::context::RenderContext;
use kprov_model::step::{Stage, StepId, Verb};

use super::bundle::read_bundle;
use super::converge::{ConvergeOptions, Outcome, converge_cluster};
use super::render::validate_cluster;
use crate::cluster::Cluster;
use crate::engine::Engine;
use crate::events::run_with_progress;
use crate::executor::Mode;
use crate::machines::power::shut_down;
use crate::selection::{Access, Request, is_range_conflict, select_desired};

/// Converges the cluster to the request, through the stage `until`. `bundle` is unpacked into the cache first.
pub async fn run_up(engine: &Engine, request: &Request, until: Stage, bundle: Option<&Path>) -> Result<Outcome> {
    let mut options = ConvergeOptions::new(until);
    if let Some(path) = bundle {
        validate_cluster(engine, request)?;
        options.bundled_images = read_bundle(engine, path).await?;
    }
    let mut previous_subnets = None;
    loop {
        let cluster =
            Cluster::open_desired(engine, select_desired(engine, request, Access::Write)?, Access::Write).await?;
        if bundle.is_some() {
            cluster.context.image_cache().accept_bundled_downloads();
        }
        let subnets = Some(cluster.context.get_layout().network.subnets.clone());
        match converge_cluster(engine, &cluster, &options).await {
            // Another cluster has taken the range since it was chosen. The next attempt observes that, and chooses again.
            Err(error) if is_range_conflict(&error) && subnets != previous_subnets => previous_subnets = subnets,
            result => return result,
        }
    }
}

/// Returns what [`run_up`] would do, and changes nothing.
pub async fn run_plan(engine: &Engine, request: &Request, until: Stage) -> Result<Outcome> {
    let cluster = Cluster::open_desired(engine, select_desired(engine, request, Access::Read)?, Access::Read).await?;
    converge_cluster(
        engine,
        &cluster,
        &ConvergeOptions {
            mode: Mode::Plan,
            ..ConvergeOptions::new(until)
        },
    )
    .await
}

/// Converges the cluster to the spec that was last applied, without add-ons.
pub async fn run_start(engine: &Engine, request: &Request) -> Result<Outcome> {
    let cluster = Cluster::open_existing(engine, request, Access::Write).await?;
    cluster.context.state().read(|state| state.require_finished())?;
    converge_cluster(engine, &cluster, &ConvergeOptions::new(Stage::Cluster)).await
}

/// Shuts every machine down, and returns the names of those that were running.
pub async fn run_stop(engine: &Engine, request: &Request) -> Result<Vec<String>> {
    let cluster = Cluster::open_existing(engine, request, Access::Write).await?;
    let context = cluster.context.as_ref();
    let machines = context
        .get_layout()
        .machines
        .iter()
        .chain(context.list_pending_deletion());
    let running = machines.filter(|machine| context.hypervisors().get_power(&machine.name).may_be_running());
    let shutdowns = running.map(|machine| async {
        run_with_progress(
            StepId::new(Verb::Stop, &machine.name),
            &engine.observer,
            shut_down(context, machine),
        )
        .await?;
        Ok(machine.name.clone())
    });
    join_all(shutdowns).await.into_iter().collect()
}
