//! Implements [`Provider`] by delegating to the host, image, network and machine modules.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use futures::future::try_join_all;
use kprov_core::id::{ClusterId, ImageId, Owner};
use kprov_core::provider::{
    Capabilities, Capture, Config, Demand, Finding, Hypervisor, ImageInfo, ImageSpec, Inventory, MachineInfo,
    MachineRef, MachineSize, MachineSpec, NetworkInfo, NetworkSpec, Observation, PortRef, Power, Route, Snapshot,
    SnapshotIntegrity,
};
use kprov_core::{Context, Error, Provider, Result, net};

use crate::host::{self, Host};
use crate::images::ImageStore;
use crate::machine::Machine;
use crate::network::Network;
use crate::settings::Accelerator;
use crate::store::ClusterDirectory;

/// The maximum vCPU count of a q35 machine without an IOMMU.
const MAX_CPUS: u32 = 255;

#[derive(Debug)]
pub struct QemuProvider {
    data_dir: PathBuf,
    host: Host,
    images: ImageStore,
    switch_program: Option<PathBuf>,
}

impl QemuProvider {
    pub fn new(config: &Config, switch_program: Option<PathBuf>) -> Result<Self> {
        let data_dir = resolve_directory(&config.data_dir)?;
        let cache_dir = resolve_directory(&config.cache_dir)?;
        Ok(Self {
            data_dir,
            host: Host::new(config.settings()?, &cache_dir),
            images: ImageStore::new(&cache_dir),
            switch_program,
        })
    }

    fn get_cluster(&self, id: ClusterId) -> ClusterDirectory {
        ClusterDirectory::new(&self.data_dir, id)
    }

    fn get_network(&self, owner: &Owner) -> Network {
        Network::new(self.get_cluster(owner.id))
    }

    fn get_machine(&self, machine: &MachineRef) -> Result<Machine> {
        Machine::new(self.get_cluster(machine.owner.id), machine.clone())
    }
}

/// Makes `directory` absolute, and checks that it is UTF-8, as QEMU's options require.
fn resolve_directory(directory: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(directory).context(format_args!("resolving {}", directory.display()))?;
    if absolute.to_str().is_none() {
        return Err(
            Error::bad_input(format!("the path {} is not UTF-8", absolute.display()))
                .fix("set KPROV_HOME and KPROV_CACHE to UTF-8 paths"),
        );
    }
    Ok(absolute)
}

#[async_trait]
impl Provider for QemuProvider {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            creates_networks: true,
            uefi: true,
            ignition: true,
            pause: true,
            console: true,
            exports_images: true,
            snapshots: true,
            verifies_snapshots: true,
            restores_disks_only: true,
            reports_unknown_power: true,
            resizes: true,
            clones: true,
            stock_hardware: true,
            publishes_ports: true,
            dials_from_this_host: true,
            ..Default::default()
        }
    }

    async fn describe(&self) -> Result<Hypervisor> {
        let mut taken_ranges = net::host_routes()?;
        for cluster in ClusterDirectory::list_all(&self.data_dir)? {
            // One damaged cluster must not stop the commands of every other.
            if let Ok(Some(lan)) = Network::new(cluster).read_lan() {
                taken_ranges.push(lan.cidr);
            }
        }
        Ok(Hypervisor {
            identity: host::get_identity(),
            emulated: self.host.select_accelerator().await? == Accelerator::Tcg,
            memory_mib: host::read_total_memory_mib(),
            max_cpus: Some(MAX_CPUS),
            taken_ranges,
            ..Default::default()
        })
    }

    async fn diagnose(&self, demand: Demand) -> Result<Vec<Finding>> {
        Ok(self.host.diagnose(&demand, &self.data_dir).await)
    }

    async fn inventory(&self, cluster: Option<ClusterId>) -> Result<Inventory> {
        let mut inventory = Inventory::default();
        let clusters = match cluster {
            Some(id) => vec![self.get_cluster(id)],
            None => ClusterDirectory::list_all(&self.data_dir)?,
        };
        for cluster in clusters {
            let observed = self.observe_cluster(cluster.id).await?.inventory;
            inventory.machines.extend(observed.machines);
            inventory.networks.extend(observed.networks);
        }
        Ok(inventory)
    }

    async fn observe_cluster(&self, cluster: ClusterId) -> Result<Observation> {
        let cluster = self.get_cluster(cluster);
        let mut observation = Observation::default();
        let Some(owner) = cluster.read_owner()? else {
            return Ok(observation);
        };
        let machines = Machine::list_all(&cluster, &owner)?;
        let network = Network::new(cluster);
        let (machines, network) = tokio::try_join!(
            try_join_all(machines.iter().map(Machine::observe)),
            network.observe(owner, &self.host)
        )?;
        observation.inventory.networks.push(network);
        for (info, cause) in machines.into_iter().flatten() {
            if let Some(cause) = cause {
                observation.unknown_power.insert(info.machine.name.clone(), cause);
            }
            observation.inventory.machines.push(info);
        }
        Ok(observation)
    }

    async fn images(&self) -> Result<Vec<ImageInfo>> {
        self.images.list()
    }

    async fn ensure_image(&self, image: ImageSpec) -> Result<()> {
        self.images.ensure(&image).await
    }

    async fn capture_image(&self, capture: Capture) -> Result<()> {
        let image = match self.images.find(capture.image) {
            Some(image) => image,
            None => {
                self.get_machine(&capture.machine)?
                    .capture_image(&self.images, capture.image)
                    .await?
            }
        };
        match &capture.export_to {
            Some(file) => self.images.export(&image, file).await,
            None => Ok(()),
        }
    }

    async fn delete_image(&self, image: ImageId) -> Result<()> {
        self.images.delete(image).await
    }

    async fn ensure_network(&self, spec: NetworkSpec) -> Result<NetworkInfo> {
        self.get_network(&spec.owner)
            .ensure(&spec, &self.host, self.switch_program.clone())
            .await
    }

    async fn ensure_machine(&self, spec: MachineSpec) -> Result<MachineInfo> {
        self.get_machine(&spec.machine)?
            .ensure(&spec, &self.host, &self.images)
            .await
    }

    async fn set_power(&self, machine: MachineRef, power: Power) -> Result<()> {
        let network = self.get_network(&machine.owner);
        let machine = self.get_machine(&machine)?;
        machine.set_power(power, &self.host).await?;
        if power != Power::Off {
            network.connect_machine(&machine).await?;
        }
        Ok(())
    }

    async fn resize_machine(&self, machine: MachineRef, size: MachineSize) -> Result<()> {
        self.get_machine(&machine)?.resize(size).await
    }

    async fn save_snapshot(&self, snapshot: Snapshot, with_memory: bool) -> Result<()> {
        self.get_machine(&snapshot.machine)?
            .save_snapshot(&snapshot.name, with_memory)
            .await
    }

    async fn verify_snapshot(&self, snapshot: Snapshot) -> Result<SnapshotIntegrity> {
        self.get_machine(&snapshot.machine)?
            .verify_snapshot(&snapshot.name)
            .await
    }

    async fn restore_snapshot_disks(&self, snapshot: Snapshot) -> Result<()> {
        self.get_machine(&snapshot.machine)?
            .restore_snapshot(&snapshot.name, false, &self.host)
            .await
    }

    async fn restore_snapshot(&self, snapshot: Snapshot) -> Result<()> {
        self.get_machine(&snapshot.machine)?
            .restore_snapshot(&snapshot.name, true, &self.host)
            .await
    }

    async fn delete_snapshot(&self, snapshot: Snapshot) -> Result<()> {
        self.get_machine(&snapshot.machine)?
            .delete_snapshot(&snapshot.name)
            .await
    }

    async fn clone_machine(&self, snapshot: Snapshot, target: MachineRef) -> Result<()> {
        self.get_machine(&target)?
            .clone_from(&self.get_machine(&snapshot.machine)?, &snapshot.name, &self.host)
            .await
    }

    async fn delete_machine(&self, machine: MachineRef) -> Result<()> {
        self.get_machine(&machine)?.delete().await?;
        self.get_network(&machine.owner).close_forwards(&machine.name).await
    }

    async fn delete_cluster(&self, owner: Owner) -> Result<()> {
        let cluster = self.get_cluster(owner.id);
        for machine in Machine::list_all(&cluster, &owner)? {
            machine.delete().await?;
        }
        self.get_network(&owner).delete().await?;
        cluster.remove()
    }

    async fn route(&self, port: PortRef) -> Result<Route> {
        let host_port = self.get_network(&port.machine.owner).ensure_forward(&port).await?;
        Ok(Route {
            address: (Ipv4Addr::LOCALHOST, host_port).into(),
            via: None,
        })
    }

    async fn console(&self, machine: MachineRef, max_bytes: u32) -> Result<String> {
        self.get_machine(&machine)?.read_console(max_bytes)
    }
}
