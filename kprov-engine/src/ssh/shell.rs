//! The interface through which the engine runs scripts on guests.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use kprov_core::Result;
use kprov_core::id::ClusterId;
use kprov_model::context::GuestStatus;
use kprov_model::script::Script;

use super::target::SshTarget;

/// The result of [`Shell::inspect`].
#[derive(Clone, Debug, Default)]
pub struct Inspection {
    /// The guest's boot id and completion markers.
    pub status: GuestStatus,
    /// Whether a mutating script is running.
    pub is_busy: bool,
    /// Whether the guest runs without hardware virtualization.
    pub is_emulated: bool,
}

/// Runs scripts on guests. A connection failure is [`Unavailable`](kprov_core::ErrorKind::Unavailable).
#[async_trait]
pub trait Shell: Send + Sync {
    /// Returns whether the SSH server sends its banner within `timeout`.
    ///
    /// Unlike a login, a probe can use a short timeout. A connection that is opened before the guest's network is up
    /// hangs for many seconds afterwards.
    async fn probe_ssh_port(&self, target: &SshTarget, timeout: Duration) -> bool;

    /// Queries the guest's status.
    async fn inspect(&self, target: &SshTarget) -> Result<Inspection>;

    /// Runs `script` as root, and returns its output. The file `input` replaces [`Script::stdin`].
    async fn run_script(&self, target: &SshTarget, script: &Script, input: Option<&Path>) -> Result<String>;

    /// Closes the connections in `scope`. `directory` is the cluster's, as in [`SshTarget::directory`].
    async fn close_connections(&self, directory: &Path, cluster: ClusterId, scope: ConnectionScope<'_>) -> Result<()>;
}

/// A selection of a cluster's SSH connections.
#[derive(Clone, Copy, Debug)]
pub enum ConnectionScope<'a> {
    /// The connection that runs the named machine's scripts. Tunnels end at a jump host, so they survive a reboot.
    Shell(&'a str),
    /// That connection, and the tunnels to the named machine's ports.
    Machine(&'a str),
    /// Every connection and tunnel.
    All,
}
