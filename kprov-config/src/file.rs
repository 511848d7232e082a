//! The keys of the cluster file. Their schema validates the input, and [`crate::schema`] implements each `format`.
//!
//! The doc comments of these types are the descriptions in `kprov schema` and in the user's reference. The schemas of
//! `hypervisors`, `addons` and the distro's key come from extensions.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use kprov_core::net::{AddressRange, Mac};
use kprov_core::provider::Firmware;
use kprov_core::secret::Secret;
use kprov_core::size::Size;
use kprov_model::layout::{Autoscale, MachineSetPool, Mirrors, Proxy, Registry, Role, Service, Taint};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::limits;
use crate::names::{CONTROL_PLANE_POOL, DEFAULT_POOLS, parse_taint};

/// Defines string types whose schema has a `format`.
macro_rules! define_formatted_strings {
    ($($name:ident = $format:literal),* $(,)?) => {$(
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
        #[schemars(inline, extend("format" = $format))]
        pub struct $name(pub String);
    )*};
}

define_formatted_strings!(
    CaCertificates = "ca-certificates",
    CertificateName = "certificate-name",
    LabelValue = "label-value",
    Package = "package",
    SshKeys = "ssh-keys",
    TaintText = "taint",
);

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClusterFile {
    /// The distro's version: a release such as 1.34.3, a release line such as 1.34, or a channel.
    #[schemars(extend("format" = "version"))]
    pub version: Option<String>,
    /// The source of the Kubernetes binaries and images. The distro defines the values.
    #[schemars(extend("format" = "keyword"))]
    pub source: Option<String>,
    /// The container runtime.
    #[schemars(extend("format" = "keyword"))]
    pub runtime: Option<String>,
    /// The base OS image: `builtin`, a stock image's name, a path, or a URL with its checksum.
    pub os: Option<OsSetting>,
    /// Whether to build one node image for all machines. If `false`, each boots the base OS and installs Kubernetes.
    pub bake: Option<bool>,
    /// The node pools and the pools of plain VMs, by name.
    #[schemars(extend("propertyNames" = { "format": "dns-label" }))]
    pub pools: Option<BTreeMap<String, Pool>>,
    /// The control plane endpoint: `direct`, `haproxy`, a keepalived virtual IP, or an external load balancer.
    pub endpoint: Option<EndpointSetting>,
    /// The node, pod and Service networks.
    pub network: NetworkSettings,
    /// The SSH user on each node, with passwordless sudo.
    pub login: LoginSettings,
    /// Additional subject alternative names (SANs) for the API server's certificate.
    pub certificate_names: Vec<CertificateName>,
    /// Additional OS packages to install in the node image.
    pub packages: Vec<Package>,
    /// Shell commands that run as root on each machine before it joins, and again when they change.
    pub commands: Vec<String>,
    /// The mirrors, credentials and CAs of container registries, by host.
    #[schemars(extend("propertyNames" = { "format": "registry-host" }))]
    pub registries: BTreeMap<String, Registry>,
    /// CA certificates that each machine's OS and container runtime trust, also while baking. Each item is a PEM or DER
    /// file, or PEM text.
    #[schemars(length(max = 100))]
    pub trusted_cas: Vec<CaCertificates>,
    /// The HTTP proxy through which guests fetch packages and images.
    pub proxy: Option<Proxy>,
    /// Download mirrors: the replacement URL for `debian`, `conda-forge` or a URL prefix.
    pub mirrors: Mirrors,
    /// The maximum number of workers that an upgrade or a resize drains at once: a number or a percentage.
    #[schemars(extend("format" = "share"))]
    pub max_unavailable: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum EndpointSetting {
    Named(EndpointKind),
    Address {
        /// The IP address of an external load balancer.
        address: Ipv4Addr,
    },
    VirtualIp {
        /// The virtual IP that keepalived assigns to a healthy control plane.
        #[serde(rename = "floating")]
        address: Ipv4Addr,
    },
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EndpointKind {
    Direct,
    Haproxy,
    #[serde(rename = "floating")]
    VirtualIp,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum OsSetting {
    // The format normalizes it to a name in lower case, or to an absolute path.
    Named(#[schemars(extend("format" = "os"))] String),
    Url {
        /// The URL of the disk image.
        #[schemars(url)]
        url: String,
        /// The SHA-256 checksum of the disk image.
        #[schemars(extend("format" = "sha256"))]
        sha256: String,
    },
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pool {
    /// The number of machines.
    #[schemars(range(max = limits::MAX_MACHINES))]
    pub count: Option<u32>,
    /// The autoscaler's bounds. The cluster's Machine API then creates the pool as a MachineSet.
    pub autoscale: Option<Autoscale>,
    /// The public cloud instance type of a MachineSet, for `addons apply --kubeconfig`.
    pub instance_type: Option<String>,
    /// The node role, or `machine` for plain VMs that do not join the cluster.
    pub role: Option<Role>,
    #[serde(flatten)]
    pub resources: Resources,
    /// The sizes of additional, empty disks.
    #[schemars(length(max = 16))]
    pub extra_disks: Option<Vec<Size>>,
    /// The boot firmware.
    pub firmware: Option<Firmware>,
    /// The labels of each Node.
    #[schemars(extend("propertyNames" = { "format": "label-key" }, "maxProperties" = 50))]
    pub labels: BTreeMap<String, LabelValue>,
    /// The taints of each Node, as `key=value:Effect` or `key:Effect`.
    #[schemars(length(max = 20))]
    pub taints: Vec<TaintText>,
    /// The entries of `hypervisors` on which the machines may run, in order of preference.
    #[serde(rename = "on")]
    pub hypervisors: Vec<String>,
    /// Overrides the cluster's `os`.
    pub os: Option<OsSetting>,
    /// The infrastructure services that a plain VM runs for the cluster.
    pub services: Option<BTreeSet<Service>>,
    /// Additional networks to attach, by their names on the hypervisor.
    #[schemars(length(max = 8))]
    pub networks: Vec<String>,
    /// Overrides for individual machines, by index from 1.
    #[schemars(extend("propertyNames" = { "format": "index" }))]
    pub machines: BTreeMap<String, MachineOverride>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MachineOverride {
    /// A static IP address in `network.cidr`.
    pub address: Option<Ipv4Addr>,
    /// The MAC address of the first interface.
    pub mac: Option<Mac>,
    /// The host name, which is also the name of the Node.
    #[schemars(extend("format" = "dns-label"))]
    pub hostname: Option<String>,
    /// Overrides the pool's `os`.
    pub os: Option<OsSetting>,
    /// The entry of `hypervisors` on which the machine runs.
    #[serde(rename = "on")]
    pub hypervisor: Option<String>,
    #[serde(flatten)]
    pub resources: Resources,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    /// The number of virtual CPUs.
    #[schemars(range(min = 1, max = 1024))]
    pub cpus: Option<u32>,
    /// The memory size.
    pub memory: Option<Size>,
    /// The size of the boot disk.
    pub disk: Option<Size>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NetworkSettings {
    /// The CIDR of the node network.
    #[schemars(with = "Option<String>", extend("format" = "cidr"))]
    pub cidr: Option<Ipv4Net>,
    /// The default gateway of an existing network.
    pub gateway: Option<Ipv4Addr>,
    /// The DNS servers of the machines.
    pub nameservers: Option<Vec<Ipv4Addr>>,
    /// The addresses in `cidr` that kprov assigns to machines, as `FIRST-LAST`.
    pub range: Option<AddressRange>,
    /// The addresses that a DHCP server leases, and that kprov does not assign, as `FIRST-LAST`.
    pub dhcp_range: Option<AddressRange>,
    /// The template of host names, with the placeholders `{name}`, `{pool}` and `{n}`.
    pub hostnames: Option<String>,
    /// The DNS domain. The control plane endpoint is `api.<name>.<domain>`.
    #[schemars(extend("format" = "domain"))]
    pub domain: Option<String>,
    /// The pod CIDR. Each node gets a /24 of it.
    #[schemars(with = "Option<String>", extend("format" = "cidr"))]
    pub pod_cidr: Option<Ipv4Net>,
    /// The CIDR of the Services' cluster IPs.
    #[schemars(with = "Option<String>", extend("format" = "cidr"))]
    pub service_cidr: Option<Ipv4Net>,
    /// The CNI plugin. The distro defines the values.
    #[schemars(extend("format" = "keyword"))]
    pub cni: Option<String>,
    /// Whether machines may connect to hosts outside the cluster. `false` needs a network that kprov creates.
    pub egress: Option<bool>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LoginSettings {
    /// The user name.
    #[schemars(extend("format" = "user"))]
    pub user: Option<String>,
    /// Additional public keys, each a line of `authorized_keys` or a file of such lines.
    #[schemars(length(max = 100))]
    pub ssh_keys: Vec<SshKeys>,
    /// The console password. SSH accepts no password.
    pub password: Option<Secret>,
}

impl ClusterFile {
    /// Adds the default pools if `pools` is absent, and a control plane pool if there is none.
    pub fn with_default_pools(mut self) -> Self {
        let pools = self
            .pools
            .get_or_insert_with(|| DEFAULT_POOLS.map(|name| (name.into(), Pool::default())).into());
        if !pools.values().any(|pool| pool.role == Some(Role::ControlPlane)) {
            pools.entry(CONTROL_PLANE_POOL.to_owned()).or_default();
        }
        self
    }

    pub fn find_pool(&self, name: &str) -> Option<&Pool> {
        self.pools.as_ref()?.get(name)
    }

    pub fn find_override(&self, pool_name: &str, index: u32) -> Option<&MachineOverride> {
        self.find_pool(pool_name)?.find_override(index)
    }

    pub fn list_pools(&self) -> impl Iterator<Item = (&str, &Pool)> {
        self.pools.iter().flatten().map(|(name, pool)| (name.as_str(), pool))
    }

    pub fn list_control_plane_pools(&self) -> impl Iterator<Item = (&str, &Pool)> {
        self.list_pools()
            .filter(|(name, pool)| pool.get_role(name) == Role::ControlPlane)
    }

    pub fn count_control_planes(&self) -> u32 {
        self.list_control_plane_pools().map(|(_, pool)| pool.get_count()).sum()
    }
}

impl Pool {
    pub fn get_count(&self) -> u32 {
        self.count.unwrap_or(1)
    }

    /// Returns `role`, or the default for a pool called `name`.
    pub fn get_role(&self, name: &str) -> Role {
        match self.role {
            Some(role) => role,
            None if name == CONTROL_PLANE_POOL => Role::ControlPlane,
            None if self.services.is_some() => Role::Machine,
            None => Role::Worker,
        }
    }

    pub fn get_labels(&self) -> BTreeMap<String, String> {
        self.labels
            .iter()
            .map(|(key, value)| (key.clone(), value.0.clone()))
            .collect()
    }

    pub fn list_taints(&self) -> Vec<Taint> {
        self.taints
            .iter()
            .filter_map(|text| parse_taint(&text.0).ok())
            .collect()
    }

    pub fn find_override(&self, index: u32) -> Option<&MachineOverride> {
        self.machines.get(&index.to_string())
    }

    pub fn to_machine_set_pool(&self, name: &str) -> MachineSetPool {
        MachineSetPool {
            name: name.to_owned(),
            count: self.autoscale.map_or(self.get_count(), |bounds| bounds.min),
            autoscale: self.autoscale,
            instance_type: self.instance_type.clone(),
            cpus: self.resources.cpus,
            memory_mib: self.resources.memory.map(Size::mib),
            disk_gib: self.resources.disk.map(Size::gib),
            labels: self.get_labels(),
            taints: self.list_taints(),
        }
    }
}
