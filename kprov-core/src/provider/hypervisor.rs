//! A hypervisor's capabilities, capacity, diagnostics and inventory.

use std::collections::BTreeMap;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::{MachineInfo, NetworkInfo};
use crate::Error;
use crate::id::ImageId;

/// The optional features of a backend. Construct it with `..Default::default()`, since fields are added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    /// The backend creates a network per cluster, with a CIDR that kprov chooses. Otherwise machines join an existing
    /// network, and get their addresses from the cluster file or from that network's DHCP server.
    pub creates_networks: bool,
    /// Supports [`Firmware::Uefi`](super::Firmware::Uefi).
    pub uefi: bool,
    /// Supports [`BootData::Ignition`](super::BootData::Ignition).
    pub ignition: bool,
    /// Supports [`Power::Paused`](super::Power::Paused).
    pub pause: bool,
    /// Implements [`console`](super::Provider::console).
    pub console: bool,
    /// Implements saving, restoring and deleting snapshots.
    pub snapshots: bool,
    /// Implements [`verify_snapshot`](super::Provider::verify_snapshot).
    pub verifies_snapshots: bool,
    /// Implements [`restore_snapshot_disks`](super::Provider::restore_snapshot_disks).
    pub restores_disks_only: bool,
    /// Implements [`observe_cluster`](super::Provider::observe_cluster).
    pub reports_unknown_power: bool,
    /// Supports [`Capture::export_to`](super::Capture::export_to).
    pub exports_images: bool,
    /// A machine is a linked clone of its image only if their disk sizes match, so images are baked at the machine's
    /// size.
    pub bakes_at_machine_size: bool,
    /// Implements [`resize_machine`](super::Provider::resize_machine).
    pub resizes: bool,
    /// Implements [`clone_machine`](super::Provider::clone_machine).
    pub clones: bool,
    /// Supports [`Links::networks`](super::Links::networks).
    pub further_networks: bool,
    /// Reads [`MachineSpec::is_stock_image`](super::MachineSpec::is_stock_image).
    pub stock_hardware: bool,
    /// Has the setting `ports`, a list of `{ host, machine, port }`, which kprov validates against the cluster's machines.
    pub publishes_ports: bool,
    /// Where machine addresses on a network that the backend creates are routable from.
    pub reached_from: Reach,
    /// This host proxies the guests' outbound connections, so guests reach whatever this host reaches.
    pub dials_from_this_host: bool,
    /// The host name or address at which other hosts reach a [`Links::published_udp`](super::Links::published_udp)
    /// port.
    pub publishes_at: Option<String>,
    /// The kind of [`platform`](super::Provider::platform) that a cluster can be given, such as `vsphere`.
    pub platform: Option<String>,
}

/// Where the addresses of a network's machines are routable from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    /// Only from within the network.
    #[default]
    Nowhere,
    /// Also from the host that runs kprov.
    ThisHost,
    /// Also from other hosts.
    Anywhere,
}

/// The identity and capacity of a hypervisor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hypervisor {
    /// A stable, unique identifier of the hypervisor. A cluster is pinned to it.
    pub identity: String,
    /// Guests run without hardware virtualisation.
    pub emulated: bool,
    /// The total memory for guests, if known.
    pub memory_mib: Option<u64>,
    /// The storage capacity, if known. Disks are thin-provisioned, so the value guides placement and is not a limit.
    pub disk_gib: Option<u64>,
    /// The maximum CPU count of one machine, if known.
    pub max_cpus: Option<u32>,
    /// The CIDRs that a new network must not overlap, including those of kprov's clusters.
    pub taken_ranges: Vec<Ipv4Net>,
    /// The template that the settings name, if any.
    pub template: Option<Template>,
    /// A warning that every command prints.
    pub warning: Option<String>,
}

/// A user-supplied image on the hypervisor, which replaces `os`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    /// Valid as [`MachineSpec::image`](super::MachineSpec::image). It changes when the template does.
    pub image: ImageId,
    /// The template's name, for display.
    pub name: String,
    /// If `false`, kprov clones the template unchanged and installs the software on each machine.
    pub bake: bool,
}

/// The resources that kprov is about to request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Demand {
    /// The number of machines.
    pub machines: u32,
    /// The number of those machines that are control plane nodes.
    pub control_planes: u32,
    /// The total memory of the machines.
    pub memory_mib: u64,
    /// The total virtual size of the disks. Thin-provisioned disks usually allocate far less.
    pub disk_gib: u64,
    /// Whether any machine uses UEFI.
    pub uefi: bool,
}

/// The severity of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The check passed.
    Ok,
    /// `up` can proceed, but the user should be told.
    Warning,
    /// `up` would fail.
    Problem,
}

/// The result of one `kprov doctor` check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// Whether the finding blocks `up`.
    pub severity: Severity,
    /// The description of the result.
    pub message: String,
    /// The command or action that resolves the finding, if any.
    pub fix: Option<String>,
}

impl Finding {
    /// Creates a [`Severity::Ok`] finding.
    pub fn ok(message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Ok,
            message: message.into(),
            fix: None,
        }
    }

    /// Creates a [`Severity::Warning`] finding.
    pub fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            severity: Severity::Warning,
            message: message.into(),
            fix: Some(fix.into()),
        }
    }

    /// Creates a [`Severity::Problem`] finding.
    pub fn problem(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            severity: Severity::Problem,
            ..Self::warning(message, fix)
        }
    }

    /// Checks that `program` is installed. `deb` and `rpm` are its Debian and Fedora package names.
    pub fn program(program: &str, deb: &str, rpm: &str) -> Self {
        match crate::process::find(program) {
            Some(path) => Self::ok(format!("{program} is at {}", path.display())),
            None => Self::problem(
                format!("{program} is not installed"),
                crate::process::install_command(deb, rpm),
            ),
        }
    }
}

/// Resources that have an owner tag. A cluster with any resource on the hypervisor has an entry in at least one list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    /// One entry per cluster that has a network, pool or folder.
    pub networks: Vec<NetworkInfo>,
    /// The machines, including incomplete ones.
    pub machines: Vec<MachineInfo>,
}

/// One cluster's resources, some of whose machines may be in an unknown power state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Observation {
    /// The cluster's resources.
    pub inventory: Inventory,
    /// The cause and the fix for each machine whose power state cannot be observed, by machine name. `inventory` lists
    /// such a machine too, and kprov ignores its `power`.
    pub unknown_power: BTreeMap<String, Error>,
}
