//! Machines, their roles and their pools.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use kprov_core::id::ClusterId;
use kprov_core::net::Mac;
use kprov_core::provider::{Firmware, MachineSize};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::software::Os;

/// A service that a plain machine can run for the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(
    missing_docs,
    reason = "a comment on a variant would turn the schema's `enum` into a `oneOf`"
)]
pub enum Service {
    Balancer,
    Dns,
    Registry,
    Dhcp,
    Files,
}

impl Service {
    /// The port of [`Service::Registry`].
    pub const REGISTRY_PORT: u16 = 5000;
    /// The port of [`Service::Files`].
    pub const FILES_PORT: u16 = 8080;
    /// The directory that [`Service::Files`] serves, only to the cluster's own machines.
    pub const FILES_DIRECTORY: &str = "/srv/kprov";
}

impl Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a machine is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the two node roles are Kubernetes' own terms")]
pub enum Role {
    ControlPlane,
    Worker,
    /// A plain VM.
    Machine,
    /// A temporary machine that a distro needs until the cluster is bootstrapped.
    #[schemars(skip)]
    Bootstrap,
}

impl Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One VM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// `<cluster>-<pool>-<index>`.
    pub name: String,
    /// The guest's host name, and the name of its Node.
    pub hostname: String,
    /// The name of its pool.
    pub pool: String,
    /// Its index in the pool, from 1.
    pub index: u32,
    /// The role of its pool.
    pub role: Role,
    /// The name of its hypervisor.
    pub hypervisor: String,
    /// `None` if DHCP assigns the address.
    pub address: Option<Ipv4Addr>,
    /// The MAC address that the user chose. See [`Machine::get_mac`].
    pub pinned_mac: Option<Mac>,
    /// A node's part of the pod range.
    pub pod_subnet: Option<Ipv4Net>,
    /// The number of virtual CPUs.
    pub cpus: u32,
    /// The size of its memory.
    pub memory_mib: u64,
    /// The size of its boot disk.
    pub disk_gib: u64,
    /// The size of each additional disk.
    pub extra_disks_gib: Vec<u64>,
    /// BIOS or UEFI.
    pub firmware: Firmware,
    /// The labels of its Node.
    pub labels: BTreeMap<String, String>,
    /// The taints of its Node.
    pub taints: Vec<Taint>,
    /// Overrides the cluster's OS.
    pub os: Option<Os>,
    /// The services that it runs.
    pub services: BTreeSet<Service>,
    /// The hypervisor's names of additional networks to join.
    pub networks: Vec<String>,
}

impl Machine {
    /// Returns whether the machine is a Kubernetes node.
    pub fn is_node(&self) -> bool {
        matches!(self.role, Role::ControlPlane | Role::Worker)
    }

    /// Returns the MAC address of the first interface.
    pub fn get_mac(&self, cluster: ClusterId) -> Mac {
        self.pinned_mac.unwrap_or_else(|| Mac::derived(cluster, &self.name))
    }

    /// Returns the dimensions that a resize can change.
    pub fn get_size(&self) -> MachineSize {
        MachineSize {
            cpus: self.cpus,
            memory_mib: self.memory_mib,
            disk_gib: self.disk_gib,
        }
    }
}

/// A pool of workers that the cluster's Machine API creates. An absent size is that of its other workers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MachineSetPool {
    /// The pool's name.
    pub name: String,
    /// The number of replicas.
    pub count: u32,
    /// The autoscaler's bounds.
    pub autoscale: Option<Autoscale>,
    /// A public cloud's instance type.
    pub instance_type: Option<String>,
    /// The number of virtual CPUs.
    pub cpus: Option<u32>,
    /// The size of each machine's memory.
    pub memory_mib: Option<u64>,
    /// The size of each machine's boot disk.
    pub disk_gib: Option<u64>,
    /// The labels of each Node.
    pub labels: BTreeMap<String, String>,
    /// The taints of each Node.
    pub taints: Vec<Taint>,
}

/// The bounds within which the cluster autoscaler sizes a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Autoscale {
    /// The minimum number of machines.
    #[schemars(range(max = 2000))]
    pub min: u32,
    /// The maximum number of machines.
    #[schemars(range(min = 1, max = 2000))]
    pub max: u32,
}

/// A taint of a Node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taint {
    /// The taint's key.
    pub key: String,
    /// Empty for none.
    pub value: String,
    /// What happens to pods that do not tolerate the taint.
    pub effect: TaintEffect,
}

/// The effect of a [`Taint`], which displays as Kubernetes spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaintEffect {
    /// No new pod is scheduled.
    NoSchedule,
    /// The scheduler avoids the node.
    PreferNoSchedule,
    /// Running pods are evicted too.
    NoExecute,
}

impl Display for TaintEffect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
