//! The resources on the in-memory hypervisor.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use kprov_core::id::{ClusterId, ImageId};
use kprov_core::provider::{MachineRef, NetworkSpec, Power};

/// Every resource and open session of the hypervisor.
#[derive(Debug, Default)]
pub struct HypervisorState {
    /// Keyed by name, so machines of different clusters can collide.
    pub(crate) machines: BTreeMap<String, Machine>,
    pub(crate) networks: BTreeMap<ClusterId, Network>,
    pub(crate) images: BTreeMap<ImageId, Image>,
    /// The names of machines that have files, including deleted machines that leaked them.
    pub(crate) files: BTreeSet<String>,
    /// Foreign disks by their machine's name, and foreign tenants by their cluster's id.
    pub(crate) foreign: BTreeSet<String>,
    /// The number of providers that have not been dropped.
    pub session_count: usize,
    /// The number of hanging calls that have not been dropped.
    pub hanging_call_count: usize,
}

impl HypervisorState {
    /// Returns whether no resource exists.
    pub fn is_empty(&self) -> bool {
        self.machines.is_empty()
            && self.networks.is_empty()
            && self.images.is_empty()
            && self.files.is_empty()
            && self.foreign.is_empty()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Machine {
    pub owner_tag: Option<MachineRef>,
    /// The machine is a manual copy, including its owner tag.
    pub is_copy: bool,
    pub image: Option<ImageId>,
    pub complete: bool,
    pub is_locked: bool,
    pub power: Power,
    pub snapshots: Vec<String>,
}

impl Machine {
    pub fn new(owner_tag: Option<MachineRef>, image: Option<ImageId>) -> Self {
        Self {
            owner_tag,
            is_copy: false,
            image,
            complete: false,
            is_locked: false,
            power: Power::Off,
            snapshots: Vec::new(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Network {
    pub spec: NetworkSpec,
    pub is_tagged: bool,
    pub ready: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Image {
    pub is_complete: bool,
    pub backing_file: Option<PathBuf>,
    pub backing_image: Option<ImageId>,
}
