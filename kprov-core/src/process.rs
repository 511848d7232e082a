//! Finds and runs programs on the host.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use tokio::process::Command;

use crate::{Context, Error, Result};

/// Finds a program on `PATH`, or in the `sbin` directories that an ordinary user's `PATH` leaves out.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .filter(|directory| directory.is_absolute())
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|directory| directory.join(program))
        .find(|file| {
            file.metadata()
                .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
        })
}

/// Runs `command` to completion and returns its standard output. On failure, the error includes its output.
pub async fn run(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    tracing::debug!(
        "running {}",
        crate::secret::mask_url_credentials(&format!("{:?}", command.as_std()))
    );
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output
        .context(format_args!("starting {program}"))
        .map_err(|error| error.fix("run `kprov doctor`"))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    if !output.status.success() {
        let error = Error::failed(format!("{program} ended with {}", output.status));
        return Err(error.output(&stdout).output(&String::from_utf8_lossy(&output.stderr)));
    }
    Ok(stdout)
}

/// Returns the command that installs a package on this host, given its Debian name `deb` and its Fedora name `rpm`.
pub fn install_command(deb: &str, rpm: &str) -> String {
    if find("apt-get").is_none() && find("dnf").is_some() {
        format!("sudo dnf install {rpm}")
    } else {
        format!("sudo apt-get install {deb}")
    }
}
