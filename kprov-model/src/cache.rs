//! The host's download cache, as distros and add-ons use it.

use std::path::PathBuf;

use async_trait::async_trait;
use kprov_core::{BoxFuture, Result};

use crate::recipe::Artifact;

/// Writes a file at the path that it is given.
pub type BuildFn<'a> = Box<dyn FnOnce(PathBuf) -> BoxFuture<'a, Result<()>> + Send + 'a>;

/// Downloads through the user's mirrors. A bundle contains the entries that were requested from it.
#[async_trait]
pub trait ArtifactCache: Send + Sync {
    /// Downloads a small document without caching it.
    async fn fetch_text(&self, url: &str) -> Result<String>;

    /// Returns a small immutable document, which is downloaded once.
    async fn fetch_cached_text(&self, url: &str) -> Result<String>;

    /// Returns the path of `artifact`, which is fetched or built once.
    async fn fetch_artifact(&self, artifact: &Artifact) -> Result<PathBuf>;

    /// Returns the path of the file for `inputs`, which `build` writes once. `build` may put temporary files in the
    /// same directory, and must delete them.
    async fn get_or_build_file(&self, title: &str, inputs: &str, build: BuildFn<'_>) -> Result<PathBuf>;

    /// Applies the mirrors to a URL that another program fetches.
    fn rewrite_url(&self, url: &str) -> String;
}
