//! One bridge for each cluster, and one veth pair for each running machine.

use std::path::{Path, PathBuf};
use std::process::Command;

use kprov_core::id::ClusterId;
use kprov_core::net::Mac;
use kprov_core::provider::{MachineRef, NetworkSpec};
use kprov_core::{Error, Result};

use crate::host::Host;
use crate::system::{read_file, read_json, run_command, write_json};

fn run_ip(arguments: &str) -> Result<String> {
    run_command(Command::new("ip").args(arguments.split(' ')))
}

fn format_bridge_name(cluster: ClusterId) -> String {
    format!("br{}", cluster.short())
}

fn format_veth_name(machine: &MachineRef) -> String {
    format!("veth{:.11}", machine.uuid().simple().to_string())
}

fn network_file(host: &Host, cluster: ClusterId) -> PathBuf {
    host.cluster_directory(cluster).join("network.json")
}

/// `/sys/class/net` would list the links of the namespace that mounted it.
fn has_link(name: &str) -> Result<bool> {
    Ok(read_file("/proc/thread-self/net/dev")?
        .lines()
        .any(|line| line.trim_start().starts_with(&format!("{name}:"))))
}

fn delete_link(name: &str) -> Result<()> {
    // The kernel deletes the veth pair of a stopped machine asynchronously.
    match run_ip(&format!("link delete {name}")) {
        Err(error) if has_link(name)? => Err(error),
        _ => Ok(()),
    }
}

pub fn read_network(host: &Host, cluster: ClusterId) -> Result<Option<NetworkSpec>> {
    read_json(&network_file(host, cluster))
}

pub fn create_network(host: &Host, network: &NetworkSpec) -> Result<()> {
    if !run_ip("route show default")?.is_empty() {
        return Err(Error::conflict(
            "the native backend refuses a network namespace that has a default route",
        ));
    }
    let cidr = network.cidr.ok_or_else(|| Error::failed("the network has no CIDR"))?;
    let gateway = cidr
        .hosts()
        .next()
        .ok_or_else(|| Error::failed(format!("{cidr} has no host address")))?;
    let cluster = network.owner.id;
    let bridge = format_bridge_name(cluster);
    if !has_link(&bridge)? {
        // Without an explicit MAC, a bridge's address changes with its ports.
        run_ip(&format!(
            "link add {bridge} address {} up type bridge",
            Mac::derived(cluster, "the bridge")
        ))?;
    }
    run_ip(&format!("address replace {gateway}/{} dev {bridge}", cidr.prefix_len()))?;
    write_json(&network_file(host, cluster), network)
}

pub fn delete_bridge(cluster: ClusterId) -> Result<()> {
    delete_link(&format_bridge_name(cluster))
}

/// Creates the primary interface in the network namespace at `namespace_path`, and its peer on the cluster's bridge.
/// It is named as on a stock image, so that code which assumes `eth0` fails every test.
pub fn create_veth(machine: &MachineRef, mac: Mac, namespace_path: &Path) -> Result<()> {
    let veth = format_veth_name(machine);
    let bridge = format_bridge_name(machine.owner.id);
    let namespace = namespace_path.display();
    run_ip(&format!(
        "link add {veth} master {bridge} up type veth peer name ens3 address {mac} netns {namespace}"
    ))?;
    Ok(())
}

pub fn set_veth_attached(machine: &MachineRef, is_attached: bool) -> Result<()> {
    let master = if is_attached {
        format!("master {}", format_bridge_name(machine.owner.id))
    } else {
        "nomaster".to_owned()
    };
    run_ip(&format!("link set {} {master}", format_veth_name(machine)))?;
    Ok(())
}

pub fn delete_veth(machine: &MachineRef) -> Result<()> {
    delete_link(&format_veth_name(machine))
}
