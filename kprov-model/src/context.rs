//! What the engine provides to a distro.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use kprov_core::id::ImageId;
use kprov_core::{Error, Result};
use serde_json::Value;

use crate::layout::{Endpoint, Layout, Machine, Service};
use crate::script::{Marker, Script};
use crate::storage::ClusterStorage;

/// How many times longer a timeout is under emulation.
const EMULATION_TIMEOUT_FACTOR: u32 = 4;

/// The inputs of configuration files. `kprov render` provides them without contacting anything.
#[async_trait]
pub trait RenderContext: ClusterStorage {
    /// Returns the cluster's layout.
    fn get_layout(&self) -> &Layout;

    /// Returns a machine's address. One from DHCP is known once any machine is configured.
    fn get_address(&self, machine: &Machine) -> Result<Ipv4Addr>;

    /// Returns the address of the control plane endpoint.
    fn get_endpoint_address(&self) -> Result<Ipv4Addr> {
        match self.get_layout().endpoint {
            Endpoint::VirtualIp(address) | Endpoint::Address(address) => Ok(address),
            Endpoint::Direct | Endpoint::Haproxy => self.get_address(self.get_endpoint_machine()?),
        }
    }

    /// Returns a machine on the same link as the control plane endpoint.
    fn get_endpoint_machine(&self) -> Result<&Machine> {
        let layout = self.get_layout();
        if layout.endpoint != Endpoint::Haproxy {
            return Ok(layout.get_first_control_plane());
        }
        let balancer = layout.find_service_host(Service::Balancer);
        balancer.ok_or_else(|| Error::bad_input("`endpoint: haproxy` needs a machine with the service `balancer`"))
    }

    /// Returns the container registries in `scope`, by host.
    async fn get_registries(&self, scope: RegistryScope) -> Result<BTreeMap<String, RegistryAccess>>;

    /// Returns the cluster's public SSH key, followed by the user's keys.
    fn list_authorized_keys(&self) -> Vec<String>;

    /// Returns the details of the control planes' hypervisor, or `None` in a dry run.
    async fn get_platform(&self) -> Result<Option<Platform>>;

    /// Returns whether machines run without hardware virtualization, and so about ten times slower.
    fn is_emulated(&self) -> bool;
}

/// Access to a cluster's running machines and to its state.
#[async_trait]
pub trait RuntimeContext: RenderContext {
    /// Returns the cluster's private directory, which `kprov down` deletes.
    fn get_directory(&self) -> &Path;

    /// Adapts a timeout that suits hardware virtualization to this cluster's machines.
    fn scale_timeout(&self, timeout: Duration) -> Duration {
        if self.is_emulated() {
            timeout * EMULATION_TIMEOUT_FACTOR
        } else {
            timeout
        }
    }

    /// Returns what a machine reported when SSH connected, with the markers that scripts have written since.
    fn get_guest_status(&self, machine: &Machine) -> Result<GuestStatus>;

    /// Queries a machine's status again, since it may have rebooted.
    async fn refresh_guest_status(&self, machine: &Machine) -> Result<()>;

    /// Runs `script` as root, and returns its output. The error of a failed script contains its output.
    async fn run_script(&self, machine: &Machine, script: Script) -> Result<String>;

    /// Returns an address at which the host reaches `target`, on the machine's link. It works after kprov has exited.
    async fn forward_port(&self, machine: &Machine, target: SocketAddrV4) -> Result<SocketAddr>;

    /// Returns whether `milestone` has been recorded.
    fn has_milestone(&self, milestone: Milestone) -> bool;

    /// Records `milestone` durably.
    fn record_milestone(&self, milestone: Milestone) -> Result<()>;
}

/// An event that must never happen twice in the life of a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    /// etcd holds data. From then on, the engine never recreates all control planes.
    Initialized,
    /// The bootstrap machine is no longer needed. The engine deletes it, and never recreates it.
    Bootstrapped,
}

impl Milestone {
    /// Returns the milestone's name in the state file.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Initialized => "founded",
            Self::Bootstrapped => "bootstrapped",
        }
    }
}

/// Which registries [`RenderContext::get_registries`] returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegistryScope {
    /// Those in the cluster file.
    Configured,
    /// Those in the cluster file, and the cluster's own [`Service::Registry`].
    All,
}

/// A [`Registry`](crate::layout::Registry), with its files and secrets read.
#[derive(Clone, Default)]
pub struct RegistryAccess {
    /// URLs to try before the registry itself.
    pub mirrors: Vec<String>,
    /// A user name and its password.
    pub credentials: Option<(String, String)>,
    /// The registry's CA, in PEM.
    pub ca_certificate: Option<String>,
    /// Whether the registry uses plain HTTP.
    pub plain_http: bool,
}

impl fmt::Debug for RegistryAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryAccess")
            .field("mirrors", &self.mirrors)
            .finish_non_exhaustive()
    }
}

/// What a cloud provider or an installer needs to know of the hypervisor.
#[derive(Clone)]
pub struct Platform {
    /// The result of [`Provider::platform`](kprov_core::Provider::platform). Deserialize it to the platform's type.
    pub details: Value,
    /// The image of the first control plane, if this command creates any machine from it.
    pub node_image: Option<ImageId>,
}

impl fmt::Debug for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Platform")
            .field("node_image", &self.node_image)
            .finish_non_exhaustive()
    }
}

/// What a guest reports about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GuestStatus {
    /// The kernel's id for the current boot.
    pub boot_id: String,
    /// The value of each completion marker, by name.
    pub markers: BTreeMap<String, String>,
}

impl GuestStatus {
    /// Returns the value of `marker`, if a script has written it.
    pub fn get_marker(&self, marker: Marker) -> Option<&str> {
        self.markers.get(marker.get_name()).map(String::as_str)
    }
}
