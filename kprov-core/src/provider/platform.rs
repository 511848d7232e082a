//! The values that [`Provider::platform`](super::Provider::platform) returns, by platform.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The vCenter details that a cloud provider, a CSI driver or an installer needs. Inventory paths are absolute.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VspherePlatform {
    /// The host name or address of vCenter.
    pub server: String,
    /// The HTTPS port of vCenter.
    pub port: u16,
    /// The vCenter user name.
    pub user: String,
    /// The password of `user`.
    pub password: String,
    /// Whether certificate verification is disabled.
    pub insecure: bool,
    /// The thumbprint of vCenter's certificate.
    pub thumbprint: String,
    /// The datacenter's path, without the leading `/`.
    pub datacenter: String,
    /// The path of the compute resource.
    pub cluster: String,
    /// The path of the resource pool.
    pub resource_pool: String,
    /// The path of the datastore.
    pub datastore: String,
    /// The datastore's `ds://` URL, if vCenter reports one.
    pub datastore_url: Option<String>,
    /// The name of the port group.
    pub network: String,
    /// The path of the cluster's VM folder.
    pub folder: String,
    /// The path of an image's template is this prefix followed by the image id.
    pub image_prefix: String,
}

impl VspherePlatform {
    /// The value of [`Capabilities::platform`](super::Capabilities::platform) for this platform.
    pub const NAME: &str = "vsphere";
}

impl fmt::Debug for VspherePlatform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VspherePlatform")
            .field("server", &self.server)
            .finish_non_exhaustive()
    }
}
