//! How and where mmdebstrap runs.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const SUITE: &str = "trixie";
pub const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub fn build_command() -> Command {
    let mut command = Command::new("mmdebstrap");
    command.current_dir("/").env_remove("TMPDIR");
    command
}

/// Returns a command that runs its arguments as root of the user namespace that owns the root file systems.
pub fn build_unshare_command() -> Command {
    let mut command = build_command();
    command.arg("--unshare-helper");
    command
}

/// Returns `TMPDIR` if every user can traverse it, or else `/var/tmp`, since `/tmp` is often small.
pub fn get_temporary_directory() -> PathBuf {
    let is_world_traversable = |path: &Path| path.metadata().is_ok_and(|metadata| metadata.mode() & 0o001 != 0);
    if let Some(path) = std::env::var_os("TMPDIR")
        && let Ok(directory) = std::fs::canonicalize(path)
        && directory.ancestors().all(is_world_traversable)
    {
        return directory;
    }
    PathBuf::from("/var/tmp")
}
