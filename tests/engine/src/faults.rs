//! Lasting faults of the hypervisor, which a test switches on.

#[derive(Clone, Debug, Default)]
pub struct FaultConfig {
    /// The machine whose power state cannot be observed.
    pub unknown_power: Option<&'static str>,
    /// `describe`, `inventory` and `set_power` never return.
    pub is_frozen: bool,
    /// `describe` fails, and not for want of a response.
    pub refuses_login: bool,
    /// How long `ensure_image` takes.
    pub upload_duration: std::time::Duration,
    /// Every image is deleted just before the first node is created.
    pub prunes_images_once: bool,
    pub snapshot: Option<SnapshotFault>,
    /// It can neither pause nor resize a machine.
    pub lacks_capabilities: bool,
    /// Baked images are exported to the cache.
    pub exports_images: bool,
    /// Machines join an existing network.
    pub uses_existing_network: bool,
}

/// What is wrong with each snapshot of `lab-worker-1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotFault {
    DamagedDisk,
    DamagedMemory,
    /// Verification passes.
    UnloadableMemory,
    /// Verification passes, and no restore does.
    UnrestorableDisk,
}
