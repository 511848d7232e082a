//! The context of one cluster while a command runs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use kprov_core::id::ImageId;
use kprov_core::provider::{PortRef, Route};
use kprov_core::secret::Secret;
use kprov_core::{Error, Result};
use kprov_images::Cache;
use kprov_model::Bootstrapper;
use kprov_model::cache::ArtifactCache;
use kprov_model::context::{
    GuestStatus, Milestone, Platform, RegistryAccess, RegistryScope, RenderContext, RuntimeContext,
};
use kprov_model::distro::DistroProfile;
use kprov_model::layout::{Layout, Machine, Role};
use kprov_model::script::Script;
use kprov_model::storage::ClusterStorage;

use crate::guest::{GuestConnections, GuestProvisioner, select_provisioner};
use crate::hypervisors::{HypervisorSet, Observations};
use crate::retry::retry;
use crate::services;
use crate::ssh::{self, Inspection, Shell, SshTarget};
use crate::state::{ClusterDirectory, SecretCache, State, StateStore, set_optional_value};

const SSH_PORT: u16 = 22;
const INSPECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// One cluster's state, hypervisors, guests and cache. Each part guards its own data.
pub struct ClusterContext {
    layout: Layout,
    /// As of the start of the command.
    pending_deletion: Vec<Machine>,
    distro: Arc<dyn Bootstrapper>,
    profile: DistroProfile,
    state: StateStore,
    hypervisors: HypervisorSet,
    guests: GuestConnections,
    cache: Cache,
    secrets: SecretCache,
    /// Also set if a guest reports it, on a hypervisor that is itself emulated.
    is_emulated: AtomicBool,
    control_plane_image: OnceLock<ImageId>,
}

impl ClusterContext {
    pub fn new(
        state: State,
        directory: ClusterDirectory,
        observations: Observations,
        distro: Arc<dyn Bootstrapper>,
        cache: Cache,
        shell: Arc<dyn Shell>,
    ) -> Self {
        let is_emulated = observations.iter().any(|(name, observed)| {
            state.hypervisors.contains_key(name) && observed.description.as_ref().is_ok_and(|found| found.emulated)
        });
        Self {
            layout: state.layout.clone(),
            pending_deletion: state.pending_deletion.clone(),
            profile: distro.get_profile(),
            distro,
            hypervisors: HypervisorSet::new(state.get_owner(), observations, |name| {
                state.machines.contains_key(name)
            }),
            guests: GuestConnections::new(shell, state.id, directory.get_path().to_owned()),
            state: StateStore::new(directory, state),
            cache,
            secrets: SecretCache::default(),
            is_emulated: AtomicBool::new(is_emulated),
            control_plane_image: OnceLock::new(),
        }
    }

    pub fn state(&self) -> &StateStore {
        &self.state
    }

    pub fn hypervisors(&self) -> &HypervisorSet {
        &self.hypervisors
    }

    pub fn guests(&self) -> &GuestConnections {
        &self.guests
    }

    pub fn image_cache(&self) -> &Cache {
        &self.cache
    }

    pub fn distro(&self) -> &dyn Bootstrapper {
        self.distro.as_ref()
    }

    pub fn profile(&self) -> &DistroProfile {
        &self.profile
    }

    pub fn get_provisioner(&self, machine: &Machine) -> Box<dyn GuestProvisioner> {
        select_provisioner(&self.profile, machine)
    }

    /// Returns the layout's machines, without a bootstrap machine that is no longer needed.
    pub fn list_desired_machines(&self) -> impl Iterator<Item = &Machine> {
        let is_bootstrapped = self.has_milestone(Milestone::Bootstrapped);
        self.layout
            .machines
            .iter()
            .filter(move |machine| machine.role != Role::Bootstrap || !is_bootstrapped)
    }

    /// Returns the desired machines that have yet to be created.
    pub fn list_missing_machines(&self) -> impl Iterator<Item = &Machine> {
        self.list_desired_machines()
            .filter(|machine| !self.hypervisors.is_created(&machine.name))
    }

    /// Returns the machines that the layout no longer had when the command began.
    pub fn list_pending_deletion(&self) -> &[Machine] {
        &self.pending_deletion
    }

    pub fn list_used_hypervisors(&self) -> BTreeSet<&str> {
        self.layout
            .machines
            .iter()
            .map(|machine| machine.hypervisor.as_str())
            .collect()
    }

    /// Sets [`Platform::node_image`].
    pub fn set_control_plane_image(&self, image: ImageId) {
        self.control_plane_image.get_or_init(|| image);
    }

    /// Returns a machine's SSH target, which trusts only the host keys that the state has for the machine.
    pub async fn get_ssh_target(&self, machine: &Machine) -> Result<SshTarget> {
        if let Some(target) = self.guests.find_target(&machine.name) {
            return Ok(target);
        }
        let target = SshTarget {
            machine: self.hypervisors.get_machine_ref(&machine.name),
            route: self
                .get_route(machine, SocketAddrV4::new(self.get_address(machine)?, SSH_PORT))
                .await?,
            user: self.get_provisioner(machine).get_ssh_user(),
            directory: self.get_directory().to_owned(),
        };
        let record = self.state.read(|state| state.get_machine(&machine.name).cloned())?;
        let host_keys = record.boot_key.iter().chain([&record.host_key]);
        let known_hosts: String = host_keys
            .map(|key| format!("{} {}\n", machine.name, key.to_public_openssh()))
            .collect();
        let directory = self.state.get_directory();
        directory.write_if_changed(&target.get_known_hosts_file(), &known_hosts)?;
        directory.write_if_changed(
            ssh::KEY_FILE,
            &self.state.read(|state| state.ssh_key.to_private_openssh()),
        )?;
        self.guests.record_target(target.clone());
        Ok(target)
    }

    /// Queries a guest's status once.
    pub async fn inspect_guest(&self, machine: &Machine) -> Result<Inspection> {
        let target = self.get_ssh_target(machine).await?;
        let inspection = self
            .guests
            .inspect(&target, self.scale_timeout(INSPECTION_TIMEOUT))
            .await?;
        self.is_emulated.fetch_or(inspection.is_emulated, Ordering::Relaxed);
        Ok(inspection)
    }

    /// As [`RuntimeContext::run_script`], with the host's file `input` in place of the script's standard input.
    pub async fn run_script_with_input(
        &self,
        machine: &Machine,
        script: &Script,
        input: Option<&Path>,
    ) -> Result<String> {
        let target = self.get_ssh_target(machine).await?;
        self.guests
            .run_script(&target, script, input, self.scale_timeout(script.timeout))
            .await
    }

    async fn get_route(&self, machine: &Machine, target: SocketAddrV4) -> Result<Route> {
        let machine_ref = self.hypervisors.get_machine_ref(&machine.name);
        let port = PortRef {
            machine: machine_ref,
            address: *target.ip(),
            port: target.port(),
        };
        self.hypervisors.get_provider(&machine.hypervisor).route(port).await
    }
}

#[async_trait]
impl ClusterStorage for ClusterContext {
    fn get_cache(&self) -> &dyn ArtifactCache {
        &self.cache
    }

    fn get_value(&self, key: &str) -> Option<String> {
        self.state.read(|state| state.values.get(key).cloned())
    }

    fn set_value(&self, key: &str, value: Option<String>) -> Result<()> {
        self.state
            .update(|state| set_optional_value(&mut state.values, key, value))
    }

    async fn resolve_secret(&self, secret: &Secret) -> Result<String> {
        self.secrets.resolve(secret).await
    }
}

#[async_trait]
impl RenderContext for ClusterContext {
    fn get_layout(&self) -> &Layout {
        &self.layout
    }

    fn get_address(&self, machine: &Machine) -> Result<Ipv4Addr> {
        let address = machine
            .address
            .or_else(|| self.state.read(|state| state.machines.get(&machine.name)?.address))
            .or_else(|| self.hypervisors.find_machine(&machine.name)?.info.address);
        address.ok_or_else(|| Error::unavailable(format!("the hypervisor reports no address for {}", machine.name)))
    }

    async fn get_registries(&self, scope: RegistryScope) -> Result<BTreeMap<String, RegistryAccess>> {
        services::resolve_registries(self, scope).await
    }

    fn list_authorized_keys(&self) -> Vec<String> {
        let cluster_key = self.state.read(|state| state.ssh_key.to_public_openssh());
        [&[cluster_key][..], &self.layout.login.ssh_keys].concat()
    }

    async fn get_platform(&self) -> Result<Option<Platform>> {
        let provider = self
            .hypervisors
            .get_provider(&self.layout.get_first_control_plane().hypervisor);
        let details = provider.platform(self.hypervisors.get_owner().clone()).await?;
        Ok(Some(Platform {
            details,
            node_image: self.control_plane_image.get().copied(),
        }))
    }

    fn is_emulated(&self) -> bool {
        self.is_emulated.load(Ordering::Relaxed)
    }
}

#[async_trait]
impl RuntimeContext for ClusterContext {
    fn get_directory(&self) -> &Path {
        self.state.get_directory().get_path()
    }

    fn get_guest_status(&self, machine: &Machine) -> Result<GuestStatus> {
        let status = self.guests.find_status(&machine.name);
        status.ok_or_else(|| Error::failed(format!("SSH has not connected to {}", machine.name)))
    }

    async fn refresh_guest_status(&self, machine: &Machine) -> Result<()> {
        retry(|| self.inspect_guest(machine)).await?;
        Ok(())
    }

    async fn run_script(&self, machine: &Machine, script: Script) -> Result<String> {
        self.run_script_with_input(machine, &script, None).await
    }

    async fn forward_port(&self, machine: &Machine, target: SocketAddrV4) -> Result<SocketAddr> {
        let Route { address, via } = self.get_route(machine, target).await?;
        let Some(hop) = via else { return Ok(address) };
        let machine = self.hypervisors.get_machine_ref(&machine.name);
        retry(|| ssh::open_tunnel(self.get_directory(), &machine, &hop, address)).await
    }

    fn has_milestone(&self, milestone: Milestone) -> bool {
        self.state.read(|state| state.has_milestone(milestone))
    }

    fn record_milestone(&self, milestone: Milestone) -> Result<()> {
        self.state.update(|state| state.record_milestone(milestone))
    }
}
