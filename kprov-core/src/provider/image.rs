//! The image types of the provider API.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::MachineRef;
use crate::id::ImageId;

/// The file format of a disk image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DiskFormat {
    /// qcow2 with no backing file and no external data file.
    Qcow2,
    /// A raw disk image.
    Raw,
    /// A tar archive of an OVF descriptor and its disks.
    Ova,
}

/// An image to import from a file on this host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImageSpec {
    /// The id to store the image under.
    pub id: ImageId,
    /// An immutable file in kprov's cache, so a hard link is equivalent to a copy.
    pub file: PathBuf,
    /// The format of `file`.
    pub format: DiskFormat,
}

/// An image that exists on the hypervisor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageInfo {
    /// The image's id.
    pub id: ImageId,
    /// The storage that the image uses, if known.
    pub bytes: Option<u64>,
}

/// A request to create an image from a machine's first disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Capture {
    /// The source machine, which is powered off.
    pub machine: MachineRef,
    /// The id of the new image.
    pub image: ImageId,
    /// A path on this host to which the image is also exported as a standalone qcow2 file, so that no other hypervisor
    /// has to bake it. An existing file is replaced.
    pub export_to: Option<PathBuf>,
}
