//! The provider. Each call is idempotent, and modifies only files under its cluster's id.

use std::num::NonZeroU32;

use kprov_core::id::{ClusterId, ImageId, Owner};
use kprov_core::provider::{
    Capabilities, Capture, Hypervisor, ImageInfo, ImageSpec, Inventory, MachineInfo, MachineRef, MachineSpec,
    NetworkInfo, NetworkSpec, PortRef, Power, Route,
};
use kprov_core::{Context, Error, Provider, Result, async_trait, fs};

use crate::store::{Store, read_all_records, read_record, write_record};

/// A provider whose resources are records in a [`Store`].
pub struct FileProvider {
    pub store: Store,
    pub max_cpus: Option<NonZeroU32>,
}

impl FileProvider {
    fn read_machine(&self, machine: &MachineRef) -> Result<MachineInfo> {
        let record = read_record(&self.store.get_machine_path(machine))?;
        record.ok_or_else(|| Error::not_found(format!("there is no machine {}", machine.name)))
    }
}

fn build_network_info(network: NetworkSpec) -> NetworkInfo {
    NetworkInfo {
        owner: network.owner,
        ready: true,
        nameservers: Vec::new(),
    }
}

#[async_trait]
impl Provider for FileProvider {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            creates_networks: true,
            pause: true,
            ..Default::default()
        }
    }

    async fn describe(&self) -> Result<Hypervisor> {
        let mut taken_ranges = Vec::new();
        for cluster in self.store.list_clusters(None)? {
            if let Some(network) = read_record::<NetworkSpec>(&cluster.get_network_path())?
                && let Some(cidr) = network.cidr
            {
                taken_ranges.push(cidr);
            }
        }
        Ok(Hypervisor {
            identity: self.store.root.display().to_string(),
            max_cpus: self.max_cpus.map(NonZeroU32::get),
            taken_ranges,
            ..Default::default()
        })
    }

    async fn inventory(&self, cluster: Option<ClusterId>) -> Result<Inventory> {
        let mut inventory = Inventory::default();
        for cluster in self.store.list_clusters(cluster)? {
            if let Some(network) = read_record(&cluster.get_network_path())? {
                inventory.networks.push(build_network_info(network));
            }
            inventory
                .machines
                .extend(read_all_records(&cluster.get_machines_directory())?);
        }
        Ok(inventory)
    }

    async fn images(&self) -> Result<Vec<ImageInfo>> {
        read_all_records(&self.store.get_images_directory())
    }

    /// A real backend uploads the file here, and reports that with `kprov_core::progress::bytes`.
    async fn ensure_image(&self, image: ImageSpec) -> Result<()> {
        let metadata = image
            .file
            .metadata()
            .context(format_args!("inspecting {}", image.file.display()))?;
        let info = ImageInfo {
            id: image.id,
            bytes: Some(metadata.len()),
        };
        write_record(&self.store.get_image_path(image.id), &info)
    }

    async fn capture_image(&self, capture: Capture) -> Result<()> {
        self.read_machine(&capture.machine)?;
        let info = ImageInfo {
            id: capture.image,
            bytes: None,
        };
        write_record(&self.store.get_image_path(capture.image), &info)
    }

    /// No machine depends on an image here. Where disks are overlays, an image in use is an `Error::conflict`.
    async fn delete_image(&self, image: ImageId) -> Result<()> {
        fs::remove(&self.store.get_image_path(image))
    }

    async fn ensure_network(&self, network: NetworkSpec) -> Result<NetworkInfo> {
        write_record(
            &self.store.get_cluster_directory(network.owner.id).get_network_path(),
            &network,
        )?;
        Ok(build_network_info(network))
    }

    async fn ensure_machine(&self, spec: MachineSpec) -> Result<MachineInfo> {
        let record = self.store.get_machine_path(&spec.machine);
        if let Some(existing) = read_record(&record)? {
            return Ok(existing);
        }
        if read_record::<ImageInfo>(&self.store.get_image_path(spec.image))?.is_none() {
            return Err(Error::not_found(format!("there is no image {}", spec.image)));
        }
        let machine = MachineInfo {
            machine: spec.machine,
            complete: true,
            power: Power::Off,
            address: None,
            snapshots: vec![],
        };
        write_record(&record, &machine)?;
        Ok(machine)
    }

    async fn set_power(&self, machine: MachineRef, power: Power) -> Result<()> {
        let mut info = self.read_machine(&machine)?;
        info.power = power;
        write_record(&self.store.get_machine_path(&machine), &info)
    }

    async fn delete_machine(&self, machine: MachineRef) -> Result<()> {
        fs::remove(&self.store.get_machine_path(&machine))
    }

    async fn delete_cluster(&self, owner: Owner) -> Result<()> {
        fs::remove(&self.store.get_cluster_directory(owner.id).0)
    }

    /// Omit this method if machine addresses are routable from this host.
    async fn route(&self, port: PortRef) -> Result<Route> {
        Err(Error::unsupported(format!(
            "{} is only a file: the example backend boots nothing",
            port.machine.name
        ))
        .fix("stop before SSH is needed, with `kprov up --until machines --set bake=false`"))
    }
}
