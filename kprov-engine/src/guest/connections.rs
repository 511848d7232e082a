//! The SSH connections to a cluster's machines, and what the guests have reported over them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kprov_core::id::ClusterId;
use kprov_core::wait::build_timeout_error;
use kprov_core::{Error, Result};
use kprov_model::context::GuestStatus;
use kprov_model::script::Script;
use parking_lot::Mutex;

use crate::retry::retry;
use crate::ssh::{ConnectionScope, Inspection, Shell, SshTarget};

/// Caches each machine's SSH target and status, by machine name.
pub struct GuestConnections {
    shell: Arc<dyn Shell>,
    cluster: ClusterId,
    directory: PathBuf,
    targets: Mutex<HashMap<String, SshTarget>>,
    inspections: Mutex<HashMap<String, Inspection>>,
}

impl GuestConnections {
    pub fn new(shell: Arc<dyn Shell>, cluster: ClusterId, directory: PathBuf) -> Self {
        Self {
            shell,
            cluster,
            directory,
            targets: Mutex::default(),
            inspections: Mutex::default(),
        }
    }

    pub fn find_target(&self, name: &str) -> Option<SshTarget> {
        self.targets.lock().get(name).cloned()
    }

    pub fn record_target(&self, target: SshTarget) {
        self.targets.lock().insert(target.machine.name.clone(), target);
    }

    /// Makes the next connection look up the machine's route and keys again.
    pub fn invalidate_target(&self, name: &str) {
        self.targets.lock().remove(name);
    }

    pub fn find_status(&self, name: &str) -> Option<GuestStatus> {
        self.inspections
            .lock()
            .get(name)
            .map(|inspection| inspection.status.clone())
    }

    pub async fn probe_ssh_port(&self, target: &SshTarget, timeout: Duration) -> bool {
        self.shell.probe_ssh_port(target, timeout).await
    }

    /// No response within `timeout` is a retryable error.
    pub async fn inspect(&self, target: &SshTarget, timeout: Duration) -> Result<Inspection> {
        let name = &target.machine.name;
        let response = tokio::time::timeout(timeout, self.shell.inspect(target)).await;
        let inspection = response.map_err(|_| Error::unavailable(format!("{name} does not respond over SSH")))??;
        self.inspections.lock().insert(name.clone(), inspection.clone());
        Ok(inspection)
    }

    pub async fn run_script(
        &self,
        target: &SshTarget,
        script: &Script,
        input: Option<&Path>,
        timeout: Duration,
    ) -> Result<String> {
        let name = &target.machine.name;
        let response = tokio::time::timeout(timeout, retry(|| self.shell.run_script(target, script, input))).await;
        let output =
            response.map_err(|_| build_timeout_error(&format!("a script on {name}"), timeout, "still running"))??;
        if let Some((marker, value)) = &script.marker
            && let Some(inspection) = self.inspections.lock().get_mut(name)
        {
            inspection
                .status
                .markers
                .insert(marker.get_name().to_owned(), value.clone());
        }
        Ok(output)
    }

    pub async fn close(&self, scope: ConnectionScope<'_>) -> Result<()> {
        if let ConnectionScope::Shell(name) | ConnectionScope::Machine(name) = scope {
            self.invalidate_target(name);
        }
        self.shell.close_connections(&self.directory, self.cluster, scope).await
    }
}
