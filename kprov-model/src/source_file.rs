//! The cluster file that a cluster or an add-on came from.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use kprov_core::{Context, Result};
use serde::{Deserialize, Serialize};

/// The path and identity of a cluster file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceFile {
    /// The absolute path. Bytes that are not UTF-8 are replaced.
    pub path: PathBuf,
    /// The inode number and birth time of the file's directory, which a rename preserves.
    directory_id: Option<(u64, SystemTime)>,
}

impl SourceFile {
    /// Identifies the file at `file`.
    pub fn from_path(file: &Path) -> Result<Self> {
        let file = std::path::absolute(file).context(file.display())?;
        // The file itself may be a link that several directories share, with relative paths that differ for each.
        let directory = file.parent().unwrap_or(&file).canonicalize().context(file.display())?;
        let metadata = directory.metadata().context(directory.display())?;
        Ok(Self {
            path: directory
                .join(file.file_name().unwrap_or_default())
                .to_string_lossy()
                .into_owned()
                .into(),
            directory_id: metadata.created().ok().map(|created| (metadata.ino(), created)),
        })
    }

    /// Returns whether the file exists, and `true` if that cannot be determined.
    pub fn exists(&self) -> bool {
        self.path.try_exists().unwrap_or(true)
    }

    /// Returns whether this is `previous`, after its directory was renamed.
    pub fn was_moved_from(&self, previous: &Self) -> bool {
        self.directory_id.is_some()
            && self.directory_id == previous.directory_id
            && self.path.file_name() == previous.path.file_name()
    }
}
