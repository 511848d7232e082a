//! Serializes the changes to one resource. A libvirt call cannot be cancelled, so it may outlive its caller, and a
//! retry has to wait for it.

use std::collections::HashMap;
use std::sync::Arc;

use kprov_core::id::ImageId;
use kprov_core::provider::MachineRef;
use tokio::sync::{Mutex, OwnedMutexGuard, RwLock};

/// Each method waits for a lock, and returns a guard that holds it until dropped.
#[derive(Debug, Default)]
pub struct ResourceLocks {
    clusters: Arc<RwLock<()>>,
    resources: parking_lot::Mutex<HashMap<String, Arc<Mutex<()>>>>,
}

impl ResourceLocks {
    /// Excludes all other changes to networks and machines.
    pub async fn lock_clusters(&self) -> impl Send + use<> {
        self.clusters.clone().write_owned().await
    }

    pub async fn lock_machine(&self, machine: &MachineRef) -> impl Send + use<> {
        let machine_guard = self.lock_resource(machine.uuid().to_string()).await;
        let clusters_guard = self.clusters.clone().read_owned().await;
        (machine_guard, clusters_guard)
    }

    pub async fn lock_image(&self, image: ImageId) -> impl Send + use<> {
        self.lock_resource(image.to_string()).await
    }

    async fn lock_resource(&self, key: String) -> OwnedMutexGuard<()> {
        let mutex = self.resources.lock().entry(key).or_default().clone();
        mutex.lock_owned().await
    }
}
