//! A distro's static description.

use ipnet::Ipv4Net;
use kprov_core::size::Size;
use kprov_core::{Error, Result};
use serde_json::{Value, json};

use crate::context::RenderContext;
use crate::layout::{Machine, Os, Service};

/// A distro's name, defaults and requirements.
#[derive(Clone, Debug)]
pub struct DistroProfile {
    /// The value of `distro`, and the key of the distro's own settings.
    pub name: &'static str,
    /// Other values of `distro` that select it.
    pub aliases: &'static [&'static str],
    /// The JSON Schema of its settings, as in [`About::settings_schema`](kprov_core::provider::About::settings_schema).
    pub settings_schema: Value,
    /// The default OS.
    pub os: Os,
    /// Candidates for the default pod range. The first that overlaps no other range is used.
    pub pod_cidrs: Vec<Ipv4Net>,
    /// Candidates for the default Service range.
    pub service_cidrs: Vec<Ipv4Net>,
    /// The default size of a control plane.
    pub control_plane: Sizing,
    /// The default size of a worker.
    pub worker: Sizing,
    /// The minimum size of a control plane.
    pub min_control_plane: Sizing,
    /// The minimum size of a worker.
    pub min_worker: Sizing,
    /// The size of a machine that it needs until [`Milestone::Bootstrapped`](crate::context::Milestone::Bootstrapped).
    pub bootstrap: Option<Sizing>,
    /// How its machines are configured.
    pub provisioning: Provisioning,
    /// The services that every cluster needs.
    pub required_services: &'static [Service],
    /// The control planes' other ports that the load balancer serves, only to the cluster's own machines.
    pub internal_ports: &'static [u16],
    /// The systemd units that restart containers. The engine stops them before it shuts a node down.
    pub node_units: &'static [&'static str],
    /// Determines the available add-ons, and the role labels and taints of nodes.
    pub flavor: ApiFlavor,
    /// The add-ons that the distro installs itself from their settings, and that the engine skips.
    pub self_managed_addons: &'static [&'static str],
    /// Whether `version` can change on an existing cluster.
    pub supports_upgrade: bool,
    /// The changes of `source`, each from one value to another, that an upgrade can make.
    pub source_upgrades: &'static [(&'static str, &'static str)],
}

impl Default for DistroProfile {
    /// The ranges and sizes suit a cluster that runs upstream Kubernetes.
    fn default() -> Self {
        Self {
            name: "",
            aliases: &[],
            settings_schema: json!({ "type": "object", "properties": {} }),
            os: Os::Builtin,
            pod_cidrs: parse_cidrs(&["10.244.0.0/16", "172.28.0.0/16", "100.72.0.0/16"]),
            service_cidrs: parse_cidrs(&["10.96.0.0/12", "172.29.0.0/16", "100.73.0.0/16"]),
            control_plane: Sizing::new(2, 2560, 20),
            worker: Sizing::new(2, 2048, 20),
            // kubeadm's preflight checks require this of a control plane.
            min_control_plane: Sizing::new(2, 1700, 8),
            min_worker: Sizing::new(1, 768, 8),
            bootstrap: None,
            provisioning: Provisioning::CloudInit,
            required_services: &[],
            internal_ports: &[],
            node_units: &["kubelet"],
            flavor: ApiFlavor::Kubernetes,
            self_managed_addons: &[],
            supports_upgrade: false,
            source_upgrades: &[],
        }
    }
}

impl DistroProfile {
    /// Returns whether the cluster can create [`MachineSetPool`](crate::layout::MachineSetPool)s.
    pub fn has_machine_api(&self) -> bool {
        self.flavor == ApiFlavor::OpenShift
    }

    /// Returns whether nodes boot with Ignition.
    pub fn uses_ignition(&self) -> bool {
        matches!(self.provisioning, Provisioning::Ignition { .. })
    }
}

/// Parses CIDR literals. Panics if one is invalid.
pub fn parse_cidrs(literals: &[&'static str]) -> Vec<Ipv4Net> {
    literals
        .iter()
        .map(|literal| literal.parse().expect("the CIDR literal is valid"))
        .collect()
}

/// How a distro's machines get their configuration. Plain machines always use cloud-init.
#[derive(Clone, Copy, Debug)]
pub enum Provisioning {
    /// cloud-init enables SSH, and the engine then installs the recipe and the node configuration.
    CloudInit,
    /// Ignition configures everything at the first boot, and the engine writes nothing afterwards.
    Ignition {
        /// The OS's own account, which has sudo.
        user: &'static str,
        /// Renders a machine's Ignition config. The engine adds the host name, the SSH keys and the address.
        render_config: fn(&dyn RenderContext, &Machine) -> Result<Value>,
    },
}

/// The APIs and conventions that a cluster has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiFlavor {
    /// Upstream's. If there are workers, kprov taints the control planes.
    Kubernetes,
    /// OpenShift's. The distro taints its control planes, and each worker pool is a node role.
    OpenShift,
}

/// The size of a machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizing {
    /// The number of virtual CPUs.
    pub cpus: u32,
    /// The size of its memory.
    pub memory: Size,
    /// The size of its boot disk.
    pub disk: Size,
}

impl Sizing {
    /// Creates a size.
    pub const fn new(cpus: u32, memory_mib: u64, disk_gib: u64) -> Self {
        Self {
            cpus,
            memory: Size::from_mib(memory_mib),
            disk: Size::from_gib(disk_gib),
        }
    }
}

/// The software keys of a cluster file, in lower case. An absent key is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SoftwareRequest {
    /// The resolved `os`.
    pub os: Os,
    /// `version`, without a leading `v`.
    pub version: Option<String>,
    /// `source`.
    pub source: Option<String>,
    /// The source of the existing cluster. It fills in `source`, unless the distro has
    /// [`source_upgrades`](DistroProfile::source_upgrades) and so chooses the default itself.
    pub pinned_source: Option<String>,
    /// `runtime`.
    pub runtime: Option<String>,
    /// `network.cni`.
    pub cni: Option<String>,
}

/// Returns `requested` if it is one of `supported`, or the first of `supported` if it is `None`. The error names
/// `distro` and the dotted `key`.
pub fn select_supported_value(distro: &str, key: &str, requested: Option<&str>, supported: &[&str]) -> Result<String> {
    let value = requested.unwrap_or(supported[0]);
    if !supported.contains(&value) {
        let error = Error::bad_input(format!("unsupported value `{value}` for {distro}"));
        return Err(error.fix(format!("use {}", supported.join(" or "))).at(key.split('.')));
    }
    Ok(value.to_owned())
}
