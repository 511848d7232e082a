//! What machines boot and what nodes run.

use std::fmt::{self, Display};
use std::path::PathBuf;

use kprov_core::secret::mask_url_credentials;
use serde::{Deserialize, Serialize};

/// What the nodes run. Each distro defines the valid values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Software {
    /// Without a leading `v`. It is a release line such as `1.35` until the first `up` has resolved the release.
    pub version: String,
    /// Where the binaries and images come from.
    pub source: String,
    /// The container runtime.
    pub runtime: String,
    /// The pod network.
    pub cni: String,
}

impl Software {
    /// The `cni` that consists of static routes to each [`Machine::pod_subnet`](super::Machine::pod_subnet).
    pub const ROUTED: &str = "routed";
}

/// The source of a base disk image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Os {
    /// The Debian image that kprov assembles.
    Builtin,
    /// The image that [`Bootstrapper::resolve_os_image`](crate::Bootstrapper::resolve_os_image) returns.
    Distro,
    /// A stock cloud image, by its name in the catalog.
    Catalog(String),
    /// A file, by its absolute path.
    File(PathBuf),
    /// A file to download.
    Url {
        /// The file's URL.
        url: String,
        /// The file's SHA-256, in hex.
        sha256: String,
    },
}

impl Display for Os {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Builtin => f.write_str("builtin"),
            Self::Distro => f.write_str("the distro's own OS"),
            Self::Catalog(name) => f.write_str(name),
            Self::Url { url, .. } => f.write_str(&mask_url_credentials(url)),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
