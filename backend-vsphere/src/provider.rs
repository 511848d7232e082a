//! The [`Provider`], which forwards each call to the vCenter session.

use std::path::PathBuf;

use async_trait::async_trait;
use kprov_core::id::{ClusterId, ImageId, Owner};
use kprov_core::provider::{
    Capabilities, Capture, Demand, Finding, Hypervisor, ImageInfo, ImageSpec, Inventory, MachineInfo, MachineRef,
    MachineSize, MachineSpec, NetworkInfo, NetworkSpec, Power, Snapshot, Template, VspherePlatform,
};
use kprov_core::{Context, Error, Provider, Result};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::images::{self, compute_template_id};
use crate::settings::{Clones, Settings};
use crate::vcenter::{VCenter, format_folder_name, list_cluster_folders};
use crate::vim::Trust;

const HTTPS_PORT: u16 = 443;

#[derive(Debug)]
pub struct VsphereProvider {
    settings: Settings,
    cache_dir: PathBuf,
    vcenter: OnceCell<VCenter>,
}

impl VsphereProvider {
    pub fn new(settings: Settings, cache_dir: PathBuf) -> Self {
        Self {
            settings,
            cache_dir,
            vcenter: OnceCell::new(),
        }
    }

    async fn get_vcenter(&self) -> Result<&VCenter> {
        self.vcenter
            .get_or_try_init(|| VCenter::connect(self.settings.clone()))
            .await
    }
}

#[async_trait]
impl Provider for VsphereProvider {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            uefi: true,
            ignition: true,
            pause: true,
            snapshots: true,
            resizes: true,
            further_networks: true,
            bakes_at_machine_size: self.settings.clones != Some(Clones::Full),
            platform: Some(VspherePlatform::NAME.to_owned()),
            ..Capabilities::default()
        }
    }

    async fn describe(&self) -> Result<Hypervisor> {
        let vcenter = self.get_vcenter().await?;
        vcenter.vim.log_in().await?;
        let mut description = Hypervisor {
            identity: format!("vCenter {}", vcenter.vim.get_about_field("instanceUuid")),
            ..Hypervisor::default()
        };
        if self.settings.resolve_trust()? == Trust::Insecure {
            let warning = "vCenter's TLS certificate is not verified, so a man in the middle could read the password";
            description.warning = Some(warning.to_owned());
        }
        // A deleted datastore or template must not block `down`. The calls that need one report the error.
        let placement = match vcenter.get_placement().await {
            Err(error) if !error.is_retryable() => return Ok(description),
            placement => placement?,
        };
        let list_host_values = |field: &'static str| {
            placement
                .hosts
                .iter()
                .filter_map(move |host| host.find("summary.hardware")?.parse_value::<u64>(field))
        };
        // vSphere overcommits memory, so only the CPU count is a limit.
        description.max_cpus = list_host_values("numCpuThreads")
            .max()
            .and_then(|count| count.try_into().ok());
        description.disk_gib = placement
            .datastore
            .find("summary")
            .and_then(|summary| summary.parse_value::<u64>("freeSpace"))
            .map(|bytes| bytes >> 30);
        description.template = vcenter.read_template().await?.map(|template| Template {
            image: compute_template_id(&template),
            name: template.0.name(),
            bake: self.settings.bake != Some(false),
        });
        Ok(description)
    }

    async fn diagnose(&self, demand: Demand) -> Result<Vec<Finding>> {
        self.get_vcenter().await?.diagnose(&demand).await
    }

    async fn inventory(&self, cluster: Option<ClusterId>) -> Result<Inventory> {
        self.get_vcenter().await?.get_inventory(cluster).await
    }

    async fn images(&self) -> Result<Vec<ImageInfo>> {
        self.get_vcenter().await?.list_images().await
    }

    async fn ensure_image(&self, image: ImageSpec) -> Result<()> {
        self.get_vcenter().await?.upload_image(&image, &self.cache_dir).await
    }

    async fn capture_image(&self, capture: Capture) -> Result<()> {
        self.get_vcenter()
            .await?
            .capture_image(&capture)
            .await
            .context(&capture.machine.name)
    }

    async fn delete_image(&self, image: ImageId) -> Result<()> {
        self.get_vcenter().await?.delete_image(image).await
    }

    async fn ensure_network(&self, NetworkSpec { owner, .. }: NetworkSpec) -> Result<NetworkInfo> {
        let vcenter = self.get_vcenter().await?;
        if list_cluster_folders(&*vcenter.retrieve_tree().await?, Some(owner.id))
            .next()
            .is_none()
        {
            vcenter.ensure_folder(format_folder_name(&owner)).await?;
        }
        Ok(NetworkInfo {
            owner,
            ready: true,
            nameservers: Vec::new(),
        })
    }

    async fn ensure_machine(&self, spec: MachineSpec) -> Result<MachineInfo> {
        self.get_vcenter().await?.ensure_machine(&spec).await
    }

    async fn set_power(&self, machine: MachineRef, power: Power) -> Result<()> {
        self.get_vcenter().await?.set_power(&machine, power).await
    }

    async fn resize_machine(&self, machine: MachineRef, size: MachineSize) -> Result<()> {
        self.get_vcenter().await?.resize_machine(&machine, size).await
    }

    async fn delete_machine(&self, machine: MachineRef) -> Result<()> {
        self.get_vcenter().await?.delete_machine(&machine).await
    }

    async fn delete_cluster(&self, owner: Owner) -> Result<()> {
        self.get_vcenter().await?.delete_cluster(&owner).await
    }

    async fn save_snapshot(&self, snapshot: Snapshot, with_memory: bool) -> Result<()> {
        self.get_vcenter()
            .await?
            .save_snapshot(&snapshot, with_memory)
            .await
            .context(&snapshot.machine.name)
    }

    async fn restore_snapshot(&self, snapshot: Snapshot) -> Result<()> {
        self.get_vcenter()
            .await?
            .restore_snapshot(&snapshot)
            .await
            .context(&snapshot.machine.name)
    }

    async fn delete_snapshot(&self, snapshot: Snapshot) -> Result<()> {
        self.get_vcenter()
            .await?
            .delete_snapshot(&snapshot)
            .await
            .context(&snapshot.machine.name)
    }

    async fn platform(&self, owner: Owner) -> Result<Value> {
        let vcenter = self.get_vcenter().await?;
        let endpoint = self.settings.resolve_endpoint()?;
        let placement = vcenter.get_placement().await?;
        let tree = vcenter.retrieve_tree().await?;
        let datacenter = tree.get_path(&placement.datacenter);
        let format_folder_path = |name: String| {
            [&[datacenter.clone(), "vm".to_owned()][..], &placement.folders, &[name]]
                .concat()
                .join("/")
        };
        let thumbprint = vcenter
            .vim
            .thumbprint()
            .ok_or_else(|| Error::failed("vCenter presented no TLS certificate"))?;
        let platform = VspherePlatform {
            server: endpoint.url.host_str().unwrap_or_default().to_owned(),
            port: endpoint.url.port().unwrap_or(HTTPS_PORT),
            user: endpoint.user,
            password: vcenter.vim.password().await?,
            insecure: endpoint.trust == Trust::Insecure,
            thumbprint: thumbprint.to_string(),
            datacenter: datacenter.trim_start_matches('/').to_owned(),
            cluster: tree.get_path(&placement.compute),
            resource_pool: tree.get_path(&placement.pool),
            datastore: tree.get_path(&placement.datastore),
            datastore_url: placement
                .datastore
                .find("summary")
                .map(|summary| summary.get_text("url").to_owned()),
            network: placement.network.name(),
            folder: format_folder_path(format_folder_name(&owner)),
            image_prefix: format!(
                "{}/{}",
                format_folder_path(images::format_image_folder_name(placement)),
                images::PREFIX
            ),
        };
        serde_json::to_value(platform).context("serializing the vSphere platform")
    }

    async fn close(&self) -> Result<()> {
        match self.vcenter.get() {
            Some(vcenter) => vcenter.vim.logout().await,
            None => Ok(()),
        }
    }
}
