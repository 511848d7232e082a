//! A cluster's network: its switch, and the uplink that connects the switch to the host.

mod forwards;

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::try_join_all;
use kprov_core::id::Owner;
use kprov_core::lock::DirectoryLock;
use kprov_core::provider::{NetworkInfo, NetworkSpec, Power};
use kprov_core::{Context, Result, fs};
use tokio::process::Command;

use crate::daemon::{Daemon, OPERATION_TIMEOUT, STATUS_TIMEOUT};
use crate::filesystem::{read_json, write_json};
use crate::host::Host;
use crate::lan::Lan;
use crate::machine::Machine;
use crate::options::{Arguments, Options};
use crate::qmp::Qmp;
use crate::sockets::Sockets;
use crate::store::ClusterDirectory;
use crate::switch;

const LAN_FILE_FROM_SOCKETS: &str = "../network/network.json";
const SLIRP_HUB_PORT: &str = "hubport,id=to-slirp,hubid=0,netdev=slirp";

/// A handle to a cluster's network, which may not exist.
#[derive(Debug)]
pub struct Network {
    cluster: ClusterDirectory,
    directory: PathBuf,
    switch: Daemon,
    uplink: Daemon,
}

impl Network {
    pub fn new(cluster: ClusterDirectory) -> Self {
        let directory = cluster.get_network_directory();
        let switch = Daemon::new(
            "the cluster's switch",
            &cluster,
            &directory.join("switch"),
            switch::COMMAND_FLAG,
        );
        let uplink = Daemon::new(
            "the cluster's uplink",
            &cluster,
            &directory.join("uplink"),
            SLIRP_HUB_PORT,
        );
        Self {
            cluster,
            directory,
            switch,
            uplink,
        }
    }

    fn get_lan_path(&self) -> PathBuf {
        self.directory.join("network.json")
    }

    pub fn read_lan(&self) -> Result<Option<Lan>> {
        read_json(&self.get_lan_path())
    }

    fn get_uplink_sockets(&self) -> Sockets {
        Sockets::for_uplink(&self.uplink.get_socket_directory())
    }

    /// Whether the uplink runs. An error means that its state is unknown.
    async fn probe_uplink(&self, timeout: Duration) -> Result<bool> {
        let connect = || async {
            let qmp = self.get_uplink_sockets().connect().await?;
            self.uplink.verify_peer(qmp.get_peer_pid(), |_| false)
        };
        Ok(self.uplink.probe(timeout, connect).await?.is_some())
    }

    /// Whether the switch runs, in which case it has scanned for new ports. An error means that its state is unknown.
    async fn probe_switch(&self, timeout: Duration) -> Result<bool> {
        Ok(self.switch.probe(timeout, || self.refresh_switch()).await?.is_some())
    }

    async fn refresh_switch(&self) -> Result<()> {
        switch::refresh(&self.switch.get_socket_directory()).await
    }

    async fn is_uplink_reachable(&self) -> bool {
        self.get_uplink_sockets().exist() && self.probe_uplink(OPERATION_TIMEOUT).await == Ok(true)
    }

    /// Probes the switch and the uplink, and returns the network's state.
    pub async fn observe(&self, owner: Owner, host: &Host) -> Result<NetworkInfo> {
        let probes = tokio::join!(self.probe_switch(STATUS_TIMEOUT), self.probe_uplink(STATUS_TIMEOUT));
        let lan = self.read_lan().ok().flatten();
        let ready =
            probes == (Ok(true), Ok(true)) && lan.is_some() && self.has_published_ports(&host.settings.ports)?;
        Ok(NetworkInfo {
            owner,
            ready,
            nameservers: lan.iter().map(Lan::nameserver).collect(),
        })
    }

    /// Starts the switch and the uplink if needed, and applies `spec`. `program` overrides the switch's executable.
    pub async fn ensure(&self, spec: &NetworkSpec, host: &Host, program: Option<PathBuf>) -> Result<NetworkInfo> {
        let lan = Lan::new(spec)?;
        let qemu = host.find_qemu()?;
        let published = forwards::Forward::from_published_ports(&host.settings.ports, spec)?;
        self.cluster.write_owner_tag(&spec.owner)?;
        let _lock = DirectoryLock::create_and_acquire(&self.directory).await?;
        let machines = Machine::list_all(&self.cluster, &spec.owner)?;
        let (has_switch, mut has_uplink) = self.probe_daemons(&machines).await?;

        // The uplink is killed before the file changes, so a running uplink always matches the file.
        let stored = self.read_lan().ok().flatten();
        has_uplink &= stored
            .as_ref()
            .is_some_and(|old| (old.cidr, old.egress) == (lan.cidr, lan.egress));
        if !has_uplink {
            self.uplink.kill().await?;
        }
        if stored.as_ref() != Some(&lan) {
            write_json(&self.get_lan_path(), &lan)?;
        }
        if !has_uplink {
            Sockets::for_uplink(&self.cluster.get_socket_directory()).remove()?;
            self.uplink
                .spawn(Command::new(qemu).args(build_uplink_arguments(&lan, &spec.owner).as_slice()))?;
        }
        self.publish_ports(published).await?;

        if !has_switch {
            self.switch.kill().await?;
            fs::remove(&switch::get_control_socket_path(&self.cluster.get_socket_directory()))?;
            let program = program
                .map_or_else(std::env::current_exe, Ok)
                .context("locating the current executable")?;
            let arguments = [
                switch::COMMAND_FLAG,
                LAN_FILE_FROM_SOCKETS,
                &self.cluster.id.to_string(),
            ];
            self.switch.spawn(Command::new(program).args(arguments))?;
        }
        let switch_directory = self.switch.get_socket_directory();
        self.get_uplink_sockets().link_port(&switch_directory)?;
        for machine in &machines {
            machine.link_port(&switch_directory)?;
        }
        self.switch.wait_for_connection(|| self.refresh_switch()).await?;
        Ok(NetworkInfo {
            owner: spec.owner.clone(),
            ready: true,
            nameservers: vec![lan.nameserver()],
        })
    }

    /// Whether the switch and the uplink are usable. One in an unknown state may still serve the machines, so it is an
    /// error unless all of them are off. A machine in an unknown state is always an error.
    async fn probe_daemons(&self, machines: &[Machine]) -> Result<(bool, bool)> {
        let (powers, switch, uplink) = tokio::join!(
            try_join_all(machines.iter().map(|machine| machine.query_power(OPERATION_TIMEOUT))),
            self.probe_switch(OPERATION_TIMEOUT),
            self.probe_uplink(OPERATION_TIMEOUT),
        );
        if powers?.iter().all(|&power| power == Power::Off) {
            return Ok((switch == Ok(true), uplink == Ok(true)));
        }
        Ok((switch?, uplink?))
    }

    async fn wait_for_monitor(&self) -> Result<Qmp> {
        let sockets = self.get_uplink_sockets();
        self.uplink.wait_for_connection(|| sockets.connect()).await
    }

    /// Makes a running switch connect to `machine` now, and not at its next scan.
    pub async fn connect_machine(&self, machine: &Machine) -> Result<()> {
        let switch_directory = self.switch.get_socket_directory();
        if self.switch.is_running()? && switch::get_control_socket_path(&switch_directory).exists() {
            machine.link_port(&switch_directory)?;
            // The machine is running either way, and `observe` reports a switch that does not reply.
            self.probe_switch(OPERATION_TIMEOUT).await.ok();
        }
        Ok(())
    }

    /// Kills the switch and the uplink, and deletes the network's files.
    pub async fn delete(&self) -> Result<()> {
        let _lock = DirectoryLock::acquire(&self.directory).await?;
        self.switch.kill().await?;
        self.uplink.kill().await?;
        fs::remove(&self.directory)
    }
}

/// Builds the arguments of a QEMU without a machine, whose hub connects a switch port to the user-mode network stack.
fn build_uplink_arguments(lan: &Lan, owner: &Owner) -> Arguments {
    let sockets = Sockets::for_uplink(Path::new("."));
    let slirp = Options::new("user,id=slirp,ipv6=off")
        .with("net", lan.cidr)
        .with("host", lan.gateway())
        .with("dns", lan.nameserver())
        // The switch never forwards DHCP to the uplink, but QEMU requires this address to be in the subnet.
        .with("dhcpstart", lan.get_address(3))
        .with("restrict", if lan.egress { "off" } else { "on" });
    let mut arguments = Arguments::without_defaults();
    arguments.add(
        "-name",
        Options::default().with("guest", format_args!("{}-uplink-{}", owner.name, owner.id)),
    );
    arguments.add("-machine", "none").add("-accel", "tcg,tb-size=1");
    arguments
        .add_monitor(&sockets.monitor)
        .add_switch_port(&sockets.port)
        .add("-netdev", slirp);
    arguments.add("-netdev", "hubport,id=to-lan,hubid=0,netdev=lan");
    arguments.add("-netdev", SLIRP_HUB_PORT);
    arguments
}
