//! The dependencies that every command takes.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use kprov_core::{BoxFuture, Result};
use kprov_images::Cache;
use kprov_kubernetes::{ClusterApi, ClusterClient};
use kprov_model::layout::Mirrors;

use crate::events::{Event, Observer};
use crate::registry::Registry;
use crate::ssh::{OpenSsh, Shell};

/// Gets a heading and a list of what would be lost, and returns an error unless the user accepts the loss.
pub type ConfirmFn = Arc<dyn Fn(String, Vec<String>) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// Returns the implementation through which the engine calls a cluster's API server.
pub type ApiAdapter = fn(Arc<ClusterClient>) -> Arc<dyn ClusterApi>;

/// The directories, extensions and callbacks that [`commands`](crate::commands) work with.
pub struct Engine {
    /// The directory of all state.
    pub home: PathBuf,
    /// The directory of images and downloads.
    pub cache_directory: PathBuf,
    /// The available backends and distros.
    pub registry: Registry,
    /// Receives progress and warnings.
    pub observer: Observer,
    /// Called before anything is deleted or overwritten.
    pub confirm: ConfirmFn,
    /// Runs scripts on guests.
    pub shell: Arc<dyn Shell>,
    /// Calls API servers.
    pub api_adapter: ApiAdapter,
}

impl Engine {
    /// Creates an engine that reaches guests through OpenSSH, and clusters through their API servers.
    pub fn new(
        home: PathBuf,
        cache_directory: PathBuf,
        registry: Registry,
        observer: Observer,
        confirm: ConfirmFn,
    ) -> Self {
        Self {
            home,
            cache_directory,
            registry,
            observer,
            confirm,
            shell: Arc::new(OpenSsh),
            api_adapter: |client| client,
        }
    }

    pub(crate) fn open_cache(&self, mirrors: &Mirrors) -> Cache {
        Cache::new(self.cache_directory.clone(), mirrors.clone())
    }

    pub(crate) fn report_warning(&self, warning: impl fmt::Display) {
        (self.observer)(Event::Warning(warning.to_string()));
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Engine({})", self.home.display())
    }
}
