//! `bundle`, and `up --bundle`.

use std::path::Path;
use std::sync::Arc;

use kprov_core::{Error, Result};
use kprov_images::{BundledImage, PartialBundle};
use kprov_model::cache::ArtifactCache;
use kprov_model::context::RenderContext;
use kprov_model::layout::Mirrors;
use kprov_model::step::{StepId, Verb};

use super::images::{CachePolicy, ensure_images};
use crate::context::{ClusterContext, DryRunContext};
use crate::engine::Engine;
use crate::events::run_with_progress;
use crate::node_image::NodeImage;
use crate::selection::{Access, Request, select_desired};

/// Writes everything that the requested cluster needs from the network into the new file `destination`.
pub async fn write_bundle(engine: &Engine, request: &Request, destination: &Path) -> Result<()> {
    if destination.symlink_metadata().is_ok() {
        return Err(
            Error::bad_input(format!("{} exists", destination.display())).fix("remove it, or name another file")
        );
    }
    require_exact_version(engine, request).await?;
    let bundle = PartialBundle::create(destination)?;
    let (cluster, images) = ensure_images(engine, request, CachePolicy::Reuse).await?;
    let packing = pack_bundle(engine, &cluster.context, &images, bundle);
    run_with_progress(StepId::new(Verb::Write, "bundle"), &engine.observer, packing).await
}

/// Unpacks a bundle into the cache, and returns its node images.
pub async fn read_bundle(engine: &Engine, path: &Path) -> Result<Vec<BundledImage>> {
    let cache = engine.open_cache(&Mirrors::default());
    run_with_progress(
        StepId::new(Verb::Read, "bundle"),
        &engine.observer,
        cache.read_bundle(path),
    )
    .await
}

async fn require_exact_version(engine: &Engine, request: &Request) -> Result<()> {
    let selection = select_desired(engine, request, Access::Read)?;
    let layout = selection.resolve_layout(None, false)?;
    let version = &layout.software.version;
    let release = selection
        .spec
        .get_distro()
        .resolve_release(&layout.software, &engine.open_cache(&layout.mirrors))
        .await?;
    if release == *version {
        return Ok(());
    }
    let error = Error::bad_input(format!(
        "`kprov bundle` needs an exact version, and `{version}` is a release line"
    ));
    Err(selection
        .spec
        .explain_errors(vec![error.fix(format!("write `version: {release}`")).at(["version"])]))
}

async fn pack_bundle(
    engine: &Engine,
    context: &ClusterContext,
    images: &[NodeImage],
    bundle: PartialBundle,
) -> Result<()> {
    let layout = context.get_layout();
    // A bundle has the entries that its cache handle returned. A new handle has none of those that only baking used.
    let cache = engine.open_cache(&layout.mirrors);
    let mut manifest = Vec::new();
    for image in images {
        if cache.find_baked_image(image.id)?.is_some() {
            let title = image.format_title().unwrap_or_default();
            manifest.push(BundledImage {
                id: image.id,
                title,
                inputs: Some(image.inputs.clone()),
            });
            continue;
        }
        if let Some(os) = &image.os {
            cache.fetch_base(os, &image.recipe.list_deb_packages()).await?;
        }
        for artifact in image.recipe.list_artifacts() {
            cache.fetch_artifact(artifact).await?;
        }
    }
    context.distro().prefetch_artifacts(layout, &cache).await?;
    kprov_addons::prefetch_addons(
        Arc::new(DryRunContext::new(layout.clone(), cache.clone())),
        context.profile(),
    )
    .await?;
    cache.write_bundle(bundle, &manifest).await
}
