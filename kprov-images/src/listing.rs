//! Listing and pruning of cache entries and build directories.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use kprov_core::id::ImageId;
use kprov_core::{Result, fs};
use serde::Serialize;

use crate::cache::entry::{CONTENT_FILE, INTEGRITY_FILE, TITLE_FILE, read_title};
use crate::cache::{EntryKind, Store};
use crate::sources::debian::build_directory;

/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

/// One row of the cache's listing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CacheEntry {
    /// The name of the entry's directory. For a base or a baked image, that is its `ImageId`.
    pub id: String,
    /// The entry's type.
    pub kind: EntryKind,
    /// A description of the content, such as `kubeadm 1.34.3`.
    pub title: String,
    /// The allocated disk space.
    pub bytes: u64,
    /// The time since the content was built, downloaded or copied. `None` if the entry has no content yet.
    pub age_seconds: Option<u64>,
}

pub fn list_entries(store: &Store) -> Result<Vec<CacheEntry>> {
    let mut entries = Vec::new();
    for kind in EntryKind::ALL {
        for directory in list_directories(store, kind)? {
            entries.push(CacheEntry {
                id: get_file_name(&directory),
                kind,
                title: read_title(&directory),
                bytes: measure_disk_usage(&directory),
                age_seconds: read_age_seconds(&directory),
            });
        }
    }
    Ok(entries)
}

pub fn remove_entry(store: &Store, entry: &CacheEntry) -> Result<bool> {
    let directories = list_directories(store, entry.kind)?;
    match directories
        .iter()
        .find(|directory| get_file_name(directory) == entry.id)
    {
        Some(directory) if directory.starts_with(&store.directory) => store.remove_unused_entry(directory),
        Some(directory) => build_directory::remove_if_unlocked(directory),
        None => Ok(true),
    }
}

fn list_directories(store: &Store, kind: EntryKind) -> Result<Vec<PathBuf>> {
    let mut directories = fs::entries(&store.get_kind_directory(kind))?;
    directories.retain(|path| is_entry(kind, path));
    if kind == EntryKind::Partial {
        directories.extend(build_directory::list_directories(&store.directory)?);
    }
    Ok(directories)
}

/// Whether kprov created `path`, according to its name and its files' names. Nothing else is listed or removed.
fn is_entry(kind: EntryKind, path: &Path) -> bool {
    if !path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        return false;
    }
    let is_id = |text: &str| text.parse::<ImageId>().is_ok();
    let name = get_file_name(path);
    if kind == EntryKind::Partial {
        return EntryKind::ALL
            .iter()
            .any(|kind| name.strip_prefix(&format!("{kind}-")).is_some_and(is_id));
    }
    is_id(&name) && fs::entries(path).is_ok_and(|files| files.iter().all(|file| is_entry_file(file)))
}

fn is_entry_file(path: &Path) -> bool {
    let name = get_file_name(path);
    [CONTENT_FILE, TITLE_FILE, INTEGRITY_FILE].contains(&name.as_str()) || name.starts_with(".tmp")
}

fn get_file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Uses the content's modification time, which a bundle preserves. A time in the future gives 0.
fn read_age_seconds(entry: &Path) -> Option<u64> {
    let modification_time = entry.join(CONTENT_FILE).metadata().ok()?.modified().ok()?;
    Some(modification_time.elapsed().unwrap_or_default().as_secs())
}

/// Skips files that are unreadable or are removed concurrently.
fn measure_disk_usage(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::entries(path)
            .unwrap_or_default()
            .iter()
            .map(|child| measure_disk_usage(child))
            .sum(),
        Ok(metadata) => metadata.blocks() * BLOCK_BYTES,
        Err(_) => 0,
    }
}
