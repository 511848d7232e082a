//! The public handle of the cache.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kprov_core::id::ImageId;
use kprov_core::provider::{DiskFormat, Finding, ImageSpec};
use kprov_core::{Context, Error, ErrorKind, Result, disk};
use kprov_model::cache::{ArtifactCache, BuildFn};
use kprov_model::layout::{Mirrors, Os};
use kprov_model::recipe::Artifact;

use crate::blocking::run_blocking;
use crate::builders::{base, oci};
use crate::bundle::{self, BundledImage, PartialBundle};
use crate::cache::{EntryKind, Key, StagingEntry, Store};
use crate::diagnose;
use crate::listing::{self, CacheEntry};
use crate::sources::context::SourceContext;
use crate::sources::{conda, download};

/// A handle of a cache directory.
///
/// No other process can remove a file that the handle has returned until the handle and all its clones are dropped.
#[derive(Clone, Debug)]
pub struct Cache {
    context: SourceContext,
    uses_bundle: Arc<AtomicBool>,
}

impl Cache {
    /// Creates a handle of `directory`, which need not exist. Downloads go through `mirrors`.
    pub fn new(directory: PathBuf, mirrors: Mirrors) -> Self {
        Self {
            context: SourceContext::new(Store::new(directory), mirrors),
            uses_bundle: Arc::default(),
        }
    }

    /// Makes this handle and its clones accept the [previous](Artifact::Superseding) downloads that a bundle has added.
    pub fn accept_bundled_downloads(&self) {
        self.uses_bundle.store(true, Ordering::Relaxed);
    }

    /// Returns the baked image `id`, unless it is absent or damaged.
    pub fn find_baked_image(&self, id: ImageId) -> Result<Option<ImageSpec>> {
        let file = self.context.store.find_content(Key::baked(id))?;
        Ok(file.map(|file| ImageSpec {
            id,
            file,
            format: DiskFormat::Qcow2,
        }))
    }

    /// Describes the damage to the cached base or baked image `id`, if there is any.
    pub async fn find_image_damage(&self, id: ImageId) -> Result<Option<String>> {
        let store = self.context.store.clone();
        run_blocking(move || {
            let baked_damage = store.find_damage(Key::baked(id))?;
            let base_damage = store.find_damage(Key::base(id))?;
            Ok(baked_damage.or(base_damage))
        })
        .await
    }

    /// Waits for the exclusive lock to bake the image `id`. The previous holder may have published the image, so call
    /// [`Cache::find_baked_image`] again afterwards.
    pub async fn lock_image(&self, id: ImageId) -> Result<BuildLock> {
        let staging = StagingEntry::acquire(&self.context.store, Key::baked(id)).await?;
        Ok(BuildLock { id, staging })
    }

    /// Returns the id of a base image without fetching, building or reading the image. `deb_packages` apply only to
    /// [`Os::Builtin`].
    pub fn get_base_id(&self, os: &Os, deb_packages: &[String]) -> Result<ImageId> {
        base::resolve_id(&self.context, os, deb_packages)
    }

    /// As [`Cache::get_base_id`], but no refresh changes the result.
    pub fn get_first_base_id(&self, os: &Os, deb_packages: &[String]) -> Result<ImageId> {
        base::compute_id(&self.context.mirrors, os, deb_packages)
    }

    /// Returns the id of the current generation of the baked image `first_id`.
    pub fn resolve_baked_id(&self, first_id: ImageId) -> ImageId {
        self.context.store.generations.resolve_id(first_id)
    }

    /// Makes this handle and its clones use new ids for all that depends on an OS's repositories, and so build it again.
    pub fn begin_refresh(&self) {
        self.context.store.generations.begin_refresh();
    }

    /// Returns whether [`Cache::begin_refresh`] has been called.
    pub fn is_refreshing(&self) -> bool {
        self.context.store.generations.is_refreshing()
    }

    /// Makes the ids since [`Cache::begin_refresh`] current. Without this call, other handles keep the old entries.
    pub fn commit_refresh(&self) -> Result<()> {
        let generations = &self.context.store.generations;
        generations.save(&generations.list_resolved())
    }

    /// Returns the virtual size of a local or already downloaded base image. A backend enlarges a smaller disk to it.
    pub fn get_base_size_gib(&self, os: &Os) -> Option<u64> {
        base::read_size_gib(&self.context, os)
    }

    /// Returns a base image, which is built, downloaded or copied unless it is cached.
    pub async fn fetch_base(&self, os: &Os, deb_packages: &[String]) -> Result<ImageSpec> {
        base::fetch_image(&self.context, os, deb_packages).await
    }

    /// Lists every entry, ordered by kind.
    pub fn list_entries(&self) -> Result<Vec<CacheEntry>> {
        listing::list_entries(&self.context.store)
    }

    /// Removes `entry`. Returns `false` if another process is using it, and `true` if it is removed or was absent.
    pub fn remove_entry(&self, entry: &CacheEntry) -> Result<bool> {
        listing::remove_entry(&self.context.store, entry)
    }

    /// Checks the host's prerequisites for building `os` and `artifacts`, where they are not cached. It sends no
    /// request, and adds or removes no entry.
    pub async fn diagnose(&self, os: &Os, deb_packages: &[String], artifacts: &[&Artifact]) -> Vec<Finding> {
        diagnose::check_host(&self.context, os, deb_packages, artifacts).await
    }

    /// Writes every entry that this handle has returned, the baked `images`, and a manifest that lists `images`.
    pub async fn write_bundle(&self, bundle: PartialBundle, images: &[BundledImage]) -> Result<()> {
        bundle::write_bundle(&self.context.store, bundle, images).await
    }

    /// Adds the entries of the bundle at `path` that are absent from the cache or damaged in it. Returns all baked
    /// images of the bundle, including those that were already cached.
    pub async fn read_bundle(&self, path: &Path) -> Result<Vec<BundledImage>> {
        bundle::read_bundle(&self.context.store, path).await
    }
}

#[async_trait::async_trait]
impl ArtifactCache for Cache {
    async fn fetch_text(&self, url: &str) -> Result<String> {
        download::fetch_text(&self.context, url).await
    }

    async fn fetch_cached_text(&self, url: &str) -> Result<String> {
        download::fetch_cached_text(&self.context, url).await
    }

    async fn fetch_artifact(&self, artifact: &Artifact) -> Result<PathBuf> {
        match artifact {
            Artifact::Download { url, checksum } => download::fetch_file(&self.context, url, checksum).await,
            Artifact::Superseding { current, previous } => {
                if self.uses_bundle.load(Ordering::Relaxed)
                    && download::find_cached_file(&self.context, current)?.is_none()
                    && let Some(path) = download::find_cached_file(&self.context, previous)?
                {
                    return Ok(path);
                }
                self.fetch_artifact(current).await
            }
            Artifact::Conda(file) => conda::fetch_file(&self.context, file).await,
            Artifact::Images(images) => oci::fetch_archive(&self.context, images).await,
        }
    }

    async fn get_or_build_file(&self, title: &str, inputs: &str, build: BuildFn<'_>) -> Result<PathBuf> {
        let key = Key::from_inputs(EntryKind::Extract, &("made", inputs));
        crate::cache::get_or_build(&self.context.store, key, title, build).await
    }

    fn rewrite_url(&self, url: &str) -> String {
        self.context.mirrors.rewrite_url(url)
    }
}

/// The exclusive lock to bake one image. It is released on drop, or when its process exits.
#[derive(Debug)]
pub struct BuildLock {
    id: ImageId,
    staging: StagingEntry,
}

impl BuildLock {
    /// Returns the path to write the image to. Its directory exists, and is removed when the lock is dropped.
    pub fn get_staging_path(&self) -> PathBuf {
        self.staging.get_content_path()
    }

    /// Publishes the qcow2 file at [`BuildLock::get_staging_path`] as the baked image.
    pub fn publish(self, title: &str) -> Result<ImageSpec> {
        let image = disk::inspect_image(&self.get_staging_path())
            .context(format_args!("publishing the baked image {title}"))
            .map_err(|error| error.with_kind(ErrorKind::Failed))?;
        if image.format != DiskFormat::Qcow2 {
            return Err(Error::failed(format!("the baked image {title} is not a qcow2 file")));
        }
        Ok(ImageSpec {
            id: self.id,
            file: self.staging.publish(title)?,
            format: DiskFormat::Qcow2,
        })
    }
}
