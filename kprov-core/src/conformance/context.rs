//! The backend under test, and a record of every resource that the rules create on it.

use std::sync::{Arc, Mutex, OnceLock};

use ipnet::Ipv4Net;

use super::cluster::{MAX_MACHINES, TestCluster};
use super::outcome::{RuleOutcome, allow_error, require, require_hook};
use super::{Decoy, Fixture, disks};
use crate::id::{ClusterId, ImageId, Owner, random};
use crate::plugin::unwind::lock;
use crate::provider::{
    Capabilities, Config, DiskFormat, ImageSpec, Inventory, MachineInfo, MachineRef, MachineSpec, Power,
};
use crate::{Backend, Context, Error, ErrorKind, Provider, Result, fs};

/// Most rules share one cluster and one image, since creating a network is slow. [`Self::clean_up`] deletes the rest.
pub(super) struct TestContext<'a> {
    pub backend: &'a dyn Backend,
    pub fixture: &'a Fixture,
    pub provider: Arc<dyn Provider>,
    pub capabilities: Capabilities,
    shared_cluster: OnceLock<TestCluster>,
    shared_image: ImageId,
    created: Mutex<CreatedResources>,
}

#[derive(Clone, Default)]
struct CreatedResources {
    decoys: Vec<Decoy>,
    clusters: Vec<TestCluster>,
    images: Vec<ImageId>,
    /// Extra providers, each with a cluster and an image that may be visible only to that provider.
    extra_providers: Vec<(Arc<dyn Provider>, TestCluster, ImageId)>,
}

/// Resource creation.
impl<'a> TestContext<'a> {
    pub fn new(backend: &'a dyn Backend, fixture: &'a Fixture) -> Result<Self> {
        let provider = backend.configure(fixture.config()).context("configure")?;
        let capabilities = provider.capabilities();
        Ok(Self {
            backend,
            fixture,
            provider,
            capabilities,
            shared_cluster: OnceLock::new(),
            shared_image: ImageId::of(&ClusterId::random()),
            created: Mutex::default(),
        })
    }

    /// Returns the shared cluster, with its network and no machine.
    pub async fn ensure_shared_cluster(&self) -> Result<TestCluster> {
        let cluster = match self.shared_cluster.get() {
            Some(cluster) => cluster,
            None => {
                let planned = self.plan_cluster(&generate_cluster_name()).await?;
                self.shared_cluster.get_or_init(|| planned)
            }
        };
        self.provider
            .ensure_network(cluster.build_network_spec())
            .await
            .context("ensure_network")?;
        Ok(cluster.clone())
    }

    /// Registers an additional cluster for cleanup, without creating any of its resources.
    pub async fn register_cluster(&self, name: &str) -> Result<TestCluster> {
        let cluster = self.plan_cluster(name).await?;
        lock(&self.created).clusters.push(cluster.clone());
        Ok(cluster)
    }

    async fn plan_cluster(&self, name: &str) -> Result<TestCluster> {
        let owner = Owner {
            id: ClusterId::random(),
            name: name.to_owned(),
        };
        let cidr = if self.capabilities.creates_networks {
            Some(self.find_free_cidr().await?)
        } else {
            None
        };
        Ok(TestCluster { owner, cidr })
    }

    /// Chooses a random CIDR, so that concurrent runs on one hypervisor do not collide.
    async fn find_free_cidr(&self) -> Result<Ipv4Net> {
        let mut used_cidrs = self.provider.describe().await.context("describe")?.taken_ranges;
        used_cidrs.extend(
            lock(&self.created)
                .clusters
                .iter()
                .chain(self.shared_cluster.get())
                .filter_map(|other| other.cidr),
        );
        let candidates = (0..256).flat_map(|_| {
            let [b, c] = random();
            [[10, b, c, 0], [172, 16 + b % 16, c, 0], [192, 168, c, 0]]
        });
        candidates
            .map(|address| Ipv4Net::new_assert(address.into(), 24))
            .find(|range| {
                !used_cidrs
                    .iter()
                    .any(|other| other.contains(range) || range.contains(other))
            })
            .ok_or_else(|| Error::failed(format!("every private CIDR overlaps one of {used_cidrs:?}")))
    }

    /// Creates the shared image if it does not exist.
    pub async fn ensure_shared_image(&self) -> Result<ImageId> {
        let image = self.write_blank_image(self.shared_image, DiskFormat::Raw)?;
        self.provider.ensure_image(image).await.context("ensure_image")?;
        Ok(self.shared_image)
    }

    /// Registers a new image id for cleanup, without creating the image.
    pub fn register_image_id(&self) -> ImageId {
        let id = ImageId::of(&ClusterId::random());
        lock(&self.created).images.push(id);
        id
    }

    /// Writes the blank disk file of the image `id`.
    pub fn write_blank_image(&self, id: ImageId, format: DiskFormat) -> Result<ImageSpec> {
        let file = self.fixture.scratch_directory.join("disks").join(id.to_string());
        if !file.exists() {
            fs::write_private(&file, disks::build_blank_disk(format))?;
        }
        Ok(ImageSpec { id, file, format })
    }

    /// Returns the spec of the shared cluster's first machine, without creating the machine.
    pub async fn build_machine_spec(&self) -> Result<MachineSpec> {
        Ok(self
            .ensure_shared_cluster()
            .await?
            .build_machine_spec(1, self.ensure_shared_image().await?))
    }

    /// Configures an extra provider, and creates a cluster network and an image with it.
    pub async fn create_extra_provider(
        &self,
        config: Config,
        name: &str,
    ) -> Result<(Arc<dyn Provider>, TestCluster, ImageId)> {
        let provider = self.backend.configure(config).context("configure")?;
        let cluster = self.plan_cluster(name).await?;
        let image = ImageId::of(&ClusterId::random());
        lock(&self.created)
            .extra_providers
            .push((Arc::clone(&provider), cluster.clone(), image));
        provider
            .ensure_image(self.write_blank_image(image, DiskFormat::Raw)?)
            .await
            .context("ensure_image")?;
        provider
            .ensure_network(cluster.build_network_spec())
            .await
            .context("ensure_network")?;
        Ok((provider, cluster, image))
    }

    pub async fn create_decoy(&self, decoy: &Decoy) -> RuleOutcome {
        require_hook(self.fixture.hooks.plant(decoy).await, "`plant` for this decoy")?;
        lock(&self.created).decoys.push(decoy.clone());
        Ok(())
    }

    /// Deletes `decoy`. Fails if the backend deleted or modified it.
    pub async fn verify_and_delete_decoy(&self, decoy: &Decoy) -> Result<()> {
        lock(&self.created).decoys.retain(|other| other != decoy);
        self.fixture
            .hooks
            .uproot(decoy)
            .await
            .context("the backend deleted or modified a foreign resource")
    }
}

/// Calls whose effect is checked against the inventory.
impl TestContext<'_> {
    pub async fn create_machine(&self, spec: &MachineSpec) -> RuleOutcome {
        let created = self
            .provider
            .ensure_machine(spec.clone())
            .await
            .context("ensure_machine")?;
        let is_new = created.machine == spec.machine && created.complete && created.power == Power::Off;
        require!(
            is_new,
            "ensure_machine must return a complete machine that is off, but returned {created:?}"
        );
        self.expect_power(&spec.machine, Power::Off, "ensure_machine").await
    }

    pub async fn set_power(&self, machine: &MachineRef, power: Power) -> RuleOutcome {
        let call = format!("set_power({power})");
        self.provider.set_power(machine.clone(), power).await.context(&call)?;
        self.expect_power(machine, power, &call).await
    }

    /// Creates a machine, and powers it on.
    pub async fn start_machine(&self, spec: &MachineSpec) -> RuleOutcome {
        self.create_machine(spec).await?;
        self.set_power(&spec.machine, Power::On).await
    }

    pub async fn delete_machine(&self, machine: &MachineRef) -> RuleOutcome {
        self.provider
            .delete_machine(machine.clone())
            .await
            .context("delete_machine")?;
        let remaining = self.find_machine(machine).await?;
        require!(
            remaining.is_none(),
            "after delete_machine, the inventory still has {remaining:?}"
        );
        Ok(())
    }

    pub async fn delete_cluster(&self, cluster: &TestCluster) -> RuleOutcome {
        self.remove_cluster(self.provider.as_ref(), cluster).await
    }

    /// Fails unless `machine` is complete and in the state `power`.
    pub async fn expect_power(&self, machine: &MachineRef, power: Power, after: &str) -> RuleOutcome {
        let observed = self.find_machine(machine).await?;
        let is_expected = observed
            .as_ref()
            .is_some_and(|observed| observed.complete && observed.power == power);
        require!(
            is_expected,
            "after {after}, {} must be complete and {power}, but is {observed:?}",
            machine.name
        );
        Ok(())
    }

    pub async fn find_machine(&self, machine: &MachineRef) -> RuleOutcome<Option<MachineInfo>> {
        let mut machines = self.get_inventory(&machine.owner).await?.machines;
        machines.retain(|info| info.machine == *machine);
        require!(machines.len() <= 1, "the inventory has {} more than once", machine.name);
        Ok(machines.pop())
    }

    pub async fn get_inventory(&self, owner: &Owner) -> Result<Inventory> {
        self.provider.inventory(Some(owner.id)).await.context("inventory")
    }

    pub async fn has_image(&self, id: ImageId) -> RuleOutcome<bool> {
        let count = self
            .provider
            .images()
            .await
            .context("images")?
            .iter()
            .filter(|image| image.id == id)
            .count();
        require!(count <= 1, "the image {id} is listed {count} times");
        Ok(count == 1)
    }
}

/// Cleanup. Every deletion is attempted even if an earlier one failed, and the first error is returned.
impl TestContext<'_> {
    /// Deletes everything except the shared network and image.
    pub async fn clean_up(&self) -> RuleOutcome {
        let created = std::mem::take(&mut *lock(&self.created));
        let provider = self.provider.as_ref();
        let mut result = Ok(());
        for decoy in &created.decoys {
            result = result.and(self.verify_and_delete_decoy(decoy).await.map_err(Into::into));
        }
        if let Some(cluster) = self.shared_cluster.get() {
            result = result.and(remove_machines(provider, cluster).await);
        }
        for cluster in &created.clusters {
            result = result.and(self.remove_cluster(provider, cluster).await);
        }
        for image in created.images.iter().rev() {
            result = result.and(remove_image(provider, *image).await);
        }
        for (provider, cluster, image) in &created.extra_providers {
            result = result.and(self.clean_up_and_close(provider.as_ref(), Some(cluster), *image).await);
        }
        if result.is_err() {
            // Retried by the final cleanup. An extra provider is closed, and accepts no more calls.
            let mut remaining = lock(&self.created);
            remaining.clusters = created.clusters;
            remaining.images = created.images;
        }
        result
    }

    /// Deletes everything, and closes the provider.
    pub async fn clean_up_all(&self) -> RuleOutcome {
        let cleanup_result = self.clean_up().await;
        cleanup_result.and(
            self.clean_up_and_close(self.provider.as_ref(), self.shared_cluster.get(), self.shared_image)
                .await,
        )
    }

    async fn clean_up_and_close(
        &self,
        provider: &dyn Provider,
        cluster: Option<&TestCluster>,
        image: ImageId,
    ) -> RuleOutcome {
        let mut result = Ok(());
        if let Some(cluster) = cluster {
            result = self.remove_cluster(provider, cluster).await;
        }
        result = result.and(remove_image(provider, image).await);
        result.and(provider.close().await.context("close").map_err(Into::into))
    }

    async fn remove_cluster(&self, provider: &dyn Provider, cluster: &TestCluster) -> RuleOutcome {
        let machines = remove_machines(provider, cluster).await;
        let cluster_result = provider
            .delete_cluster(cluster.owner.clone())
            .await
            .context("delete_cluster");
        machines?;
        cluster_result?;
        let remaining = provider.inventory(Some(cluster.owner.id)).await.context("inventory")?;
        require!(
            remaining == Inventory::default(),
            "after delete_cluster, the inventory still has {remaining:?}"
        );
        let remaining = self
            .fixture
            .hooks
            .leftovers(&cluster.owner)
            .await
            .context("the hook `leftovers`");
        let remaining = allow_error(ErrorKind::Unsupported, remaining)?.unwrap_or_default();
        require!(
            remaining.is_empty(),
            "after delete_cluster, the hypervisor still has {}",
            remaining.join(", ")
        );
        Ok(())
    }
}

/// Deletes the machines that the inventory lists, as the engine does. Only the kit's own machine names are used, even
/// if the inventory is faulty.
async fn remove_machines(provider: &dyn Provider, cluster: &TestCluster) -> RuleOutcome {
    let listed = provider.inventory(Some(cluster.owner.id)).await.context("inventory");
    let mut result = Ok(());
    for machine in (1..=MAX_MACHINES).map(|index| cluster.machine(index)) {
        if listed.as_ref().map_or(true, |listed| {
            listed.machines.iter().any(|info| info.machine == machine)
        }) {
            result = result.and(provider.delete_machine(machine).await.context("delete_machine"));
        }
    }
    Ok(listed.and(result)?)
}

async fn remove_image(provider: &dyn Provider, image: ImageId) -> RuleOutcome {
    Ok(provider
        .delete_image(image)
        .await
        .context("delete_image of an image that no machine uses")?)
}

pub(super) fn generate_cluster_name() -> String {
    format!("kit-{}", ClusterId::random().short())
}
