//! Builds container images from programs in packages, as one archive in the OCI image layout.

mod archive;
mod tar_writer;
pub mod userland;

use std::path::{Path, PathBuf};

use futures::future::try_join_all;
use kprov_core::{Context, Result, progress};
use kprov_model::recipe::{Layer, WrappedImage};

use self::archive::{LayerSource, write_archive};
use crate::cache::{CacheLookup, EntryKind, Key, Store, find_or_stage};
use crate::sources::conda;
use crate::sources::context::SourceContext;
use crate::sources::debian::program::{DebianProgram, fetch_program};

pub fn compute_key(images: &[WrappedImage]) -> Key {
    Key::from_inputs(EntryKind::Containers, &(images, userland::compute_key().id))
}

/// Whether the archive of `images` needs a Debian package that is not cached.
pub fn needs_mmdebstrap(store: &Store, images: &[WrappedImage]) -> bool {
    let is_cached = |key: Key| store.has_intact_entry(store.resolve_key(key));
    let is_uncached_debian_layer = |layer: &Layer| match layer {
        Layer::Userland => !is_cached(userland::compute_key()),
        Layer::Debian {
            package, version, path, ..
        } => !is_cached(DebianProgram { package, version, path }.compute_key()),
        Layer::Conda { .. } => false,
    };
    !is_cached(compute_key(images))
        && images
            .iter()
            .flat_map(|image| &image.layers)
            .any(is_uncached_debian_layer)
}

pub async fn fetch_archive(context: &SourceContext, images: &[WrappedImage]) -> Result<PathBuf> {
    let staging = match find_or_stage(&context.store, context.store.resolve_key(compute_key(images))).await? {
        CacheLookup::Hit(content) => return Ok(content),
        CacheLookup::Miss(staging) => staging,
    };
    let mut layers: Vec<Layer> = Vec::new();
    for layer in images.iter().flat_map(|image| &image.layers) {
        if !layers.contains(layer) {
            layers.push(layer.clone());
        }
    }
    let sources = try_join_all(layers.iter().map(|layer| fetch_layer_source(context, layer))).await?;
    progress::note("writing container images");
    let names: Vec<&str> = images
        .iter()
        .filter_map(|image| image.name.rsplit('/').next())
        .collect();
    let images = images.to_vec();
    let layer_sources = layers.into_iter().zip(sources).collect();
    let write_images = move |destination: &Path| {
        write_archive(&images, layer_sources, destination).context("writing container images")
    };
    staging.finish(&names.join(", "), write_images).await
}

async fn fetch_layer_source(context: &SourceContext, layer: &Layer) -> Result<LayerSource> {
    match layer {
        Layer::Userland => Ok(LayerSource::Tar(userland::fetch_layer(context).await?)),
        Layer::Conda { file, destination } => Ok(LayerSource::Program {
            file: conda::fetch_file(context, file).await?,
            destination: destination.clone(),
        }),
        Layer::Debian {
            package,
            version,
            path,
            destination,
        } => Ok(LayerSource::Program {
            file: fetch_program(context, DebianProgram { package, version, path }).await?,
            destination: destination.clone(),
        }),
    }
}
