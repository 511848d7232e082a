//! The machine types of the provider API.

use std::fmt::{self, Display};
use std::net::Ipv4Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::guest::GuestFile;
use crate::id::{ImageId, Owner};
use crate::net::Mac;

/// The SMBIOS system family that a provider gives an emulated machine. The built-in image's boot loader reads it, and
/// adds the kernel arguments that suit emulation alone.
pub const EMULATED_SMBIOS_FAMILY: &str = "kprov-emulated";

/// Identifies one machine of one cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MachineRef {
    /// The cluster that owns the machine.
    pub owner: Owner,
    /// The machine's name, which is a DNS label.
    pub name: String,
}

impl MachineRef {
    /// Returns the UUID to assign to the machine. An owner tag is valid only on a machine with this UUID.
    pub fn uuid(&self) -> uuid::Uuid {
        self.owner.id.machine_uuid(&self.name)
    }
}

/// The firmware that a machine boots with: BIOS or UEFI.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Firmware {
    #[default]
    Bios,
    /// Without Secure Boot.
    Uefi,
}

/// The desired configuration of a machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MachineSpec {
    /// The machine's owner and name.
    pub machine: MachineRef,
    /// The image of the first disk.
    pub image: ImageId,
    /// The number of virtual CPUs.
    pub cpus: u32,
    /// The memory size.
    pub memory_mib: u64,
    /// The first disk has this size, or the image's if that is larger.
    pub disk_gib: u64,
    /// The sizes of additional blank disks.
    pub extra_disks_gib: Vec<u64>,
    /// The firmware to boot with.
    pub firmware: Firmware,
    /// The MAC address of the first interface, which is on the cluster's network.
    pub mac: Mac,
    /// The first-boot configuration.
    pub boot: BootData,
    /// An anti-affinity group: a cluster's machines in the same group should run on different hosts.
    pub spread_group: Option<String>,
    /// Additional network options.
    #[serde(default)]
    pub links: Links,
    /// The image is not kprov's built-in OS, so it may need a display adapter and a recent CPU. A backend receives
    /// `true` only if it declares [`Capabilities::stock_hardware`](super::Capabilities::stock_hardware).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_stock_image: bool,
}

/// Returns QEMU's oldest CPU model that an emulated guest boots on. Enterprise Linux 10 needs x86-64-v3.
pub fn select_emulated_cpu_model(is_stock_image: bool) -> &'static str {
    if is_stock_image { "Haswell-noTSX" } else { "Nehalem" }
}

/// Optional network configuration of a machine. A backend receives only the options that its capabilities declare.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Links {
    /// Additional interfaces: the name of a hypervisor network and a MAC address for each.
    pub networks: Vec<(String, Mac)>,
    /// An additional interface on QEMU's user-mode network, to which the host forwards this UDP port.
    pub published_udp: Option<(u16, Mac)>,
    /// Kernel arguments that configure an Ignition guest's address, for a platform that can pass them to the guest.
    pub kernel_arguments: Option<String>,
}

impl Links {
    /// The guest's address, in a /24, on the interface of [`Links::published_udp`].
    pub const PUBLISHED_GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
    /// The gateway on that interface.
    pub const PUBLISHED_GATEWAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
}

/// The new size of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MachineSize {
    /// The number of virtual CPUs.
    pub cpus: u32,
    /// The memory size.
    pub memory_mib: u64,
    /// The minimum size of the first disk.
    pub disk_gib: u64,
}

/// A guest's first-boot configuration. The provider chooses how to deliver it. It contains no long-lived secret.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum BootData {
    /// Configuration for cloud-init.
    CloudInit(CloudInit),
    /// Configuration for Ignition.
    Ignition {
        /// The Ignition config, as JSON.
        config: String,
    },
}

/// The data of a cloud-init data source.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CloudInit {
    /// The `instance-id` of the metadata.
    pub instance_id: String,
    /// The `local-hostname` of the metadata.
    pub hostname: String,
    /// The user data document.
    pub user_data: String,
    /// The network configuration, in cloud-init's version 2 format.
    pub network_config: Value,
    /// The same configuration as plain files. The built-in image extracts them from the seed disk and skips cloud-init.
    /// A provider without seed disks ignores them.
    pub files: Vec<GuestFile>,
}

impl fmt::Debug for BootData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CloudInit(data) => data.fmt(f),
            Self::Ignition { .. } => f.write_str("Ignition"),
        }
    }
}

impl fmt::Debug for CloudInit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CloudInit({})", self.hostname)
    }
}

/// The power state of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Power {
    /// Running.
    On,
    /// In memory, and not running: suspended, crashed, or stopped by a full disk.
    Paused,
    /// Powered off.
    Off,
}

impl Display for Power {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The observed state of a machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MachineInfo {
    /// The machine's owner and name.
    pub machine: MachineRef,
    /// `false` if `ensure_machine` was interrupted and must be called again.
    pub complete: bool,
    /// The power state.
    pub power: Power,
    /// The IP address that the hypervisor reports for the machine's MAC. Required only if kprov does not assign
    /// addresses.
    #[serde(default)]
    pub address: Option<Ipv4Addr>,
    /// The names of the machine's snapshots.
    #[serde(default)]
    pub snapshots: Vec<String>,
}

/// Identifies one snapshot of one machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    /// The machine that has the snapshot.
    pub machine: MachineRef,
    /// The snapshot's name.
    pub name: String,
}

/// The result of verifying a snapshot whose disks are intact.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SnapshotIntegrity {
    /// The disks and any saved memory are undamaged.
    Intact,
    /// The saved memory cannot be loaded, for the given reason.
    MemoryDamaged(String),
}
