//! The key `okd` of a cluster file.

use std::path::PathBuf;

use kprov_addons::vsphere;
use kprov_core::secret::Secret;
use kprov_core::{Error, Result};
use kprov_model::layout::Layout;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    /// Your own `openshift-install`, of the cluster's version.
    #[schemars(extend("format" = "path"))]
    pub installer: Option<PathBuf>,
    /// Your own `oc`.
    #[schemars(extend("format" = "path"))]
    pub client: Option<PathBuf>,
    /// The pull secret, in JSON. OpenShift needs Red Hat's.
    pub pull_secret: Option<Secret>,
    /// The default is `vsphere` if every node is on one vSphere hypervisor.
    pub platform: Option<Platform>,
    /// Mirrors the release to the cluster's own registry first.
    pub mirror: bool,
    /// A BusyBox image for the smoke test of `up`.
    pub busybox_image: Option<String>,
    /// Merged into install-config.yaml, where `null` removes a key.
    pub install_config: Map<String, Value>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    None,
    Vsphere,
}

impl Settings {
    pub fn from_layout(layout: &Layout) -> Result<Self> {
        match Option::<Self>::deserialize(&layout.distro_settings) {
            Ok(settings) => Ok(settings.unwrap_or_default()),
            Err(error) => Err(Error::bad_input(error.to_string()).at(["okd"])),
        }
    }

    pub fn uses_vsphere_platform(&self, layout: &Layout) -> bool {
        vsphere::is_hosting_all_nodes(layout) && self.platform != Some(Platform::None)
    }
}
