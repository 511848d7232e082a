//! What the resolver needs to know of add-ons.

use kprov_core::Error;
use kprov_core::net::AddressRange;
use serde_json::{Map, Value};

use crate::distro::DistroProfile;
use crate::layout::{Layout, MachineSetPool, Service};

/// The part of a cluster file that needs only a cluster's API.
#[derive(Clone, Debug, Default)]
pub struct AddonConfig {
    /// The value of `addons`.
    pub addons: Map<String, Value>,
    /// The pools that the cluster's Machine API creates.
    pub machine_set_pools: Vec<MachineSetPool>,
}

impl AddonConfig {
    /// Returns the add-ons of a cluster that kprov manages.
    pub fn from_layout(layout: &Layout) -> Self {
        Self {
            addons: layout.addons.clone(),
            machine_set_pools: layout.machine_set_pools.clone(),
        }
    }
}

/// What add-ons need from the layout.
#[derive(Clone, Debug, Default)]
pub struct AddonRequirements {
    /// The services that some machine has to run.
    pub services: Vec<Service>,
    /// Present if an add-on announces LoadBalancer addresses by ARP.
    pub load_balancer: Option<LoadBalancerRequest>,
}

/// An add-on's request for addresses on the nodes' subnet.
#[derive(Clone, Debug)]
pub struct LoadBalancerRequest {
    /// The add-on's key under `addons`.
    pub addon: String,
    /// The value of its key `addresses`. If empty, the address plan chooses a range.
    pub addresses: Vec<AddressRange>,
}

/// The available add-ons. No method contacts anything.
pub trait AddonCatalog: Send + Sync {
    /// Returns the JSON Schema of `addons` for a distro.
    fn get_schema(&self, profile: &DistroProfile) -> Value;

    /// Returns the requirements of `addons`, which the schema has accepted.
    fn get_requirements(&self, profile: &DistroProfile, addons: &Map<String, Value>) -> AddonRequirements;

    /// Returns an error, with its key, for each invalid add-on. `layout` is `None` for an external cluster.
    fn validate(&self, profile: &DistroProfile, config: &AddonConfig, layout: Option<&Layout>) -> Vec<Error>;
}
