//! What cannot be observed: identity, secrets, pinned defaults and milestones.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::Path;

use kprov_core::id::{ClusterId, ImageId, Owner};
use kprov_core::provider::MachineSize;
use kprov_core::{Error, ErrorKind, Result};
use kprov_model::context::Milestone;
use kprov_model::layout::{Layout, Machine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::versioned::load_versioned;
use crate::ssh::SshKey;

const FORMAT: u64 = 1;

/// The content of `state.json`, and of a snapshot's file.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    format: u64,
    pub id: ClusterId,
    /// The last cluster file, with the command line's overrides.
    pub spec: Value,
    /// `None` in state that was written without it, until the next `up` with a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    pub layout: Layout,
    /// Machines that the layout no longer has, until they are deleted.
    #[serde(rename = "leaving")]
    pub pending_deletion: Vec<Machine>,
    /// The identity of each hypervisor on which the cluster may have resources, by name.
    pub hypervisors: BTreeMap<String, String>,
    /// The nodes that kprov has begun to drain, and so has to uncordon.
    #[serde(rename = "out_of_service")]
    pub drained_nodes: BTreeSet<String>,
    /// Whether some node may not run the layout's release yet.
    #[serde(rename = "upgrading")]
    pub is_upgrading: bool,
    /// In a snapshot: when it was saved, as a Unix time.
    pub saved_at: Option<u64>,
    /// The command that completes an interrupted restore or clone. It also identifies that operation.
    #[serde(rename = "unfinished")]
    pub unfinished_command: Option<String>,
    /// The command that starts a clone whose machines are copied but may not be running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unstarted_clone: Option<String>,
    /// Snapshots whose save or deletion has begun. Only these are ever removed from machines without confirmation.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub partial_snapshots: BTreeSet<String>,
    /// The images from a bundle that replace this release's own, by the digest of their inputs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub bundled_images: BTreeMap<String, ImageId>,
    pub ssh_key: SshKey,
    pub machines: BTreeMap<String, MachineState>,
    /// The values of [`ClusterStorage`](kprov_model::storage::ClusterStorage).
    #[serde(rename = "secrets")]
    pub values: BTreeMap<String, String>,
    milestones: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct MachineState {
    pub host_key: SshKey,
    /// The host key in the boot data. It is trusted until the first connection has rotated it.
    pub boot_key: Option<SshKey>,
    /// The address of the first connection.
    pub address: Option<Ipv4Addr>,
    /// The size that the machine was created with, or last resized to.
    pub size: MachineSize,
}

/// Where a cluster's spec came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    CommandLine,
    /// An absolute path.
    File(String),
}

impl State {
    pub fn new(spec: Value, layout: Layout) -> Self {
        Self {
            format: FORMAT,
            id: ClusterId::random(),
            spec,
            source: Some(Source::CommandLine),
            layout,
            pending_deletion: Vec::new(),
            hypervisors: BTreeMap::new(),
            drained_nodes: BTreeSet::new(),
            is_upgrading: false,
            saved_at: None,
            unfinished_command: None,
            unstarted_clone: None,
            partial_snapshots: BTreeSet::new(),
            bundled_images: BTreeMap::new(),
            ssh_key: SshKey::generate(),
            machines: BTreeMap::new(),
            values: BTreeMap::new(),
            milestones: BTreeSet::new(),
        }
    }

    /// Reads the file at `path`, if it exists. `damage_fix` is the help for a file that cannot be read.
    pub fn load(path: &Path, damage_fix: &str) -> Result<Option<Self>> {
        load_versioned(path, FORMAT).map_err(|error| {
            if error.kind == ErrorKind::Unsupported {
                error
            } else {
                error.fix(damage_fix)
            }
        })
    }

    pub fn get_owner(&self) -> Owner {
        Owner {
            id: self.id,
            name: self.layout.name.clone(),
        }
    }

    pub fn get_machine(&self, name: &str) -> Result<&MachineState> {
        self.machines
            .get(name)
            .ok_or_else(|| Error::not_found(format!("{name} has not been created")))
    }

    /// Returns whether SSH has ever connected to the machine, so that its disks may contain data.
    pub fn has_connected(&self, name: &str) -> bool {
        self.machines
            .get(name)
            .is_some_and(|machine| machine.boot_key.is_none())
    }

    pub fn has_milestone(&self, milestone: Milestone) -> bool {
        self.milestones.contains(milestone.as_str())
    }

    pub fn has_any_milestone(&self) -> bool {
        !self.milestones.is_empty()
    }

    pub fn record_milestone(&mut self, milestone: Milestone) {
        self.milestones.insert(milestone.as_str().to_owned());
    }

    /// Generates keys for a machine that is about to be created, unless an earlier attempt may still complete with its own.
    pub fn register_machine(&mut self, machine: &Machine) {
        if self
            .machines
            .get(&machine.name)
            .is_some_and(|recorded| recorded.boot_key.is_some())
        {
            return;
        }
        let record = MachineState {
            host_key: SshKey::generate(),
            boot_key: Some(SshKey::generate()),
            address: None,
            size: machine.get_size(),
        };
        self.machines.insert(machine.name.clone(), record);
    }

    pub fn remove_machine(&mut self, name: &str) {
        self.machines.remove(name);
        self.drained_nodes.remove(name);
        self.pending_deletion.retain(|machine| machine.name != name);
    }

    /// Returns the layout with the machines that await deletion, whose addresses are not free yet.
    pub fn build_pinned_layout(&self) -> Layout {
        let mut layout = self.layout.clone();
        layout.machines.extend(self.pending_deletion.iter().cloned());
        layout
    }

    /// Replaces the spec and the layout. The machines that `layout` lacks then await deletion.
    pub fn set_desired_layout(&mut self, spec: Value, layout: Layout) {
        let desired_names: BTreeSet<&String> = layout.machines.iter().map(|machine| &machine.name).collect();
        self.pending_deletion = self.build_pinned_layout().machines;
        self.pending_deletion
            .retain(|machine| !desired_names.contains(&machine.name));
        self.is_upgrading |= self.layout.software.version != layout.software.version;
        self.spec = spec;
        self.layout = layout;
    }

    /// Fails if a restore or a clone was interrupted.
    pub fn require_finished(&self) -> Result<()> {
        let Some(command) = &self.unfinished_command else {
            return Ok(());
        };
        let error = Error::conflict(format!("{} has an unfinished restore or clone", self.layout.name));
        Err(error.fix(format!("finish it with `{command}`")))
    }
}

/// Inserts, replaces or removes the entry `key`.
pub fn set_optional_value(values: &mut BTreeMap<String, String>, key: &str, value: Option<String>) {
    match value {
        Some(value) => values.insert(key.to_owned(), value),
        None => values.remove(key),
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_of_release_0_1_0_is_written_back_unchanged() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/golden/0.1.0/state.json");
        let state = State::load(&path, "").unwrap().unwrap();
        let expected: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert_eq!(serde_json::to_value(state).unwrap(), expected);
    }
}
