//! The traits and types that a hypervisor backend implements.

mod hypervisor;
mod image;
mod machine;
mod methods;
mod network;
mod platform;
mod settings;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
pub use hypervisor::{Capabilities, Demand, Finding, Hypervisor, Inventory, Observation, Reach, Severity, Template};
pub use image::{Capture, DiskFormat, ImageInfo, ImageSpec};
pub use machine::{
    BootData, CloudInit, EMULATED_SMBIOS_FAMILY, Firmware, Links, MachineInfo, MachineRef, MachineSize, MachineSpec,
    Power, Snapshot, SnapshotIntegrity, select_emulated_cpu_model,
};
pub use network::{HostEntry, NetworkInfo, NetworkSpec, PortRef, Route, SshHop};
pub use platform::VspherePlatform;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use settings::{NETWORK_SETTING, PORTS_SETTING, PUBLIC_ADDRESS_SETTING};

use crate::id::{ClusterId, ImageId, Owner};
use crate::{Error, Result};

/// A kind of hypervisor: the factory of its [`Provider`]s.
pub trait Backend: Send + Sync {
    /// Returns the backend's name, version and settings schema.
    fn about(&self) -> About;

    /// Creates a provider for one entry of `hypervisors:`. It must open no connection, since `validate` also calls it.
    ///
    /// An error about a setting names its key with [`Error::at`], relative to the entry.
    fn configure(&self, config: Config) -> Result<Arc<dyn Provider>>;
}

/// A backend's metadata.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct About {
    /// The value of `--backend`: lower-case letters, digits and hyphens.
    pub name: String,
    /// The backend's version, for display.
    pub version: String,
    /// The JSON Schema of the backend's settings. kprov validates the cluster file against it, and reports the line.
    ///
    /// A string's `format` may be `size`, `mac`, `ipv4`, `cidr`, `uri`, or `path` for a file on this host, which
    /// arrives absolute. A value that is `writeOnly` is never shown.
    pub settings_schema: Value,
}

impl About {
    /// Creates the metadata, with the schema of the type `Settings`.
    pub fn new<Settings: schemars::JsonSchema>(name: &str, version: &str) -> Self {
        let settings_schema = schemars::schema_for!(Settings).to_value();
        Self {
            name: name.to_owned(),
            version: version.to_owned(),
            settings_schema,
        }
    }
}

/// The input of [`Backend::configure`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// An object that is valid against [`About::settings_schema`].
    pub settings: Value,
    /// The backend's directory for persistent cluster data. It may not exist yet.
    pub data_dir: PathBuf,
    /// The backend's directory for data that may be deleted at any time. It may not exist yet.
    pub cache_dir: PathBuf,
}

impl Config {
    /// Deserializes the settings. A mismatch is [`BadInput`](crate::ErrorKind::BadInput).
    pub fn settings<Settings: serde::de::DeserializeOwned>(&self) -> Result<Settings> {
        Settings::deserialize(&self.settings).map_err(|error| Error::bad_input(error.to_string()))
    }
}

/// Manages individual resources on one hypervisor.
///
/// The contract of every call:
///
/// - **It is idempotent.** If the process died during the call, a repeated call completes the operation.
/// - **It tags each resource that it creates** with the owner's id, in the operation that creates the resource.
/// - **It modifies no resource without that owner tag.** A call that reads or deletes treats such a resource as absent.
///   A call that creates returns [`Conflict`](crate::ErrorKind::Conflict) if it collides with one.
/// - **A connection failure never means that a resource is absent.** It is
///   [`Unavailable`](crate::ErrorKind::Unavailable), the only kind that the engine retries. So an authentication
///   failure must have another kind.
/// - It returns when the hypervisor has completed the operation. It does not wait for a guest.
/// - Calls for different machines run concurrently.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Returns the features that the backend supports with its settings. Opens no connection.
    fn capabilities(&self) -> Capabilities;

    /// Returns the hypervisor's identity and capacity. Every command calls this method, so it must be fast.
    async fn describe(&self) -> Result<Hypervisor>;

    /// Reports every problem that would prevent creating the requested resources. Read-only. `doctor` prints the
    /// findings, and `up` checks them before it creates a machine.
    async fn diagnose(&self, _demand: Demand) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// Lists the resources with the owner tag of `cluster`, or of any cluster if it is `None`. Read-only.
    async fn inventory(&self, cluster: Option<ClusterId>) -> Result<Inventory>;

    /// As [`inventory`](Self::inventory), for a backend that can fail to observe single machines. kprov calls it
    /// instead, given [`Capabilities::reports_unknown_power`]. kprov never starts a machine whose power is unknown, and
    /// touches it only to shut it down or delete it at the user's request.
    async fn observe_cluster(&self, _cluster: ClusterId) -> Result<Observation> {
        Err(Error::unsupported("this backend does not report unknown power states"))
    }

    /// Lists the complete images. They belong to no cluster.
    async fn images(&self) -> Result<Vec<ImageInfo>>;

    /// Imports a file on this host as an image. The image does not depend on the file afterwards.
    async fn ensure_image(&self, image: ImageSpec) -> Result<()>;

    /// Creates an image from the first disk of a powered-off machine. The engine then deletes the machine, and may
    /// delete its base image.
    async fn capture_image(&self, capture: Capture) -> Result<()>;

    /// Deletes an image. One that a machine depends on is a [`Conflict`](crate::ErrorKind::Conflict).
    async fn delete_image(&self, image: ImageId) -> Result<()>;

    /// Creates and starts the resources that a cluster's machines share: its network, and any pool or folder.
    async fn ensure_network(&self, network: NetworkSpec) -> Result<NetworkInfo>;

    /// Creates a powered-off machine, or completes a partially created one. A complete machine is left unchanged.
    async fn ensure_machine(&self, machine: MachineSpec) -> Result<MachineInfo>;

    /// Changes a machine from any power state to `power`. [`Power::Off`] is a forced power-off.
    /// An absent machine is [`NotFound`](crate::ErrorKind::NotFound).
    async fn set_power(&self, machine: MachineRef, power: Power) -> Result<()>;

    /// Resizes a powered-off machine. A disk is never shrunk.
    async fn resize_machine(&self, _machine: MachineRef, _size: MachineSize) -> Result<()> {
        Err(Error::unsupported("this backend does not support resizing machines"))
    }

    /// Deletes a machine in any state, with the disks that kprov created for it and no others.
    async fn delete_machine(&self, machine: MachineRef) -> Result<()>;

    /// Deletes every remaining resource with the cluster's owner tag, after its machines are deleted. Pre-existing
    /// resources are kept, and so is a kprov-created pool or folder that contains a foreign resource.
    async fn delete_cluster(&self, owner: Owner) -> Result<()>;

    /// Returns the route from this host to a machine's TCP port. The route stays stable whenever possible.
    async fn route(&self, port: PortRef) -> Result<Route> {
        Ok(Route {
            address: (port.address, port.port).into(),
            via: None,
        })
    }

    /// Returns at most the last `max_bytes` of a machine's serial console output. Needs [`Capabilities::console`].
    async fn console(&self, _machine: MachineRef, _max_bytes: u32) -> Result<String> {
        Err(Error::unsupported("this backend does not support console logs"))
    }

    /// Saves a snapshot, unless the machine has one of that name. Needs [`Capabilities::snapshots`].
    async fn save_snapshot(&self, _snapshot: Snapshot, _with_memory: bool) -> Result<()> {
        Err(build_snapshots_unsupported_error())
    }

    /// Checks that a snapshot is complete, and changes nothing. A missing or damaged disk is an error.
    async fn verify_snapshot(&self, _snapshot: Snapshot) -> Result<SnapshotIntegrity> {
        Err(Error::unsupported("this backend does not support verifying snapshots"))
    }

    /// Restores a snapshot without its memory. The machine is then off.
    async fn restore_snapshot_disks(&self, _snapshot: Snapshot) -> Result<()> {
        Err(Error::unsupported(
            "this backend does not support restoring only a snapshot's disks",
        ))
    }

    /// Restores a snapshot. The machine is then off, or has the snapshot's memory and is paused or on.
    async fn restore_snapshot(&self, _snapshot: Snapshot) -> Result<()> {
        Err(build_snapshots_unsupported_error())
    }

    /// Deletes a snapshot. Succeeds if the snapshot or its machine does not exist.
    async fn delete_snapshot(&self, _snapshot: Snapshot) -> Result<()> {
        Err(build_snapshots_unsupported_error())
    }

    /// Creates an independent machine in the state of the restored snapshot, with the same MAC address. The network of
    /// the target's cluster exists. A complete machine is left unchanged.
    async fn clone_machine(&self, _snapshot: Snapshot, _target: MachineRef) -> Result<()> {
        Err(Error::unsupported("this backend does not support cloning machines"))
    }

    /// Returns the details and credentials with which a cluster manages its own resources on the hypervisor.
    /// [`Capabilities::platform`] determines the format, such as [`VspherePlatform`].
    async fn platform(&self, _owner: Owner) -> Result<Value> {
        Err(Error::unsupported("this backend does not support platform integration"))
    }

    /// Ends any session. It is the last call.
    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

fn build_snapshots_unsupported_error() -> Error {
    Error::unsupported("this backend does not support snapshots")
}
