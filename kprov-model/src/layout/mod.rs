//! A cluster with every default filled in.
//!
//! The cluster's state embeds its layout, which pins the defaults. A change here is a change of the state format.

mod access;
mod machine;
mod network;
mod software;

use std::collections::BTreeMap;

pub use access::{Login, Mirrors, Proxy, Registry};
pub use machine::{Autoscale, Machine, MachineSetPool, Role, Service, Taint, TaintEffect};
pub use network::{API_PORT, Endpoint, Network, Overlay, Subnet};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use software::{Os, Software};

/// The resolved form of a cluster file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// The cluster's name.
    pub name: String,
    /// The [name](crate::distro::DistroProfile::name) of its distro.
    pub distro: String,
    /// What the nodes run.
    pub software: Software,
    /// The OS of each machine that does not override it.
    pub os: Os,
    /// If `false`, machines boot the unmodified OS image, and the recipe runs on each.
    pub bake: bool,
    /// The address plan.
    pub network: Network,
    /// The control plane endpoint.
    pub endpoint: Endpoint,
    /// The hypervisors, by name.
    pub hypervisors: BTreeMap<String, HypervisorEntry>,
    /// Control planes first, then by pool and index.
    pub machines: Vec<Machine>,
    /// The SSH user.
    pub login: Login,
    /// Additional names and addresses for the API server's certificate.
    pub certificate_names: Vec<String>,
    /// Additional packages, baked into the image.
    pub packages: Vec<String>,
    /// Shell commands that run as root on each machine before it joins, and again when they change.
    pub commands: Vec<String>,
    /// Container registries, by the host in image names.
    pub registries: BTreeMap<String, Registry>,
    /// The CA certificates that every machine trusts, one PEM block in each item.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trusted_cas: Vec<String>,
    /// The guests' HTTP proxy.
    pub proxy: Option<Proxy>,
    /// The host's download mirrors.
    pub mirrors: Mirrors,
    /// The value of the key that has the distro's name, valid by the distro's schema. It is `null` when absent.
    pub distro_settings: Value,
    /// The add-ons' settings by name, valid by the catalog's schema.
    pub addons: serde_json::Map<String, Value>,
    /// The pools whose machines the cluster creates itself.
    #[serde(default, rename = "groups")]
    pub machine_set_pools: Vec<MachineSetPool>,
    /// How many workers may be drained at once.
    pub max_unavailable: usize,
}

impl Layout {
    /// Returns the machine whose [`Machine::name`] is `name`.
    pub fn find_machine(&self, name: &str) -> Option<&Machine> {
        self.machines.iter().find(|machine| machine.name == name)
    }

    /// Returns the machines that have `role`.
    pub fn list_by_role(&self, role: Role) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(move |machine| machine.role == role)
    }

    /// Returns the machines that are Kubernetes nodes.
    pub fn list_nodes(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| machine.is_node())
    }

    /// Returns the machines that run any [`Service`].
    pub fn list_service_hosts(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| !machine.services.is_empty())
    }

    /// Returns the control plane that initializes the cluster. Every resolved layout has one.
    pub fn get_first_control_plane(&self) -> &Machine {
        &self.machines[0]
    }

    /// Returns the machine that runs `service`.
    pub fn find_service_host(&self, service: Service) -> Option<&Machine> {
        self.machines.iter().find(|machine| machine.services.contains(&service))
    }

    /// Returns the DNS name of the control plane endpoint.
    pub fn get_api_hostname(&self) -> String {
        format!("api.{}", self.network.zone)
    }

    /// Returns the machine's subnet, or `None` if DHCP assigns its address.
    pub fn get_subnet(&self, machine: &Machine) -> Option<&Subnet> {
        self.network.subnets.get(&machine.hypervisor)
    }

    /// Returns whether two machines are on one link, and so need no overlay between them.
    pub fn is_on_same_subnet(&self, first: &Machine, second: &Machine) -> bool {
        self.get_subnet(first).map(|subnet| subnet.cidr) == self.get_subnet(second).map(|subnet| subnet.cidr)
    }

    /// Returns the OS that `machine` boots.
    pub fn get_os<'a>(&'a self, machine: &'a Machine) -> &'a Os {
        match machine.os.as_ref().unwrap_or(&self.os) {
            Os::Distro if machine.role == Role::Machine => &Os::Builtin,
            os => os,
        }
    }
}

/// An entry of `hypervisors`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HypervisorEntry {
    /// The backend's name.
    pub backend: String,
    /// The entry's other keys, valid by the backend's schema.
    pub settings: Value,
    /// The value of [`Capabilities::platform`](kprov_core::provider::Capabilities::platform).
    pub platform: Option<String>,
}
