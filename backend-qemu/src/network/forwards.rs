//! Port forwards from the host's loopback interface to machines.

use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::ops::Range;
use std::path::PathBuf;

use kprov_core::lock::DirectoryLock;
use kprov_core::provider::{NetworkSpec, PortRef};
use kprov_core::{Context, Error, Result, fs};
use serde::{Deserialize, Serialize};

use super::Network;
use crate::filesystem::write_json;
use crate::qmp::Qmp;
use crate::settings::Port;

/// Below Linux's ephemeral port range, from which an outgoing connection could take a port while the cluster is
/// stopped, and below Kubernetes' NodePort range.
const HOST_PORTS: Range<u16> = 20000..30000;
const MAX_BIND_ATTEMPTS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Forward {
    machine: String,
    guest: SocketAddrV4,
    host_port: u16,
    /// The user chose the host port, so it is never reallocated.
    #[serde(default)]
    is_published: bool,
}

impl Forward {
    /// Builds one forward for each entry of `ports`.
    pub(super) fn from_published_ports(ports: &[Port], spec: &NetworkSpec) -> Result<Vec<Self>> {
        let forward = |(index, port): (usize, &Port)| {
            let names = [port.machine.clone(), format!("{}-{}", spec.owner.name, port.machine)];
            let build_error = |message: String| Error::bad_input(message).fix("correct the hypervisor's `ports`");
            if ports[..index].iter().any(|earlier| earlier.host == port.host) {
                return Err(build_error(format!("host port {} is published twice", port.host)));
            }
            let host = spec.hosts.iter().find(|host| names.contains(&host.hostname));
            let host =
                host.ok_or_else(|| build_error(format!("there is no machine {} to publish a port of", port.machine)))?;
            Ok(Self {
                machine: port.machine.clone(),
                guest: SocketAddrV4::new(host.address, port.port),
                host_port: port.host,
                is_published: true,
            })
        };
        ports.iter().enumerate().map(forward).collect()
    }
}

impl Network {
    fn get_forwards_path(&self) -> PathBuf {
        self.directory.join("forwards.json")
    }

    /// A damaged file counts as empty, since `up` allocates every forward again.
    fn read_forwards(&self) -> Result<Vec<Forward>> {
        let file = self.get_forwards_path();
        let content = fs::if_present(std::fs::read(&file)).context(format_args!("reading {}", file.display()))?;
        Ok(content
            .and_then(|content| serde_json::from_slice(&content).ok())
            .unwrap_or_default())
    }

    /// Returns the host port that is forwarded to `port`, allocating one if needed. On a stopped network, it is only
    /// stored.
    pub async fn ensure_forward(&self, port: &PortRef) -> Result<u16> {
        let Some(_lock) = DirectoryLock::acquire(&self.directory).await? else {
            return Err(Error::not_found(format!(
                "the cluster {} has no network",
                port.machine.owner.name
            )));
        };
        // The stored ports would forward to the machines of that copy.
        self.uplink.require_no_other_copy()?;
        let guest = SocketAddrV4::new(port.address, port.port);
        let mut forwards = self.read_forwards()?;
        let index = forwards
            .iter()
            .position(|forward| forward.guest == guest && !forward.is_published)
            .unwrap_or(forwards.len());
        if index == forwards.len() {
            let host_port = self.find_free_port(guest, &forwards)?;
            forwards.push(Forward {
                machine: port.machine.name.clone(),
                guest,
                host_port,
                is_published: false,
            });
            write_json(&self.get_forwards_path(), &forwards)?;
        }
        if self.is_uplink_reachable().await {
            self.open_forwards(&mut forwards).await?;
        }
        Ok(forwards[index].host_port)
    }

    /// The search starts at an offset derived from the cluster id and `guest`, so a recreated machine gets the same
    /// ports.
    fn find_free_port(&self, guest: SocketAddrV4, allocated: &[Forward]) -> Result<u16> {
        let [high, low, ..] = self.cluster.id.derive("port", &guest.to_string());
        let start = usize::from(u16::from_be_bytes([high, low])) % HOST_PORTS.len();
        let mut ports = HOST_PORTS.cycle().skip(start).take(HOST_PORTS.len());
        let is_free = |&port: &u16| {
            allocated.iter().all(|forward| forward.host_port != port)
                && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
        };
        ports.find(is_free).ok_or_else(|| {
            Error::failed(format!("no port of 127.0.0.1 in {HOST_PORTS:?} is free")).fix("check that `lo` is up")
        })
    }

    /// Makes the uplink listen for each forward, reallocating those whose host port is in use.
    async fn open_forwards(&self, forwards: &mut [Forward]) -> Result<()> {
        let mut qmp = self.wait_for_monitor().await?;
        let open_ports = parse_host_ports(&qmp.execute_hmp("info usernet").await?);
        for index in 0..forwards.len() {
            if !open_ports.contains(&forwards[index].host_port) {
                self.open_forward(&mut qmp, forwards, index).await?;
            }
        }
        Ok(())
    }

    async fn open_forward(&self, qmp: &mut Qmp, forwards: &mut [Forward], index: usize) -> Result<()> {
        let mut output = String::new();
        for _ in 0..MAX_BIND_ATTEMPTS {
            let Forward { guest, host_port, .. } = forwards[index];
            output = qmp
                .execute_hmp(&format!("hostfwd_add slirp tcp:127.0.0.1:{host_port}-{guest}"))
                .await?;
            if output.is_empty() {
                return Ok(());
            }
            if forwards[index].is_published {
                let error = Error::conflict(format!(
                    "the port {host_port} of 127.0.0.1 is in use, or is a privileged port"
                ));
                return Err(error.fix("stop the program that uses the port, or change it in the hypervisor's `ports`"));
            }
            forwards[index].host_port = self.find_free_port(guest, forwards)?;
            write_json(&self.get_forwards_path(), &forwards)?;
        }
        Err(Error::failed(format!("QEMU cannot forward a port to {}", forwards[index].guest)).output(&output))
    }

    pub(super) fn has_published_ports(&self, ports: &[Port]) -> Result<bool> {
        let published = self.read_forwards()?.into_iter().filter(|forward| forward.is_published);
        Ok(published
            .map(|forward| Port {
                host: forward.host_port,
                machine: forward.machine,
                port: forward.guest.port(),
            })
            .eq(ports.iter().cloned()))
    }

    /// Opens every forward, replacing the published ones with `desired`.
    pub(super) async fn publish_ports(&self, desired: Vec<Forward>) -> Result<()> {
        let mut kept = self
            .remove_forwards(|forward| forward.is_published && !desired.contains(forward))
            .await?;
        kept.retain(|forward| !forward.is_published);
        self.open_forwards(&mut kept).await?;
        if let Some(conflicting) = kept
            .iter()
            .find(|existing| desired.iter().any(|forward| forward.host_port == existing.host_port))
        {
            let error = Error::conflict(format!(
                "the port {} is already forwarded to {}",
                conflicting.host_port, conflicting.guest
            ));
            return Err(error.fix("choose another port in the hypervisor's `ports`"));
        }
        kept.extend(desired);
        // Stored first, so that every open port is recorded.
        write_json(&self.get_forwards_path(), &kept)?;
        self.open_forwards(&mut kept).await
    }

    /// Removes every forward to `machine`.
    pub async fn close_forwards(&self, machine: &str) -> Result<()> {
        let _lock = DirectoryLock::acquire(&self.directory).await?;
        self.remove_forwards(|forward| forward.machine == machine).await?;
        Ok(())
    }

    /// Removes the forwards that match `should_remove`, and returns the others.
    async fn remove_forwards(&self, should_remove: impl Fn(&Forward) -> bool) -> Result<Vec<Forward>> {
        let (closed, kept): (Vec<Forward>, _) = self.read_forwards()?.into_iter().partition(should_remove);
        if closed.is_empty() {
            return Ok(kept);
        }
        if self.is_uplink_reachable().await {
            let mut qmp = self.wait_for_monitor().await?;
            for Forward { host_port, .. } in closed {
                qmp.execute_hmp(&format!("hostfwd_remove slirp tcp:127.0.0.1:{host_port}"))
                    .await?;
            }
        }
        write_json(&self.get_forwards_path(), &kept)?;
        Ok(kept)
    }
}

/// Parses the host ports in lines such as `TCP[HOST_FORWARD]  13  127.0.0.1 20022  10.0.0.9  22  0  0`.
fn parse_host_ports(table: &str) -> Vec<u16> {
    let forwards = table
        .lines()
        .filter_map(|line| line.trim_start().strip_prefix("TCP[HOST_FORWARD]"));
    forwards
        .filter_map(|columns| columns.split_whitespace().nth(2)?.parse().ok())
        .collect()
}
