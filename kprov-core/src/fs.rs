//! File system helpers: private directories, atomic writes and idempotent removal.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::{Context, Result};

/// Creates a directory, and its missing parents, with mode 0700.
pub fn private_dir(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .context(format_args!("creating {}", path.display()))
}

/// Replaces a file durably and atomically, with mode 0600.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let directory = path
        .parent()
        .filter(|directory| !directory.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    private_dir(directory)?;
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(content.as_ref())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(directory)?.sync_all()
    };
    write().context(format_args!("writing {}", path.display()))
}

/// Maps [`io::ErrorKind::NotFound`] to `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Removes a file or a directory tree. Succeeds if `path` does not exist.
pub fn remove(path: &Path) -> Result<()> {
    let removal = std::fs::symlink_metadata(path).and_then(|metadata| {
        if metadata.is_dir() {
            std::fs::remove_dir_all(path)
        } else {
            std::fs::remove_file(path)
        }
    });
    if_present(removal).context(format_args!("removing {}", path.display()))?;
    Ok(())
}

/// Lists the entries of `directory` in name order. The list is empty if `directory` does not exist.
pub fn entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let listing = std::fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = if_present(listing)
        .context(format_args!("listing {}", directory.display()))?
        .unwrap_or_default();
    paths.sort();
    Ok(paths)
}

/// The directory that holds the sockets of processes which kprov 0.1.0 started, and which may still run. `None` unless
/// it is private to this user, since anyone can create that path.
pub fn find_legacy_socket_directory() -> Option<PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    let directory = PathBuf::from(format!("/tmp/kprov-{uid}"));
    let metadata = directory.symlink_metadata().ok()?;
    (metadata.is_dir() && metadata.uid() == uid && metadata.mode() & 0o077 == 0).then_some(directory)
}
