//! The bridge that libvirtd leaves when it is killed while it starts a network.
//!
//! libvirt then treats the network as inactive, cannot start it, and has no call that deletes the bridge.

use kprov_core::id::ClusterId;
use kprov_core::{Error, Result, process};
use tokio::process::Command;
use virt::interface::Interface;

use crate::connection::Host;
use crate::names;

/// The cluster's network must be inactive. Without its interface driver, libvirt finds no bridge.
pub fn delete_if_present(host: &Host, cluster: ClusterId) -> Result<()> {
    if Interface::lookup_by_name(host, &names::format_bridge_name(cluster)).is_ok() {
        delete_bridge(host, cluster)
    } else {
        Ok(())
    }
}

/// The cluster's network must be inactive. Needs root on the hypervisor.
pub fn delete_bridge(host: &Host, cluster: ClusterId) -> Result<()> {
    let uri = &host.settings.uri;
    let bridge = names::format_bridge_name(cluster);
    let command_line = format!("ip link delete {bridge} type bridge");
    let command = if uri.is_remote() {
        uri.build_ssh_command(&command_line)
    } else {
        let mut ip = Command::new(process::find("ip").unwrap_or_else(|| "ip".into()));
        ip.args(command_line.split(' ').skip(1));
        Some(ip)
    };
    let output = command.and_then(|command| command.into_std().output().ok());
    if output.as_ref().is_some_and(|output| output.status.success()) {
        return Ok(());
    }
    let message = format!("cannot delete the bridge {bridge}, which libvirtd left for an inactive network");
    let stderr = output.map(|output| output.stderr).unwrap_or_default();
    let help = format!("run `sudo {command_line}` on the hypervisor, then repeat the command");
    Err(Error::failed(message)
        .output(&String::from_utf8_lossy(&stderr))
        .fix(help))
}
