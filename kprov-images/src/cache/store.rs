//! Lookup and removal of published entries.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kprov_core::lock::DirectoryLock;
use kprov_core::{Context, Result, fs};
use parking_lot::Mutex;

use super::entry::{CONTENT_FILE, EntryKind, Key};
use super::generations::Generations;
use super::integrity;

pub const UNWRITABLE_HELP: &str = "set KPROV_CACHE to a directory that you can write to";
/// The parent of each backend's `Config::cache_dir`.
const BACKENDS_DIRECTORY: &str = "backends";

#[derive(Clone, Debug)]
pub struct Store {
    pub directory: PathBuf,
    pub generations: Generations,
    /// The shared locks on the entries that `find_content` has returned, by directory.
    used_entries: Arc<Mutex<HashMap<PathBuf, DirectoryLock>>>,
}

impl Store {
    pub fn new(directory: PathBuf) -> Self {
        let directory = std::path::absolute(&directory).unwrap_or(directory);
        Self {
            generations: Generations::new(directory.join("generations")),
            directory,
            used_entries: Arc::default(),
        }
    }

    /// Returns the key of the current generation of an entry that is built from Debian's packages.
    pub fn resolve_key(&self, first_key: Key) -> Key {
        Key {
            id: self.generations.resolve_id(first_key.id),
            ..first_key
        }
    }

    pub fn get_kind_directory(&self, kind: EntryKind) -> PathBuf {
        self.directory.join(kind.to_string())
    }

    pub fn get_entry_directory(&self, key: Key) -> PathBuf {
        self.get_kind_directory(key.kind).join(key.id.to_string())
    }

    pub fn get_content_path(&self, key: Key) -> PathBuf {
        self.get_entry_directory(key).join(CONTENT_FILE)
    }

    /// Lists the directories of the entries that [`Store::find_content`] has returned.
    pub fn list_used_entries(&self) -> Vec<PathBuf> {
        self.used_entries.lock().keys().cloned().collect()
    }

    pub fn has_intact_entry(&self, key: Key) -> bool {
        self.get_content_path(key).is_file() && self.find_damage(key).is_ok_and(|damage| damage.is_none())
    }

    /// Takes the shared lock of an entry, if the entry exists.
    fn lock_entry(&self, key: Key) -> Result<Option<DirectoryLock>> {
        let lock = DirectoryLock::acquire_shared(&self.get_entry_directory(key))?;
        Ok(lock.filter(|_| self.get_content_path(key).is_file()))
    }

    /// Describes the damage to an entry, if it exists and has any.
    pub fn find_damage(&self, key: Key) -> Result<Option<String>> {
        let Some(_lock) = self.lock_entry(key)? else {
            return Ok(None);
        };
        integrity::find_damage(key.kind, &self.get_entry_directory(key))
    }

    /// Returns the path of an intact entry's content, and keeps a shared lock so that no other process removes it.
    pub fn find_content(&self, key: Key) -> Result<Option<PathBuf>> {
        let Some(lock) = self.lock_entry(key)? else {
            return Ok(None);
        };
        let entry = self.get_entry_directory(key);
        if integrity::find_damage(key.kind, &entry)?.is_some() {
            return Ok(None);
        }
        self.used_entries.lock().insert(entry, lock);
        Ok(Some(self.get_content_path(key)))
    }

    /// Removes a damaged entry even if it is in use, with the hard links to its content in the backends' caches.
    pub fn remove_damaged_entry(&self, entry: &Path) -> Result<()> {
        let content = entry.join(CONTENT_FILE);
        if let Some(metadata) = fs::if_present(content.metadata()).context(content.display())? {
            remove_hard_links(&metadata, &self.directory.join(BACKENDS_DIRECTORY))?;
        }
        self.used_entries.lock().remove(entry);
        remove_entry_files(entry)
    }

    /// Removes a published or partial entry. Returns `false` if another process holds its lock.
    pub fn remove_unused_entry(&self, entry: &Path) -> Result<bool> {
        self.used_entries.lock().remove(entry);
        let Some(_lock) = DirectoryLock::try_acquire(entry)? else {
            return Ok(!entry.exists());
        };
        remove_entry_files(entry)?;
        Ok(true)
    }
}

/// Removes the content first, so that the entry counts as absent if the removal is interrupted.
fn remove_entry_files(entry: &Path) -> Result<()> {
    fs::remove(&entry.join(CONTENT_FILE))?;
    fs::remove(entry)
}

/// Removes every hard link under `directory` to the inode of `target`.
fn remove_hard_links(target: &Metadata, directory: &Path) -> Result<()> {
    for path in fs::entries(directory)? {
        if path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            remove_hard_links(target, &path)?;
        } else if let Some(metadata) = fs::if_present(path.metadata()).context(path.display())?
            && metadata.dev() == target.dev()
            && metadata.ino() == target.ino()
        {
            fs::remove(&path)?;
        }
    }
    Ok(())
}
