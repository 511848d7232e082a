//! Persistent port forwarding from loopback to a guest behind a jump host.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::Stdio;

use kprov_core::provider::{MachineRef, SshHop};
use kprov_core::{Context, Error, Result, fs};
use tokio::process::Command;

use super::control::{SOCKET_DIRECTORY, close_legacy_sockets, format_socket_prefix, send_request};
use super::shell::ConnectionScope;
use super::target::list_hop_arguments;

/// The range is below the kernel's ephemeral ports.
const FIRST_PORT: u16 = 20_000;
const PORT_COUNT: u16 = 12_000;
const CANDIDATE_COUNT: u16 = 16;

/// Returns a loopback address that is forwarded to `destination` through `hop`, and opens the tunnel if necessary.
///
/// The port is derived from the cluster's id, so a kubeconfig remains valid when the tunnel is reopened.
pub async fn open_tunnel(
    cluster_directory: &Path,
    machine: &MachineRef,
    hop: &SshHop,
    destination: SocketAddr,
) -> Result<SocketAddr> {
    let [high, low, ..] = machine
        .owner
        .id
        .derive("tunnel", &format!("{}:{destination}", machine.name));
    let first_port = FIRST_PORT + u16::from_be_bytes([high, low]) % PORT_COUNT;
    let directory = cluster_directory.join(SOCKET_DIRECTORY);
    fs::private_dir(&directory)?;
    let prefix = format!(
        "{}{}-",
        format_socket_prefix(machine.owner.id, ConnectionScope::Machine(&machine.name)),
        destination.port()
    );
    close_legacy_sockets(&prefix).await?;
    for port in first_port..first_port + CANDIDATE_COUNT {
        let local_address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let name = format!("{prefix}{port}");
        let socket = directory.join(&name);
        if socket.exists() && send_request(&directory, &name, "check").await {
            return Ok(local_address);
        }
        if TcpListener::bind(local_address).is_err() {
            continue;
        }
        fs::remove(&socket)?;
        // The tunnel keeps its stderr open, so reading a pipe would never finish.
        let stderr_file = tempfile::NamedTempFile::new().context("creating a temporary file")?;
        let mut ssh = Command::new("ssh");
        ssh.args([
            "-fNM",
            "-oExitOnForwardFailure=yes",
            "-oServerAliveInterval=15",
            "-oControlPersist=no",
        ]);
        ssh.current_dir(&directory)
            .args(["-S", &name])
            .arg(format!("-L{local_address}:{destination}"))
            .args(list_hop_arguments(hop));
        ssh.stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(stderr_file.reopen().context("opening a temporary file")?);
        if ssh.status().await.context("starting ssh")?.success() {
            return Ok(local_address);
        }
        let stderr = std::fs::read_to_string(stderr_file.path()).unwrap_or_default();
        return Err(
            Error::unavailable(format!("cannot open an SSH tunnel through {}", hop.destination)).output(&stderr),
        );
    }
    Err(Error::conflict(format!(
        "the {CANDIDATE_COUNT} loopback ports from {first_port} are all in use"
    )))
}
