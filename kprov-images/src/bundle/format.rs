//! The members of a bundle.
//!
//! The format marker comes first, and then the optional manifest. Each entry follows as `<kind>/<id>/title`, and then
//! as `<kind>/<id>/<the SHA-256 of its content>`.

use kprov_core::id::ImageId;
use serde::{Deserialize, Serialize};

use crate::cache::generations::GenerationMap;

/// The name of the first member, which contains the format's version.
pub const FORMAT_MARKER: &str = "kprov-bundle-1";
pub const MANIFEST_MEMBER: &str = "manifest.json";

/// A baked node image in a bundle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BundledImage {
    /// The id of the image's cache entry.
    pub id: ImageId,
    /// The title of the image's cache entry, such as `kubeadm 1.34.3`.
    pub title: String,
    /// The caller's opaque description of what the image was built from. It is `None` if no manifest lists the image.
    pub inputs: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub images: Vec<BundledImage>,
    /// Without these, a cache would not find the refreshed entries.
    #[serde(default, skip_serializing_if = "GenerationMap::is_empty")]
    pub generations: GenerationMap,
}
