//! The state directory and the cache directory.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use etcetera::base_strategy::Xdg;
use kprov_core::{Context, Error, Result, fs};

/// Returns the value of the environment variable `variable`, or else `kprov` under the XDG directory of `get_base`.
pub fn resolve_directory(variable: &str, get_base: fn(&Xdg) -> PathBuf) -> Result<PathBuf> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty());
    let directory = match value.map(PathBuf::from) {
        Some(path) if path.starts_with("~") => {
            let message = format!("{variable} is {}, whose `~` the shell did not expand", path.display());
            let help = "write $HOME for the home directory, or ./~ for a directory named ~";
            return Err(Error::bad_input(message).fix(help));
        }
        Some(path) => std::path::absolute(path).context(variable)?,
        None => {
            let xdg = Xdg::new()
                .context("finding your home directory")
                .map_err(|error| error.fix(format!("set {variable}")))?;
            get_base(&xdg).join("kprov")
        }
    };
    if rustix::process::geteuid().is_root()
        && let Some((path, uid)) = find_non_root_owner(&directory)?
    {
        let message = format!(
            "{} belongs to the user {uid}, who could not use the files that root writes there",
            path.display()
        );
        let help = format!("run kprov as that user, or set {variable} to a directory that root owns");
        return Err(Error::bad_input(message).fix(help));
    }
    Ok(directory)
}

/// Returns the path and uid of an entry of `directory` that a non-root user owns. If `directory` is empty or missing,
/// returns its nearest existing ancestor if `SUDO_UID` owns that. An empty directory of any other user is accepted,
/// because a volume that is mounted into a container is one.
fn find_non_root_owner(directory: &Path) -> Result<Option<(PathBuf, u32)>> {
    let get_owner = |path: &Path| Some((path.to_owned(), path.symlink_metadata().ok()?.uid()));
    let entries = fs::entries(directory)?;
    if !entries.is_empty() {
        return Ok(entries
            .iter()
            .filter_map(|path| get_owner(path))
            .find(|(_, uid)| *uid != 0));
    }
    let sudo_uid: Option<u32> = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok());
    Ok(directory
        .ancestors()
        .find_map(get_owner)
        .filter(|(_, uid)| *uid != 0 && Some(*uid) == sudo_uid))
}
