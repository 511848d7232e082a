//! `image build`, `image list` and `image prune`.

use kprov_core::id::ImageId;
use kprov_core::{Error, ErrorKind, Provider, Result};
use kprov_images::CacheEntry;
use kprov_model::context::RenderContext;
use kprov_model::layout::Mirrors;
use serde::Serialize;

use super::converge::execute_steps;
use super::preflight::run_preflight;
use crate::cluster::Cluster;
use crate::context::ClusterContext;
use crate::data_loss::confirm_data_loss;
use crate::engine::Engine;
use crate::executor::Mode;
use crate::node_image::{NodeImage, format_bake_name, plan_images};
use crate::selection::{Access, Request, Selection, locate_provider_error, select_any, select_desired};
use crate::steps::{ImageBuilder, build_shared_steps};
use crate::teardown::delete_resources;

/// An entry of the cache, or an image on a hypervisor.
#[derive(Debug, Serialize)]
pub struct ImageEntry {
    /// The entry's id.
    pub id: String,
    /// `cache`, or the hypervisor's name.
    #[serde(rename = "place")]
    pub location: String,
    /// What kind of entry it is.
    pub kind: String,
    /// What it contains.
    pub title: String,
    /// Its size, if known.
    pub bytes: Option<u64>,
    /// The time since the entry was built or downloaded, if known. An image on a hypervisor has the age of the cache
    /// entry with the same id.
    pub age_seconds: Option<u64>,
    #[serde(skip)]
    handle: ImageHandle,
}

#[derive(Debug)]
enum ImageHandle {
    Cache(CacheEntry),
    Hypervisor(ImageId),
}

/// Whether images that exist are built again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CachePolicy {
    /// Builds only what is missing.
    Reuse,
    /// Builds with the OS's current packages. The old images stay current until the new ones are complete.
    Refresh,
}

/// Bakes the cluster's images ahead of `up`, and returns their ids.
pub async fn build_images(engine: &Engine, request: &Request, policy: CachePolicy) -> Result<Vec<ImageId>> {
    let (_, images) = ensure_images(engine, request, policy).await?;
    Ok(images.iter().map(|image| image.id).collect())
}

/// Provides every image of the cluster. A cluster that did not exist does not exist afterwards, and one that did keeps
/// its spec.
pub async fn ensure_images(
    engine: &Engine,
    request: &Request,
    policy: CachePolicy,
) -> Result<(Cluster, Vec<NodeImage>)> {
    let selection = select_desired(engine, request, Access::Write)?;
    if let Some(state) = &selection.stored
        && state.spec != selection.spec.to_stored()
        && !state.machines.is_empty()
    {
        let error = Error::bad_input(format!(
            "{} exists, and differs from the requested cluster",
            selection.name
        ));
        return Err(error.fix("run `kprov up`, which bakes what it needs, or add another --name"));
    }
    let cluster = Cluster::open_desired(engine, selection, Access::Write).await?;
    let context = cluster.context.as_ref();
    if policy == CachePolicy::Refresh {
        context.image_cache().begin_refresh();
    }
    let images = plan_images(context, context.list_desired_machines().collect(), &[]).await?;
    run_preflight(engine, context, &images).await?;
    context.state().save()?;
    let builder = ImageBuilder::new(context, &images);
    execute_steps(engine, context, build_shared_steps(context, &builder), Mode::Apply).await?;
    if policy == CachePolicy::Refresh {
        context.image_cache().commit_refresh()?;
        // New machines would otherwise keep using the image of an earlier bundle.
        context.state().update(|state| state.bundled_images.clear())?;
    }
    delete_if_temporary(engine, context).await?;
    Ok((cluster, images))
}

/// Deletes the cluster that an interrupted `image build` or `bundle` created for baking. Any other cluster stays.
pub async fn clean_up_image_build(engine: &Engine, request: &Request) -> Result<()> {
    let selection = select_desired(engine, request, Access::Write)?;
    let Some(state) = selection.stored.clone().filter(|state| !state.has_any_milestone()) else {
        return Ok(());
    };
    delete_if_temporary(
        engine,
        &Cluster::open_with_state(engine, selection, state).await?.context,
    )
    .await
}

/// Deletes a cluster that has nothing but a network and the machine that bakes.
async fn delete_if_temporary(engine: &Engine, context: &ClusterContext) -> Result<()> {
    let hypervisors = context.hypervisors();
    let directory = context.state().get_directory();
    let bake_name = format_bake_name(&context.get_layout().name);
    let is_temporary = !context.state().read(|state| state.has_any_milestone())
        && hypervisors.list_machines().keys().all(|name| *name == bake_name)
        && directory.describe_data_loss()?.is_empty();
    if is_temporary {
        delete_resources(
            engine,
            directory,
            hypervisors.get_owner(),
            hypervisors.get_initial_observations(),
        )
        .await?;
        directory.delete_all()?;
    }
    Ok(())
}

/// Lists the images of the request's hypervisors, and then the cache's entries.
pub async fn list_images(engine: &Engine, request: &Request) -> Result<Vec<ImageEntry>> {
    list_entries(engine, &select_any(engine, request)?).await
}

/// Deletes every entry that is not in use, and returns those. Clusters have their own copies or links.
pub async fn prune_images(engine: &Engine, request: &Request) -> Result<Vec<ImageEntry>> {
    let selection = select_any(engine, request)?;
    let entries = list_entries(engine, &selection).await?;
    let describe =
        |entry: &ImageEntry| format!("{:.12} in {}: {} {}", entry.id, entry.location, entry.kind, entry.title);
    let heading = "This deletes each of these that no machine uses:";
    confirm_data_loss(engine, None, heading, entries.iter().map(describe).collect()).await?;
    let cache = engine.open_cache(&Mirrors::default());
    let mut deleted = Vec::new();
    for entry in entries {
        let is_deleted = match &entry.handle {
            ImageHandle::Cache(cached) => cache.remove_entry(cached)?,
            ImageHandle::Hypervisor(id) => match selection.providers[&entry.location].delete_image(*id).await {
                Ok(()) => true,
                Err(error) if error.kind == ErrorKind::Conflict => false,
                Err(error) => return Err(error),
            },
        };
        if is_deleted {
            deleted.push(entry);
        }
    }
    Ok(deleted)
}

async fn list_entries(engine: &Engine, selection: &Selection) -> Result<Vec<ImageEntry>> {
    let cached = engine.open_cache(&Mirrors::default()).list_entries()?;
    let mut entries = Vec::new();
    for (name, provider) in &selection.providers {
        for image in provider
            .images()
            .await
            .map_err(|error| locate_provider_error(&selection.spec, name, error))?
        {
            let id = image.id.to_string();
            let cache_entry = cached.iter().find(|entry| entry.id == id);
            entries.push(ImageEntry {
                title: cache_entry.map(|entry| entry.title.clone()).unwrap_or_default(),
                id,
                location: name.clone(),
                kind: "image".to_owned(),
                bytes: image.bytes,
                age_seconds: cache_entry.and_then(|entry| entry.age_seconds),
                handle: ImageHandle::Hypervisor(image.id),
            });
        }
    }
    entries.extend(cached.into_iter().map(|entry| ImageEntry {
        id: entry.id.clone(),
        location: "cache".to_owned(),
        kind: entry.kind.to_string(),
        title: entry.title.clone(),
        bytes: Some(entry.bytes),
        age_seconds: entry.age_seconds,
        handle: ImageHandle::Cache(entry),
    }));
    Ok(entries)
}
