//! `image load`.

use std::path::Path;
use std::time::Duration;

use futures::future::try_join_all;
use kprov_core::{Context, Result};
use kprov_model::context::RenderContext;
use kprov_model::layout::Machine;
use kprov_model::script::Script;
use kprov_model::step::{StepId, Verb};
use serde::Serialize;

use super::access::require_running;
use crate::cluster::Cluster;
use crate::engine::Engine;
use crate::events::run_with_progress;
use crate::image_archive::{Compression, verify_image_archive};
use crate::selection::{Access, Request};

const LOAD_TIMEOUT: Duration = Duration::from_mins(30);

/// What `image load` did.
#[derive(Debug, Serialize)]
pub struct ImageLoad {
    /// The nodes that have the image now.
    pub nodes: Vec<String>,
    /// The nodes that are not running.
    pub skipped: Vec<String>,
}

/// Imports a container image archive on every running node.
pub async fn load_image(engine: &Engine, request: &Request, archive: &Path) -> Result<ImageLoad> {
    let path = archive.to_owned();
    let verification = tokio::task::spawn_blocking(move || verify_image_archive(&path));
    let compression = verification.await.context("verifying the archive")??;
    let cluster = Cluster::open_existing(engine, request, Access::Read).await?;
    let context = cluster.context.as_ref();
    context.hypervisors().require_known_power()?;
    let (running, stopped): (Vec<&Machine>, Vec<&Machine>) = context
        .get_layout()
        .list_nodes()
        .partition(|node| context.hypervisors().is_running(&node.name));
    if running.is_empty() {
        require_running(context, context.get_layout().get_first_control_plane())?;
    }
    for Machine { name, .. } in &stopped {
        engine.report_warning(format!(
            "{name} is not running, and does not get the image; load it again after `kprov up`"
        ));
    }

    let mut text = cluster.distro.render_image_import_script();
    if compression == Compression::Gzip {
        text = format!("gzip -dc | (\n{text}\n)");
    }
    let script = Script::mutating(text).with_timeout(LOAD_TIMEOUT);
    let imports = running.iter().map(|node| {
        let import = context.run_script_with_input(node, &script, Some(archive));
        run_with_progress(StepId::new(Verb::Load, &node.name), &engine.observer, import)
    });
    let fix = "give an archive from `docker save` or `podman save`, of an image that has a tag";
    try_join_all(imports).await.map_err(|error| error.fix(fix))?;
    let list_names = |nodes: &[&Machine]| nodes.iter().map(|node| node.name.clone()).collect();
    Ok(ImageLoad {
        nodes: list_names(&running),
        skipped: list_names(&stopped),
    })
}
