//! Helpers for file names, temporary files and JSON files.

use std::io::ErrorKind;
use std::path::Path;

use kprov_core::{Context, Result, fs};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Returns whether `name` is a temporary file that an interrupted [`fs::write_private`] leaves.
pub fn is_temporary(name: &str) -> bool {
    name.starts_with(".tmp")
}

/// Removes `directory` if it exists and is empty.
pub fn remove_if_empty(directory: &Path) -> Result<()> {
    match std::fs::remove_dir(directory) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) => Ok(()),
        result => result.context(format_args!("removing {}", directory.display())),
    }
}

/// Returns the last component of `path`, if it is UTF-8.
pub fn get_file_name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

/// Reads and deserializes `file`. Returns `None` if it does not exist.
pub fn read_json<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    let result = std::fs::read(file).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
    fs::if_present(result).context(format_args!("reading {}", file.display()))
}

/// Replaces `file` atomically with the JSON encoding of `value`.
pub fn write_json(file: &Path, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec_pretty(value).context(format_args!("writing {}", file.display()))?;
    fs::write_private(file, json)
}
