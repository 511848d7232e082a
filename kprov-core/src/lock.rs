//! Advisory locks on directories, between tasks and between processes.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::{Context, Result, fs};

/// A `flock` on a directory, which is released on drop or when the process exits.
///
/// There is no lock file, so the holder may rename or delete the directory.
#[derive(Debug)]
pub struct DirectoryLock {
    directory: File,
}

impl DirectoryLock {
    /// Waits for the exclusive lock on `path`. Returns `None` if the directory does not exist.
    pub async fn acquire(path: &Path) -> Result<Option<Self>> {
        let path = path.to_owned();
        let task =
            tokio::task::spawn_blocking(move || Self::acquire_with(&path, |directory| directory.lock().map(|()| true)));
        task.await.context("waiting for a directory lock")?
    }

    /// Creates the directory `path` with mode 0700 if it does not exist, and waits for its exclusive lock.
    pub async fn create_and_acquire(path: &Path) -> Result<Self> {
        loop {
            fs::private_dir(path)?;
            if let Some(lock) = Self::acquire(path).await? {
                return Ok(lock);
            }
        }
    }

    /// Takes the exclusive lock on `path` without waiting. Returns `None` if it is held or `path` does not exist.
    pub fn try_acquire(path: &Path) -> Result<Option<Self>> {
        Self::acquire_with(path, |directory| match directory.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        })
    }

    /// Blocks the thread until it has a shared lock on `path`. Returns `None` if the directory does not exist.
    pub fn acquire_shared(path: &Path) -> Result<Option<Self>> {
        Self::acquire_with(path, |directory| directory.lock_shared().map(|()| true))
    }

    /// Converts an exclusive lock to a shared one.
    pub fn downgrade(&self) -> Result<()> {
        self.directory.lock_shared().context("downgrading a directory lock")
    }

    /// Returns whether `path` names the locked directory.
    pub fn is_at(&self, path: &Path) -> Result<bool> {
        let compare_inodes = || -> io::Result<bool> {
            let locked = self.directory.metadata()?;
            let current = fs::if_present(path.metadata())?;
            Ok(current.is_some_and(|current| current.dev() == locked.dev() && current.ino() == locked.ino()))
        };
        compare_inodes().context(format_args!("reading the metadata of {}", path.display()))
    }

    fn acquire_with(path: &Path, lock: impl Fn(&File) -> io::Result<bool>) -> Result<Option<Self>> {
        let operation = format!("locking {}", path.display());
        loop {
            let Some(directory) = fs::if_present(File::open(path)).context(&operation)? else {
                return Ok(None);
            };
            if !lock(&directory).context(&operation)? {
                return Ok(None);
            }
            // The previous holder may have renamed or deleted the directory, and another process may have recreated it.
            let acquired = Self { directory };
            if acquired.is_at(path)? {
                return Ok(Some(acquired));
            }
        }
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // A child process between fork and exec shares the descriptor, so closing it would not release the lock.
        self.directory.unlock().ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exclusive_lock_conflicts_with_shared_lock() {
        let directory = tempfile::tempdir().unwrap();
        let shared = DirectoryLock::acquire_shared(directory.path()).unwrap().unwrap();
        assert!(DirectoryLock::acquire_shared(directory.path()).unwrap().is_some());
        assert!(DirectoryLock::try_acquire(directory.path()).unwrap().is_none());
        drop(shared);
        assert!(DirectoryLock::try_acquire(directory.path()).unwrap().is_some());
    }

    #[tokio::test]
    async fn waiter_locks_the_recreated_directory() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("locked");
        let first = DirectoryLock::create_and_acquire(&path).await.unwrap();
        let delete_and_release = async {
            tokio::task::yield_now().await;
            std::fs::remove_dir(&path).unwrap();
            drop(first);
        };
        let (second, ()) = tokio::join!(DirectoryLock::create_and_acquire(&path), delete_and_release);
        assert!(second.unwrap().is_at(&path).unwrap());
    }
}
