//! The names of cache entries and of their files.

use std::fmt::{self, Display};
use std::path::Path;

use kprov_core::id::ImageId;
use kprov_core::secret::mask_url_credentials;
use serde::Serialize;

pub const CONTENT_FILE: &str = "content";
pub const TITLE_FILE: &str = "title";
pub const INTEGRITY_FILE: &str = "integrity.json";

/// The type of a cache entry. Its lower-case name is the entry's parent directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EntryKind {
    /// A node image.
    Baked,
    /// An OS image.
    Base,
    /// An archive of container images.
    Containers,
    /// A downloaded file.
    Download,
    /// A file that was extracted from packages, or built from other entries.
    Extract,
    /// An entry that is being built, or whose build was killed.
    Partial,
}

impl EntryKind {
    pub(crate) const ALL: [Self; 6] = [
        Self::Baked,
        Self::Base,
        Self::Containers,
        Self::Download,
        Self::Extract,
        Self::Partial,
    ];
}

impl Display for EntryKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub kind: EntryKind,
    pub id: ImageId,
}

impl Key {
    /// Hashes the serialized form of `inputs`. A change to that form invalidates existing caches and bundles.
    pub fn from_inputs(kind: EntryKind, inputs: &impl Serialize) -> Self {
        Self {
            kind,
            id: ImageId::of(inputs),
        }
    }

    pub fn baked(id: ImageId) -> Self {
        Self {
            kind: EntryKind::Baked,
            id,
        }
    }

    pub fn base(id: ImageId) -> Self {
        Self {
            kind: EntryKind::Base,
            id,
        }
    }
}

/// Reads an entry's title. A title that an earlier release wrote may contain the credentials of an `os.url`.
pub fn read_title(entry: &Path) -> String {
    match std::fs::read_to_string(entry.join(TITLE_FILE)) {
        Ok(title) => mask_url_credentials(&title),
        Err(_) => "unfinished".to_owned(),
    }
}
