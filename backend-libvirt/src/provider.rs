//! The [`Provider`]: each call runs on a thread that may block.

use std::collections::BTreeSet;

use kprov_core::id::{ClusterId, ImageId, Owner};
use kprov_core::provider::{
    Capabilities, Capture, Demand, Finding, Hypervisor, ImageInfo, ImageSpec, Inventory, MachineInfo, MachineRef,
    MachineSize, MachineSpec, NetworkInfo, NetworkSpec, PortRef, Power, Reach, Route, Snapshot, SnapshotIntegrity,
};
use kprov_core::{Provider, Result, async_trait};

use crate::connection::{Connection, Host};
use crate::domain::Machine;
use crate::locks::ResourceLocks;
use crate::settings::{Attachment, Mode, Settings};
use crate::{cluster, firewall, hypervisor, image, machine, ranges, snapshot};

#[derive(Debug)]
pub struct LibvirtProvider {
    connection: Connection,
    /// libvirtd serves five calls of a client at a time, so long calls would delay `describe` on their connection.
    describe_connection: Connection,
    locks: ResourceLocks,
}

impl LibvirtProvider {
    pub fn new(settings: Settings) -> Self {
        let connection = Connection::new(settings);
        Self {
            describe_connection: connection.create_sibling(),
            connection,
            locks: ResourceLocks::default(),
        }
    }

    /// Moves `guard` into `operation`, which runs to completion even if this future is dropped.
    async fn call_with_lock<T: Send + 'static>(
        &self,
        guard: impl Send + 'static,
        operation: impl FnOnce(&Host) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let locked_operation = move |host: &Host| {
            let _guard = guard;
            operation(host)
        };
        self.connection.call(locked_operation).await
    }
}

#[async_trait]
impl Provider for LibvirtProvider {
    fn capabilities(&self) -> Capabilities {
        let settings = &self.connection.settings;
        Capabilities {
            creates_networks: settings.creates_networks(),
            resizes: true,
            further_networks: true,
            stock_hardware: true,
            reached_from: match settings.attachment {
                Attachment::Managed(Mode::Routed) => Reach::Anywhere,
                _ if settings.uri.is_remote() => Reach::Nowhere,
                _ => Reach::ThisHost,
            },
            publishes_at: settings.public_address.clone().or(settings.uri.host()),
            uefi: true,
            ignition: true,
            pause: true,
            console: true,
            snapshots: true,
            verifies_snapshots: true,
            restores_disks_only: true,
            exports_images: true,
            ..Capabilities::default()
        }
    }

    async fn describe(&self) -> Result<Hypervisor> {
        let connection = if self.connection.has_pending_call() {
            &self.describe_connection
        } else {
            &self.connection
        };
        let (description, routes) = tokio::join!(
            connection.call(hypervisor::describe_hypervisor),
            ranges::list_remote_routes(&self.connection.settings.uri)
        );
        let description = description?;
        let used_ranges: BTreeSet<_> = routes.into_iter().chain(description.taken_ranges).collect();
        Ok(Hypervisor {
            taken_ranges: used_ranges.into_iter().collect(),
            ..description
        })
    }

    async fn diagnose(&self, demand: Demand) -> Result<Vec<Finding>> {
        let findings = self
            .connection
            .call(move |host| hypervisor::diagnose_hypervisor(host, &demand))
            .await;
        Ok(findings.unwrap_or_else(|error| vec![hypervisor::build_problem(&error)]))
    }

    async fn inventory(&self, cluster: Option<ClusterId>) -> Result<Inventory> {
        self.connection
            .call(move |host| cluster::get_inventory(host, cluster))
            .await
    }

    async fn images(&self) -> Result<Vec<ImageInfo>> {
        self.connection.call(image::list_images).await
    }

    async fn ensure_image(&self, image: ImageSpec) -> Result<()> {
        let guard = self.locks.lock_image(image.id).await;
        self.call_with_lock(guard, move |host| image::upload_image(host, &image))
            .await
    }

    async fn capture_image(&self, capture: Capture) -> Result<()> {
        let guard = self.locks.lock_image(capture.image).await;
        self.call_with_lock(guard, move |host| image::capture_image(host, &capture))
            .await
    }

    async fn delete_image(&self, image: ImageId) -> Result<()> {
        let guard = self.locks.lock_image(image).await;
        self.call_with_lock(guard, move |host| image::delete_image(host, image))
            .await
    }

    async fn ensure_network(&self, network: NetworkSpec) -> Result<NetworkInfo> {
        let guard = self.locks.lock_clusters().await;
        self.call_with_lock(guard, move |host| cluster::ensure_network(host, &network))
            .await
    }

    async fn ensure_machine(&self, machine: MachineSpec) -> Result<MachineInfo> {
        let guard = self.locks.lock_machine(&machine.machine).await;
        self.call_with_lock(guard, move |host| machine::ensure_machine(host, &machine))
            .await
    }

    async fn set_power(&self, machine: MachineRef, power: Power) -> Result<()> {
        let guard = self.locks.lock_machine(&machine).await;
        self.call_with_lock(guard, move |host| {
            let machine = Machine::get(host, &machine)?;
            if power != Power::Off {
                firewall::attach_filters(host, &machine)?;
            }
            machine.set_power(power)
        })
        .await
    }

    async fn resize_machine(&self, machine: MachineRef, size: MachineSize) -> Result<()> {
        let guard = self.locks.lock_machine(&machine).await;
        self.call_with_lock(guard, move |host| machine::resize_machine(host, &machine, size))
            .await
    }

    async fn delete_machine(&self, machine: MachineRef) -> Result<()> {
        let guard = self.locks.lock_machine(&machine).await;
        self.call_with_lock(guard, move |host| machine::delete_machine(host, &machine))
            .await
    }

    async fn delete_cluster(&self, owner: Owner) -> Result<()> {
        let guard = self.locks.lock_clusters().await;
        self.call_with_lock(guard, move |host| cluster::delete_cluster(host, owner.id))
            .await
    }

    async fn route(&self, port: PortRef) -> Result<Route> {
        let via = self
            .connection
            .settings
            .uri
            .get_ssh_hop()
            .filter(|_| self.connection.settings.jump);
        Ok(Route {
            address: (port.address, port.port).into(),
            via,
        })
    }

    async fn console(&self, machine: MachineRef, max_bytes: u32) -> Result<String> {
        self.connection
            .call(move |host| machine::read_console(host, &machine, max_bytes))
            .await
    }

    async fn save_snapshot(&self, snapshot: Snapshot, with_memory: bool) -> Result<()> {
        let guard = self.locks.lock_machine(&snapshot.machine).await;
        self.call_with_lock(guard, move |host| snapshot::save_snapshot(host, &snapshot, with_memory))
            .await
    }

    async fn verify_snapshot(&self, snapshot: Snapshot) -> Result<SnapshotIntegrity> {
        let guard = self.locks.lock_machine(&snapshot.machine).await;
        self.call_with_lock(guard, move |host| {
            snapshot::find_verified(host, &snapshot).map(|_| SnapshotIntegrity::Intact)
        })
        .await
    }

    async fn restore_snapshot_disks(&self, snapshot: Snapshot) -> Result<()> {
        let guard = self.locks.lock_machine(&snapshot.machine).await;
        self.call_with_lock(guard, move |host| snapshot::restore_disks(host, &snapshot))
            .await
    }

    async fn restore_snapshot(&self, snapshot: Snapshot) -> Result<()> {
        let guard = self.locks.lock_machine(&snapshot.machine).await;
        self.call_with_lock(guard, move |host| snapshot::restore_snapshot(host, &snapshot))
            .await
    }

    async fn delete_snapshot(&self, snapshot: Snapshot) -> Result<()> {
        let guard = self.locks.lock_machine(&snapshot.machine).await;
        self.call_with_lock(guard, move |host| snapshot::delete_snapshot(host, &snapshot))
            .await
    }

    async fn close(&self) -> Result<()> {
        tokio::join!(self.connection.close(), self.describe_connection.close());
        Ok(())
    }
}
