//! A cluster's Ethernet switch: a separate process, which re-executes the current program.
//!
//! The switch is stateless. It connects to every QEMU that listens in the cluster's socket directory, and reads the
//! network's configuration from its file, so it can be killed and restarted at any time.

mod bridge;
mod dhcp;
mod dns;
mod gateway;
mod port;

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use kprov_core::{Context, Error, Result, fs};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use tokio::io::AsyncReadExt;

use self::bridge::Bridge;
use crate::filesystem::read_json;
use crate::lan::Lan;
use crate::sockets::{PORT_EXTENSION, Sockets, connect_socket};

/// The first argument of the switch. The relative path of the network's file and the cluster id follow. The working
/// directory is the socket directory, so the switch survives a rename of the data directory.
pub const COMMAND_FLAG: &str = "--kprov-qemu-switch";

/// The switch also scans periodically, since kprov may be killed between a change and its [`refresh`] request.
const SCAN_INTERVAL: Duration = Duration::from_secs(1);

/// Runs a cluster's switch and never returns, if this process's arguments request that. Otherwise returns immediately.
pub fn serve_if_asked() {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    if let [flag, lan_file, _cluster_id] = arguments.as_slice()
        && flag.as_os_str() == COMMAND_FLAG
    {
        let result = serve(lan_file, Path::new(".")).inspect_err(|error| eprintln!("{error}"));
        std::process::exit(result.is_err().into());
    }
}

pub fn get_control_socket_path(socket_directory: &Path) -> PathBuf {
    socket_directory.join("switch")
}

/// Returns once the switch has scanned for changes. Connecting is the request, and one byte is the reply.
pub async fn refresh(socket_directory: &Path) -> Result<()> {
    let reply = connect_socket(&get_control_socket_path(socket_directory))
        .await?
        .read_u8()
        .await;
    reply.map_err(|error| Error::unavailable(format!("the switch does not reply: {error}")))?;
    Ok(())
}

/// Runs until the network's file is deleted and no machine is connected. Machines outlive the file when the data
/// directory is moved to another file system.
fn serve(lan_file: &Path, socket_directory: &Path) -> Result<()> {
    let control =
        UnixListener::bind(get_control_socket_path(socket_directory)).context("binding the switch's control socket")?;
    control
        .set_nonblocking(true)
        .context("configuring the switch's control socket")?;
    let uplink = Sockets::for_uplink(socket_directory).port;
    let mut bridge = Bridge::default();
    let Some(mut lan) = read_json::<Lan>(lan_file)? else {
        return Ok(());
    };
    loop {
        let clients: Vec<_> = control.incoming().map_while(Result::ok).collect();
        match read_json::<Lan>(lan_file) {
            Ok(Some(current)) => lan = current,
            _ if bridge.has_machine_ports() => {}
            Ok(None) => return Ok(()),
            Err(error) => return Err(error),
        }
        for socket in fs::entries(socket_directory)? {
            if socket.extension().is_some_and(|extension| extension == PORT_EXTENSION) {
                bridge.connect_port(&socket, socket == uplink);
            }
        }
        for client in clients {
            rustix::io::write(client, b"\n").ok();
        }
        forward_frames(&mut bridge, &lan, &control).context("waiting for frames")?;
    }
}

/// Forwards frames until [`SCAN_INTERVAL`] has elapsed or a client connects to `control`.
fn forward_frames(bridge: &mut Bridge, lan: &Lan, control: &UnixListener) -> rustix::io::Result<()> {
    let next_scan = Instant::now() + SCAN_INTERVAL;
    while let Some(remaining) = next_scan.checked_duration_since(Instant::now()) {
        let mut poll_fds: Vec<PollFd<'_>> = bridge
            .list_poll_fds()
            .chain([PollFd::new(control, PollFlags::IN)])
            .collect();
        match rustix::event::poll(&mut poll_fds, Timespec::try_from(remaining).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error),
        }
        let mut events: Vec<PollFlags> = poll_fds.iter().map(PollFd::revents).collect();
        let has_client = events.pop().is_some_and(|event| !event.is_empty());
        bridge.process_events(&events, lan);
        if has_client {
            break;
        }
    }
    Ok(())
}
