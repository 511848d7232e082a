//! The `Provider` calls, each on a blocking thread.

use kprov_core::id::{ClusterId, ImageId, Owner};
use kprov_core::provider::{
    Capabilities, Capture, Hypervisor, ImageInfo, ImageSpec, Inventory, MachineInfo, MachineRef, MachineSpec,
    NetworkInfo, NetworkSpec, Power, Reach,
};
use kprov_core::{Context, Error, Provider, Result, async_trait, fs};

use crate::host::Host;
use crate::machine::Machine;
use crate::{image, network};

pub struct NativeProvider {
    pub host: Host,
}

impl NativeProvider {
    async fn run_blocking<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Host) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let host = self.host.clone();
        tokio::task::spawn_blocking(move || operation(&host))
            .await
            .context("joining a blocking task")?
    }
}

fn list_networks(host: &Host, filter: Option<ClusterId>) -> Result<Vec<NetworkSpec>> {
    host.list_clusters(filter)?
        .into_iter()
        .filter_map(|id| network::read_network(host, id).transpose())
        .collect()
}

fn describe_network(network: NetworkSpec) -> NetworkInfo {
    NetworkInfo {
        owner: network.owner,
        ready: true,
        nameservers: Vec::new(),
    }
}

#[async_trait]
impl Provider for NativeProvider {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            creates_networks: true,
            pause: true,
            reached_from: Reach::ThisHost,
            ..Default::default()
        }
    }

    async fn describe(&self) -> Result<Hypervisor> {
        let networks = self.run_blocking(|host| list_networks(host, None)).await?;
        Ok(Hypervisor {
            identity: self.host.directory.display().to_string(),
            taken_ranges: networks.into_iter().filter_map(|network| network.cidr).collect(),
            ..Default::default()
        })
    }

    async fn inventory(&self, cluster: Option<ClusterId>) -> Result<Inventory> {
        self.run_blocking(move |host| {
            let machines = Machine::list(host, cluster)?
                .iter()
                .map(Machine::describe)
                .collect::<Result<_>>()?;
            Ok(Inventory {
                machines,
                networks: list_networks(host, cluster)?
                    .into_iter()
                    .map(describe_network)
                    .collect(),
            })
        })
        .await
    }

    async fn images(&self) -> Result<Vec<ImageInfo>> {
        self.run_blocking(image::list_images).await
    }

    async fn ensure_image(&self, image: ImageSpec) -> Result<()> {
        self.run_blocking(move |host| image::import_image(host, &image)).await
    }

    async fn capture_image(&self, capture: Capture) -> Result<()> {
        self.run_blocking(move |host| image::capture_image(host, &Machine::get(host, &capture.machine)?, capture.image))
            .await
    }

    async fn delete_image(&self, image: ImageId) -> Result<()> {
        Err(Error::conflict(format!("image {image} is shared with other tests")))
    }

    async fn ensure_network(&self, network: NetworkSpec) -> Result<NetworkInfo> {
        self.run_blocking(|host| network::create_network(host, &network).map(|()| describe_network(network)))
            .await
    }

    async fn ensure_machine(&self, spec: MachineSpec) -> Result<MachineInfo> {
        self.run_blocking(move |host| Machine::create(host, &spec)?.describe())
            .await
    }

    async fn set_power(&self, machine: MachineRef, power: Power) -> Result<()> {
        self.run_blocking(move |host| Machine::get(host, &machine)?.set_power(power))
            .await
    }

    async fn delete_machine(&self, machine: MachineRef) -> Result<()> {
        self.run_blocking(move |host| Machine::find(host, &machine)?.map_or(Ok(()), |machine| machine.delete()))
            .await
    }

    async fn delete_cluster(&self, owner: Owner) -> Result<()> {
        self.run_blocking(move |host| {
            network::delete_bridge(owner.id)?;
            fs::remove(&host.cluster_directory(owner.id))
        })
        .await
    }
}
