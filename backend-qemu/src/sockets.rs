//! Unix sockets in a cluster's directory.
//!
//! A socket address holds 107 bytes, and the directory's path can be longer. So a daemon binds relative to its working
//! directory, and a client connects through a descriptor of the directory.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kprov_core::id::ClusterId;
use kprov_core::{Context, Error, Result, fs};
use tokio::net::UnixStream;

use crate::qmp::Qmp;

/// The switch connects to every socket in its directory that has this extension.
pub const PORT_EXTENSION: &str = "net";
const BACKLOG_RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// The sockets of one QEMU.
#[derive(Debug)]
pub struct Sockets {
    pub monitor: PathBuf,
    pub port: PathBuf,
}

impl Sockets {
    /// A machine's name is too long for a socket path, so its digest is used instead.
    pub fn for_machine(directory: &Path, name: &str) -> Self {
        Self::new(&directory.join(&kprov_core::id::sha256(name)[..16]))
    }

    pub fn for_uplink(directory: &Path) -> Self {
        Self::new(&directory.join("uplink"))
    }

    fn new(stem: &Path) -> Self {
        Self {
            monitor: stem.with_extension("qmp"),
            port: stem.with_extension(PORT_EXTENSION),
        }
    }

    pub fn exist(&self) -> bool {
        self.monitor.exists() && self.port.exists()
    }

    /// Starts a QMP session once both sockets exist. QEMU creates the port asynchronously, sometimes after QMP
    /// responds.
    pub async fn connect(&self) -> Result<Qmp> {
        if !self.port.exists() {
            return Err(Error::unavailable(format!(
                "the socket {} does not exist",
                self.port.display()
            )));
        }
        Qmp::negotiate(connect_socket(&self.monitor).await?).await
    }

    pub fn remove(&self) -> Result<()> {
        fs::remove(&self.monitor)?;
        fs::remove(&self.port)
    }

    /// Makes the port visible to a switch that scans `switch_directory`.
    pub fn link_port(&self, switch_directory: &Path) -> Result<()> {
        let link = switch_directory.join(self.port.file_name().unwrap_or_default());
        if link == self.port || link.read_link().is_ok_and(|target| target == self.port) {
            return Ok(());
        }
        fs::remove(&link)?;
        std::os::unix::fs::symlink(&self.port, &link).context(format_args!("creating {}", link.display()))
    }
}

/// Connects to a socket whose path has any length. It waits while the listener's backlog is full.
pub async fn connect_socket(socket: &Path) -> Result<UnixStream> {
    let connect = async {
        let directory = File::open(socket.parent().unwrap_or(socket))?;
        let address =
            Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(socket.file_name().unwrap_or_default());
        loop {
            match UnixStream::connect(&address).await {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    tokio::time::sleep(BACKLOG_RETRY_INTERVAL).await
                }
                result => return result,
            }
        }
    };
    connect
        .await
        .map_err(|error| Error::unavailable(format!("connecting to {}: {error}", socket.display())))
}

/// The socket directory of daemons that kprov 0.1.0 started.
pub fn find_legacy_directory(cluster: ClusterId) -> Option<PathBuf> {
    Some(fs::find_legacy_socket_directory()?.join(format!("qemu-{cluster}")))
}
