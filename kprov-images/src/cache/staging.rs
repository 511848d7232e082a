//! Building and publishing entries.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kprov_core::lock::DirectoryLock;
use kprov_core::{Context, Error, Result, fs, progress};

use super::entry::{CONTENT_FILE, EntryKind, Key, TITLE_FILE};
use super::integrity::IntegrityRecord;
use super::store::{Store, UNWRITABLE_HELP};
use crate::blocking::run_blocking;

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub enum CacheLookup {
    /// The path of the entry's content.
    Hit(PathBuf),
    Miss(StagingEntry),
}

/// Returns an entry's content, or else the exclusive lock to build it.
pub async fn find_or_stage(store: &Store, key: Key) -> Result<CacheLookup> {
    if let Some(content) = store.find_content(key)? {
        return Ok(CacheLookup::Hit(content));
    }
    let staging = StagingEntry::acquire(store, key).await?;
    // The previous holder of the lock may have published the entry.
    match store.find_content(key)? {
        Some(content) => Ok(CacheLookup::Hit(content)),
        None => Ok(CacheLookup::Miss(staging)),
    }
}

/// Returns an entry's content, which `build` writes if the entry is absent.
pub async fn get_or_build<F: Future<Output = Result<()>>>(
    store: &Store,
    key: Key,
    title: &str,
    build: impl FnOnce(PathBuf) -> F,
) -> Result<PathBuf> {
    let staging = match find_or_stage(store, key).await? {
        CacheLookup::Hit(content) => return Ok(content),
        CacheLookup::Miss(staging) => staging,
    };
    build(staging.get_content_path()).await?;
    staging.finish(title, |_| Ok(())).await
}

/// An entry that is being built. It is removed on drop unless it was published.
#[derive(Debug)]
pub struct StagingEntry {
    store: Store,
    key: Key,
    directory: PathBuf,
    lock: DirectoryLock,
}

impl StagingEntry {
    /// Waits for the exclusive lock to build an entry, and removes the published entry if that is damaged.
    pub async fn acquire(store: &Store, key: Key) -> Result<Self> {
        let directory = store
            .get_kind_directory(EntryKind::Partial)
            .join(format!("{}-{}", key.kind, key.id));
        let lock = wait_for_lock(&directory, key).await?;
        for stale_file in fs::entries(&directory)? {
            fs::remove(&stale_file)?;
        }
        let staging = Self {
            store: store.clone(),
            key,
            directory,
            lock,
        };
        if let Some(damage) = store.find_damage(key)? {
            progress::note(format!(
                "replacing the damaged {} entry {}: {damage}",
                key.kind,
                key.id.short()
            ));
            store.remove_damaged_entry(&store.get_entry_directory(key))?;
        }
        Ok(staging)
    }

    pub fn get_content_path(&self) -> PathBuf {
        self.directory.join(CONTENT_FILE)
    }

    /// Runs `finalize` with the content's path on the blocking thread pool, and publishes the entry. The lock is held
    /// until `finalize` returns, even if the caller is cancelled.
    pub async fn finish(
        self,
        title: &str,
        finalize: impl FnOnce(&Path) -> Result<()> + Send + 'static,
    ) -> Result<PathBuf> {
        let title = title.to_owned();
        run_blocking(move || {
            finalize(&self.get_content_path())?;
            self.publish(&title)
        })
        .await
    }

    /// Publishes the entry durably, and returns the path of its content. An existing intact entry is not replaced.
    pub fn publish(self, title: &str) -> Result<PathBuf> {
        if let Some(content) = self.store.find_content(self.key)? {
            return Ok(content);
        }
        let kind_directory = self.store.get_kind_directory(self.key.kind);
        let entry = self.store.get_entry_directory(self.key);
        fs::write_private(&self.directory.join(TITLE_FILE), title)?;
        IntegrityRecord::compute(&self.directory)?.write(&self.directory)?;
        fs::private_dir(&kind_directory)?;
        fs::remove(&entry)?;
        let rename_durably = || -> io::Result<()> {
            File::open(self.get_content_path())?.sync_all()?;
            std::fs::rename(&self.directory, &entry)?;
            File::open(&kind_directory)?.sync_all()
        };
        rename_durably().context(format_args!("adding {title} to the cache"))?;
        self.lock.downgrade()?;
        self.store
            .find_content(self.key)?
            .ok_or_else(|| Error::unavailable(format!("{title} was removed from the cache")))
    }
}

impl Drop for StagingEntry {
    fn drop(&mut self) {
        if self.lock.is_at(&self.directory).unwrap_or(false) {
            // After a failure the directory is listed as partial, and the next build of this entry empties it.
            fs::remove(&self.directory).ok();
        }
    }
}

/// Polls instead of blocking a thread, which would delay the exit of a cancelled run until the other build ends.
async fn wait_for_lock(directory: &Path, key: Key) -> Result<DirectoryLock> {
    let mut has_reported = false;
    loop {
        fs::private_dir(directory).map_err(|error| error.fix(UNWRITABLE_HELP))?;
        if let Some(lock) = DirectoryLock::try_acquire(directory)? {
            return Ok(lock);
        }
        if !has_reported {
            progress::note(format!(
                "waiting for another build of the {} entry {}",
                key.kind,
                key.id.short()
            ));
            has_reported = true;
        }
        tokio::time::sleep(LOCK_POLL_INTERVAL).await;
    }
}
