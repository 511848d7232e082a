//! The control sockets of multiplexed connections and tunnels.
//!
//! They are in the cluster's directory, which no cleanup job removes. `ssh` runs in that directory and gets relative
//! paths, since a socket's path holds only 107 bytes.

use std::path::Path;

use kprov_core::id::ClusterId;
use kprov_core::{Result, fs};
use tokio::process::Command;

use super::shell::ConnectionScope;

/// Relative to the cluster's directory.
pub const SOCKET_DIRECTORY: &str = "ssh";

/// Returns the prefix of the socket names in `scope`. It is the complete name for [`ConnectionScope::Shell`].
pub fn format_socket_prefix(cluster: ClusterId, scope: ConnectionScope<'_>) -> String {
    let hash_name = |machine: &str| hex::encode(&cluster.derive("socket", machine)[..6]);
    match scope {
        ConnectionScope::Shell(machine) => format!("ssh-{cluster}-{}-shell", hash_name(machine)),
        ConnectionScope::Machine(machine) => format!("ssh-{cluster}-{}-", hash_name(machine)),
        ConnectionScope::All => format!("ssh-{cluster}-"),
    }
}

/// Sends `request` to the process behind the socket `name` in `directory`, and returns whether it succeeded.
pub async fn send_request(directory: &Path, name: &str, request: &str) -> bool {
    let mut ssh = Command::new("ssh");
    ssh.current_dir(directory)
        .args(["-F", "/dev/null", "-O", request, "-S", name, "any"]);
    kprov_core::process::run(&mut ssh).await.is_ok()
}

/// Stops the processes behind the sockets in `directory` whose names start with `prefix`, and removes the sockets.
pub async fn close_sockets(directory: &Path, prefix: &str) -> Result<()> {
    for socket in fs::entries(directory)? {
        let name = socket.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with(prefix) {
            send_request(directory, &name, "exit").await;
            fs::remove(&socket)?;
        }
    }
    Ok(())
}

/// Closes the sockets of kprov 0.1.0. Its tunnels run until they are closed, and bind the port in the kubeconfig.
pub async fn close_legacy_sockets(prefix: &str) -> Result<()> {
    let Some(directory) = fs::find_legacy_socket_directory() else {
        return Ok(());
    };
    close_sockets(&directory, prefix).await
}
