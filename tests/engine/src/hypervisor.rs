//! The in-memory backend, with the injector around each changing call and a guest in each machine.

use std::sync::Arc;

use kprov_backend_memory::Memory;
use kprov_core::id::{ClusterId, ImageId, Owner};
use kprov_core::provider::*;
use kprov_core::{Error, Result, async_trait};

use super::{FakeEnvironment, FaultConfig, SnapshotFault};

pub struct FakeBackend(pub Arc<FakeEnvironment>);

impl Backend for FakeBackend {
    fn about(&self) -> About {
        Memory::default().about()
    }

    fn configure(&self, _: Config) -> Result<Arc<dyn Provider>> {
        Ok(self.0.clone())
    }
}

#[async_trait]
impl Provider for FakeEnvironment {
    fn capabilities(&self) -> Capabilities {
        let real = self.provider.capabilities();
        let faults = self.get_faults();
        Capabilities {
            exports_images: faults.exports_images,
            clones: true,
            further_networks: true,
            pause: real.pause && !faults.lacks_capabilities,
            resizes: real.resizes && !faults.lacks_capabilities,
            creates_networks: real.creates_networks && !faults.uses_existing_network,
            reports_unknown_power: real.reports_unknown_power || faults.unknown_power.is_some(),
            verifies_snapshots: real.verifies_snapshots || faults.snapshot.is_some(),
            restores_disks_only: real.restores_disks_only || faults.snapshot.is_some(),
            ..real
        }
    }

    /// Without a template, so that the image is baked.
    async fn describe(&self) -> Result<Hypervisor> {
        self.wait_while_frozen().await;
        if self.get_faults().refuses_login {
            return Err(Error::failed("the login was refused"));
        }
        let identity = self.identity.lock().expect("the mutex is not poisoned").clone();
        Ok(Hypervisor {
            template: None,
            identity,
            ..self.provider.describe().await?
        })
    }

    async fn inventory(&self, cluster: Option<ClusterId>) -> Result<Inventory> {
        self.wait_while_frozen().await;
        self.provider.inventory(cluster).await
    }

    async fn observe_cluster(&self, cluster: ClusterId) -> Result<Observation> {
        let Some(name) = self.get_faults().unknown_power else {
            return self.provider.observe_cluster(cluster).await;
        };
        let mut inventory = self.provider.inventory(Some(cluster)).await?;
        inventory
            .machines
            .iter_mut()
            .filter(|info| info.machine.name == name)
            .for_each(|info| info.power = Power::Off);
        Ok(Observation {
            inventory,
            unknown_power: [(name.to_owned(), Error::conflict("its socket is gone"))].into(),
        })
    }

    async fn verify_snapshot(&self, snapshot: Snapshot) -> Result<SnapshotIntegrity> {
        match self.get_snapshot_fault(&snapshot) {
            Some(SnapshotFault::DamagedDisk) => Err(Error::failed("the disk is truncated")),
            Some(SnapshotFault::DamagedMemory) => Ok(SnapshotIntegrity::MemoryDamaged("it is truncated".to_owned())),
            _ if self.get_faults().snapshot.is_some() => Ok(SnapshotIntegrity::Intact),
            _ => self.provider.verify_snapshot(snapshot).await,
        }
    }

    async fn restore_snapshot_disks(&self, snapshot: Snapshot) -> Result<()> {
        if self.get_snapshot_fault(&snapshot) == Some(SnapshotFault::UnrestorableDisk) {
            return Err(Error::failed("the datastore is damaged"));
        }
        self.injector
            .intercept("restore_snapshot_disks", self.provider.restore_snapshot(snapshot))
            .await
    }

    async fn images(&self) -> Result<Vec<ImageInfo>> {
        self.provider.images().await
    }

    /// A machine's own address would lead off this host.
    async fn route(&self, port: PortRef) -> Result<Route> {
        Ok(Route {
            address: (
                [127, 0, 0, 1],
                *self.api_port.get().filter(|_| port.port == 6443).unwrap_or(&9),
            )
                .into(),
            via: None,
        })
    }

    async fn console(&self, machine: MachineRef, max_bytes: u32) -> Result<String> {
        self.provider.console(machine, max_bytes).await
    }

    async fn ensure_image(&self, image: ImageSpec) -> Result<()> {
        let duration = self.get_faults().upload_duration;
        if !duration.is_zero() {
            tokio::time::sleep(duration).await;
        }
        self.injector
            .intercept("ensure_image", self.provider.ensure_image(image))
            .await
    }

    async fn capture_image(&self, capture: Capture) -> Result<()> {
        assert!(
            self.guests.get(&capture.machine.name).is_sealed,
            "an image holds no machine's identity"
        );
        self.injector
            .intercept("capture_image", self.provider.capture_image(capture))
            .await
    }

    async fn delete_image(&self, image: ImageId) -> Result<()> {
        self.injector
            .intercept("delete_image", self.provider.delete_image(image))
            .await
    }

    async fn ensure_network(&self, network: NetworkSpec) -> Result<NetworkInfo> {
        self.injector
            .intercept("ensure_network", self.provider.ensure_network(network))
            .await
    }

    async fn ensure_machine(&self, spec: MachineSpec) -> Result<MachineInfo> {
        if !spec.machine.name.ends_with("-bake")
            && std::mem::take(
                &mut self
                    .faults
                    .lock()
                    .expect("the mutex is not poisoned")
                    .prunes_images_once,
            )
        {
            for image in self.provider.images().await? {
                self.provider.delete_image(image.id).await?;
            }
        }
        let effect = async {
            let was_created = self.find(&spec.machine).await.is_some_and(|info| info.complete);
            let info = self.provider.ensure_machine(spec.clone()).await?;
            if !was_created {
                self.guests.install(&spec);
            }
            Ok(info)
        };
        self.injector.intercept("ensure_machine", effect).await
    }

    async fn set_power(&self, machine: MachineRef, power: Power) -> Result<()> {
        self.wait_while_frozen().await;
        self.injector
            .intercept("set_power", self.provider.set_power(machine, power))
            .await
    }

    async fn delete_machine(&self, machine: MachineRef) -> Result<()> {
        self.injector
            .intercept("delete_machine", self.provider.delete_machine(machine))
            .await
    }

    async fn resize_machine(&self, machine: MachineRef, size: MachineSize) -> Result<()> {
        assert_eq!(self.find(&machine).await.map(|info| info.power), Some(Power::Off));
        self.injector
            .intercept("resize_machine", self.provider.resize_machine(machine, size))
            .await
    }

    async fn save_snapshot(&self, snapshot: Snapshot, with_memory: bool) -> Result<()> {
        let machines = self.provider.inventory(Some(snapshot.machine.owner.id)).await?.machines;
        assert!(
            machines.iter().all(|info| info.power != Power::On),
            "a snapshot is of one moment"
        );
        self.injector
            .intercept("save_snapshot", self.provider.save_snapshot(snapshot, with_memory))
            .await
    }

    async fn restore_snapshot(&self, snapshot: Snapshot) -> Result<()> {
        if self.get_snapshot_fault(&snapshot).is_some() {
            return Err(Error::failed("the memory does not load"));
        }
        self.injector
            .intercept("restore_snapshot", self.provider.restore_snapshot(snapshot))
            .await
    }

    /// The copy is created from the spec of the original.
    async fn clone_machine(&self, snapshot: Snapshot, to: MachineRef) -> Result<()> {
        let spec = self.guests.clone_disk(&snapshot.machine.name, &to.name);
        self.injector
            .intercept(
                "clone_machine",
                self.provider.ensure_machine(MachineSpec { machine: to, ..spec }),
            )
            .await
            .map(drop)
    }

    async fn delete_snapshot(&self, snapshot: Snapshot) -> Result<()> {
        self.injector
            .intercept("delete_snapshot", self.provider.delete_snapshot(snapshot))
            .await
    }

    async fn delete_cluster(&self, owner: Owner) -> Result<()> {
        self.injector
            .intercept("delete_cluster", self.provider.delete_cluster(owner))
            .await
    }
}

impl FakeEnvironment {
    fn get_faults(&self) -> FaultConfig {
        self.faults.lock().expect("the mutex is not poisoned").clone()
    }

    fn get_snapshot_fault(&self, snapshot: &Snapshot) -> Option<SnapshotFault> {
        self.get_faults()
            .snapshot
            .filter(|_| snapshot.machine.name == "lab-worker-1")
    }

    async fn wait_while_frozen(&self) {
        if self.get_faults().is_frozen {
            std::future::pending::<()>().await;
        }
    }

    pub async fn find(&self, machine: &MachineRef) -> Option<MachineInfo> {
        let inventory = self
            .provider
            .inventory(Some(machine.owner.id))
            .await
            .expect("the hypervisor answers");
        inventory.machines.into_iter().find(|info| info.machine == *machine)
    }
}
