//! The inputs that a backend's test supplies to the kit.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use crate::id::Owner;
use crate::provider::{Config, MachineRef};
use crate::{Error, Result, async_trait};

/// The hypervisor under test. A rule that needs an optional input is skipped without it.
pub struct Fixture {
    pub(super) settings: Value,
    pub(super) scratch_directory: PathBuf,
    pub(super) hooks: Box<dyn Hooks>,
    pub(super) unreachable_settings: Option<Value>,
    pub(super) refused_settings: Option<Value>,
    pub(super) rule_prefix: String,
    pub(super) timeout: Duration,
}

impl Fixture {
    /// Creates a fixture. `settings` is an entry of `hypervisors:`, and `scratch_directory` is the absolute path of an
    /// empty directory.
    pub fn new(settings: Value, scratch_directory: impl Into<PathBuf>) -> Self {
        Self {
            settings,
            scratch_directory: scratch_directory.into(),
            hooks: Box::new(NoHooks),
            unreachable_settings: None,
            refused_settings: None,
            rule_prefix: String::new(),
            timeout: Duration::from_secs(120),
        }
    }

    /// Sets the hooks that access the hypervisor directly.
    pub fn hooks(self, hooks: impl Hooks + 'static) -> Self {
        Self {
            hooks: Box::new(hooks),
            ..self
        }
    }

    /// Sets valid settings with an endpoint at which no hypervisor responds.
    pub fn unreachable(self, settings: Value) -> Self {
        Self {
            unreachable_settings: Some(settings),
            ..self
        }
    }

    /// Sets valid settings with credentials that the hypervisor rejects. The kit uses them once.
    pub fn refused(self, settings: Value) -> Self {
        Self {
            refused_settings: Some(settings),
            ..self
        }
    }

    /// Runs only the rules whose names start with `prefix`, such as `power::`.
    pub fn only(self, prefix: &str) -> Self {
        Self {
            rule_prefix: prefix.to_owned(),
            ..self
        }
    }

    /// Sets the timeout of one rule. The default is two minutes.
    pub fn patience(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Returns the argument that the kit passes to [`Backend::configure`](crate::Backend::configure), for hooks that
    /// need its directories.
    pub fn config(&self) -> Config {
        Config {
            settings: self.settings.clone(),
            data_dir: self.scratch_directory.join("data"),
            cache_dir: self.scratch_directory.join("cache"),
        }
    }
}

impl fmt::Debug for Fixture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Settings may hold a password.
        f.debug_struct("Fixture")
            .field("scratch_directory", &self.scratch_directory)
            .finish_non_exhaustive()
    }
}

/// A foreign resource, which the backend must not modify or delete.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decoy {
    /// A machine without an owner tag, with the name and location that this machine would have. The cluster's network
    /// exists.
    Machine(MachineRef),
    /// A copy of this powered-off machine, with the same owner tag and a different name and UUID.
    Copy(MachineRef),
    /// A disk that is attached to this machine, which is off.
    Disk(MachineRef),
    /// Any resource in this cluster's pool or folder.
    Tenant(Owner),
}

/// Accesses the hypervisor directly, for operations that [`Provider`](crate::Provider) does not offer.
///
/// Every method defaults to [`Unsupported`](crate::ErrorKind::Unsupported), which skips the calling rule.
#[async_trait]
pub trait Hooks: Send + Sync {
    /// Creates a foreign resource.
    async fn plant(&self, _decoy: &Decoy) -> Result<()> {
        Err(build_missing_hook_error())
    }

    /// Deletes a foreign resource that `plant` created. It must fail if the resource was deleted or modified.
    async fn uproot(&self, _decoy: &Decoy) -> Result<()> {
        Err(build_missing_hook_error())
    }

    /// Puts a complete, powered-off machine in the state that an interrupted `ensure_machine` leaves.
    async fn half_make_machine(&self, _machine: &MachineRef) -> Result<()> {
        Err(build_missing_hook_error())
    }

    /// Stops a cluster's network, or puts it in the state that an interrupted `ensure_network` leaves. The cluster has
    /// no machines.
    async fn half_make_network(&self, _owner: &Owner) -> Result<()> {
        Err(build_missing_hook_error())
    }

    /// Lists a cluster's remaining disks, files and processes by name. Called after every `delete_cluster`.
    async fn leftovers(&self, _owner: &Owner) -> Result<Vec<String>> {
        Err(build_missing_hook_error())
    }
}

fn build_missing_hook_error() -> Error {
    Error::unsupported("the fixture has no such hook")
}

struct NoHooks;

impl Hooks for NoHooks {}
