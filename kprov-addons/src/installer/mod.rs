//! The steps that install, update and remove add-ons.

mod apply;
mod data_loss;
mod disposal;
mod disposition;
mod drift;
mod health;
mod helm;
mod inventory;
mod ledger;
mod listing;
mod namespace;
mod ownership;
mod patch;
mod release;
mod revision;
mod rollback;
mod transaction;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use kprov_core::{Context, Error, ErrorKind, Result};
use kprov_kubernetes::kubeconfig::{create_client, read_kubeconfig};
use kprov_kubernetes::objects::{ObjectClient, ObjectRef, get_uid};
use kprov_kubernetes::{ClusterClient, api};
use kprov_model::addons::AddonConfig;
use kprov_model::distro::DistroProfile;
use kprov_model::source_file::SourceFile;
use kprov_model::step::{Step, StepId, StepStatus, Verb};
use kprov_model::storage::ClusterStorage;
use serde_json::Value;

pub use self::helm::fetch_chart;
use self::inventory::{Inventory, RemovalSet};
use self::ledger::{Entry, Record, parse_foreign_key};
use self::transaction::{AddonTransaction, ConfirmedDeletions};
use crate::addon::{Addon, RankedAddon};
use crate::catalog::{cni, create_addons, create_cluster_addons};
use crate::context::AddonContext;
use crate::default_class::is_default_class_selected;
use crate::resource::{AddonResource, compute_digest};
use crate::target::{Connection, TargetCluster};

/// Which of the installed add-ons to remove.
#[derive(Clone, Copy, Debug)]
pub enum RemovalScope<'a> {
    /// Those that the cluster file no longer lists.
    Dropped,
    /// All that the cluster file installed, except the pod network.
    All,
    /// The add-on with this name.
    Named(&'a str),
}

/// Where the state of an external cluster's add-ons is stored.
pub struct ExternalStorage {
    /// Stores the ledger, and resolves the user's secrets.
    pub storage: Arc<dyn ClusterStorage>,
    /// A private directory for the cluster.
    pub directory: PathBuf,
    /// The cluster file that lists the add-ons.
    pub source: SourceFile,
}

impl fmt::Debug for ExternalStorage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ExternalStorage({})", self.directory.display())
    }
}

/// Opens the storage of the external cluster whose UID it is given.
pub type StorageFactory<'a> = &'a (dyn Fn(&str) -> Result<ExternalStorage> + Sync);

/// Builds the steps that converge one cluster's add-ons to one cluster file.
pub struct AddonInstaller {
    inventory: Inventory,
}

impl AddonInstaller {
    /// Creates the installer of a cluster that kprov manages, without contacting the cluster.
    pub fn for_cluster(client: Arc<ClusterClient>, profile: &DistroProfile) -> Result<Self> {
        let cluster = client.get_context().clone();
        let addons = create_cluster_addons(profile, cluster.get_layout())?;
        let directory = cluster.get_directory().to_owned();
        let target = TargetCluster::new(
            AddonContext::for_cluster(cluster),
            directory,
            Connection::Managed(client),
        );
        Ok(Self {
            inventory: Inventory::new(target, addons, None),
        })
    }

    /// Connects to the cluster that `kubeconfig` names. The UID of its Namespace `kube-system` selects the storage.
    pub async fn for_external_cluster(
        config: &AddonConfig,
        profile: &DistroProfile,
        kubeconfig: &Path,
        open_storage: StorageFactory<'_>,
    ) -> Result<Self> {
        let addons = create_addons(profile, config, None)?;
        let client = create_client(read_kubeconfig(kubeconfig)?).await;
        let client = client.map_err(|error| error.with_kind(ErrorKind::BadInput))?;
        let response = api::send_raw_request(&client, "/api/v1/namespaces/kube-system", None).await?;
        let namespace: Value = serde_json::from_str(&response).context("reading the cluster's UID")?;
        let uid = get_uid(&namespace).ok_or_else(|| Error::failed("the Namespace kube-system has no UID"))?;
        let external = open_storage(&uid)?;
        let connection = Connection::External {
            kubeconfig: kubeconfig.to_owned(),
            client: Box::new(ObjectClient::new(client)),
        };
        let context = AddonContext::for_external_cluster(external.storage);
        let target = TargetCluster::new(context, external.directory, connection);
        Ok(Self {
            inventory: Inventory::new(target, addons, Some(external.source)),
        })
    }

    /// Returns the names of the add-ons that the cluster file lists or implies.
    pub fn list_names(&self) -> Vec<String> {
        self.inventory.list_names()
    }

    /// Builds the steps for the add-ons without which no pod runs. Each step depends on the previous one.
    pub fn build_foundation_steps(&self) -> Vec<Step<'_>> {
        self.build_apply_steps(|addon| addon.get_phase().is_foundation(), true)
    }

    /// Builds the steps that install or update the add-on `only`, or else every add-on that has no foundation step.
    /// If `wait` is false, the steps do not wait for readiness.
    pub fn build_install_steps(&self, only: Option<&str>, wait: bool) -> Vec<Step<'_>> {
        let is_external = self.inventory.target.get_runtime_context().is_none();
        let is_selected = |addon: &dyn Addon| match only {
            Some(name) => addon.get_name() == name,
            None => is_external || !addon.get_phase().is_foundation(),
        };
        self.build_apply_steps(is_selected, wait)
    }

    /// Builds the steps that uninstall the add-ons in `scope`, in the reverse of the installation order.
    pub fn build_removal_steps(&self, scope: RemovalScope<'_>) -> Result<Vec<Step<'_>>> {
        let removals = Arc::new(self.select_removals(scope)?);
        let mut steps = Vec::new();
        for (key, record) in self.inventory.ledger.load_records()? {
            if removals.keys.contains(&key) {
                steps.push((Reverse(record.rank), self.build_uninstall_step(key, removals.clone())));
            }
        }
        Ok(chain_steps_by_rank(steps))
    }

    /// Stores the cluster file's current path with its add-ons, on an external cluster.
    pub fn record_source_file(&self) -> Result<()> {
        self.inventory.ledger.update_records(|_| {})
    }

    /// Returns text to show the user about the installed add-ons.
    pub fn list_notes(&self) -> Vec<String> {
        let records = self.inventory.ledger.load_records().unwrap_or_default();
        let mut notes = Vec::new();
        for (key, record) in records.iter().filter(|(key, _)| parse_foreign_key(key).is_none()) {
            for entry in &record.entries {
                if let Entry::File(name) = entry {
                    let path = self.inventory.target.directory.join(name);
                    notes.push(format!("The users' passwords are in {}.", path.display()));
                }
            }
            for reference in &record.unconfirmed_deletions {
                let name = reference.format_with_namespace();
                notes.push(format!(
                    "The add-on {key} no longer lists {name}. Run the command again to confirm its deletion."
                ));
            }
        }
        for name in list_orphan_keys(&records).filter_map(|key| parse_foreign_key(key)) {
            notes.push(format!(
                "The add-on {name} stays installed, from an unknown or deleted file. \
                 `kprov addons remove {name}` removes it."
            ));
        }
        notes
    }

    /// Reads the add-ons' secrets and files, so that a missing one is reported before anything changes.
    pub async fn validate_inputs(&self) -> Result<()> {
        for RankedAddon { addon, .. } in &self.inventory.addons {
            let result = addon.render_resources(&self.inventory.target.context).await;
            result.map_err(|error| error.during(format!("the add-on {}", addon.get_name())))?;
        }
        Ok(())
    }

    fn build_apply_steps(&self, is_selected: impl Fn(&dyn Addon) -> bool, wait: bool) -> Vec<Step<'_>> {
        let mut steps = Vec::new();
        for RankedAddon { rank, addon } in &self.inventory.addons {
            if is_selected(addon.as_ref()) {
                steps.push((*rank, self.build_apply_step(addon.as_ref(), *rank, wait)));
            }
        }
        chain_steps_by_rank(steps)
    }

    fn build_apply_step<'a>(&'a self, addon: &'a dyn Addon, rank: usize, wait: bool) -> Step<'a> {
        let declared_deletions: Arc<OnceLock<Vec<ObjectRef>>> = Arc::default();
        let confirmed_deletions = declared_deletions.clone();
        let data_loss = async move {
            let removals = self.select_removals(RemovalScope::Dropped)?;
            let loss = data_loss::predict_apply_loss(&self.inventory, addon, &removals).await?;
            declared_deletions.get_or_init(|| loss.deleted_objects);
            Ok(loss.lines)
        };
        let run = async move {
            let confirmed_deletions = confirmed_deletions.get().cloned().unwrap_or_default();
            self.apply_addon(addon, rank, wait, confirmed_deletions).await
        };
        let id = StepId::new(Verb::Apply, addon.get_name());
        let check = self.check_addon(addon, wait);
        Step::destructive(id, "the cluster file lists the add-on", data_loss, check, run)
    }

    async fn apply_addon(&self, addon: &dyn Addon, rank: usize, wait: bool, deletions: Vec<ObjectRef>) -> Result<()> {
        let target = &self.inventory.target;
        let removals = self.select_removals(RemovalScope::Dropped)?;
        let resources = addon.render_resources(&target.context).await?;
        let confirmed_deletions = if resources.iter().any(AddonResource::is_deferred) {
            ConfirmedDeletions::ObjectsAndConfiguration(deletions)
        } else {
            ConfirmedDeletions::Objects(deletions)
        };
        let mut transaction = AddonTransaction::begin(&self.inventory, addon.get_name(), &removals)?;
        transaction.record.rank = rank;
        transaction.record.data_description = addon.describe_data_loss().map(str::to_owned);
        transaction.timeout = target.resolve_timeout(addon.get_timeout());
        let result = apply::apply_resources(&mut transaction, resources, confirmed_deletions, wait).await;
        result.map_err(|error| target.context.mask_secrets(error))
    }

    async fn check_addon(&self, addon: &dyn Addon, wait: bool) -> Result<StepStatus> {
        let target = &self.inventory.target;
        let Some(record) = self.inventory.ledger.find_record(addon.get_name())? else {
            return Ok(StepStatus::Pending("the add-on is not installed".to_owned()));
        };
        let reason = if record.digest.is_none() {
            "an earlier run did not finish applying the add-on"
        } else if record.digest != Some(compute_digest(&addon.render_resources(&target.context).await?)) {
            "the add-on's settings have changed"
        } else if wait && !record.was_ready {
            "the add-on's readiness has not been verified"
        } else if !record.unconfirmed_deletions.is_empty() {
            "objects that the add-on no longer lists still exist"
        } else if record.has_storage_class() && !is_default_class_selected(target.get_object_client().await?).await? {
            "the cluster does not have exactly one default StorageClass"
        } else {
            let drift = drift::find_drift(target, &record.entries).await?;
            return Ok(drift.map_or(StepStatus::Done, StepStatus::Pending));
        };
        Ok(StepStatus::Pending(reason.to_owned()))
    }

    fn build_uninstall_step(&self, key: String, removals: Arc<RemovalSet>) -> Step<'_> {
        let id = StepId::new(Verb::Uninstall, parse_foreign_key(&key).unwrap_or(&key));
        let reason = "the add-on is selected for removal";
        let data_loss = {
            let key = key.clone();
            let removals = removals.clone();
            async move { data_loss::predict_uninstall_loss(&self.inventory, &key, &removals).await }
        };
        let run = async move {
            let mut transaction = AddonTransaction::begin(&self.inventory, &key, &removals)?;
            let result = rollback::uninstall_addon(&mut transaction).await;
            result.map_err(|error| self.inventory.target.context.mask_secrets(error))
        };
        let check = StepStatus::Pending(reason.to_owned()).into_check();
        Step::destructive(id, reason, data_loss, check, run)
    }

    fn select_removals(&self, scope: RemovalScope<'_>) -> Result<RemovalSet> {
        let records = self.inventory.ledger.load_records()?;
        let local_keys = records.keys().filter(|key| parse_foreign_key(key).is_none()).cloned();
        let keys = match scope {
            RemovalScope::Named(cni::NAME) => {
                return Err(Error::bad_input(
                    "cannot remove the add-on cni: the cluster needs its pod network",
                ));
            }
            RemovalScope::Dropped => local_keys
                .filter(|key| self.inventory.find_addon(key).is_none())
                .collect(),
            RemovalScope::All => local_keys
                .chain(self.list_names())
                .filter(|key| key != cni::NAME)
                .collect(),
            RemovalScope::Named(name) if records.contains_key(name) => [name.to_owned()].into(),
            RemovalScope::Named(name) => {
                let orphan_key = list_orphan_keys(&records).find(|key| parse_foreign_key(key) == Some(name));
                orphan_key.into_iter().cloned().collect()
            }
        };
        Ok(RemovalSet {
            keys,
            ignores_unreadable_addons: !matches!(scope, RemovalScope::Dropped),
        })
    }
}

impl fmt::Debug for AddonInstaller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AddonInstaller({:?})", self.list_names())
    }
}

/// Lists the keys of the add-ons whose cluster file is unknown or deleted. Only [`RemovalScope::Named`] removes one.
fn list_orphan_keys(records: &BTreeMap<String, Record>) -> impl Iterator<Item = &String> {
    let has_file = |record: &Record| record.source.as_ref().is_some_and(SourceFile::exists);
    records
        .iter()
        .filter(move |(key, record)| parse_foreign_key(key).is_some() && !has_file(record))
        .map(|(key, _)| key)
}

/// Sorts the steps by rank, and makes each depend on the steps of the preceding rank.
fn chain_steps_by_rank<R: Ord + Copy>(mut steps: Vec<(R, Step<'_>)>) -> Vec<Step<'_>> {
    steps.sort_by_key(|(rank, _)| *rank);
    let mut previous_ids: Vec<StepId> = Vec::new();
    for peers in steps.chunk_by_mut(|(left_rank, _), (right_rank, _)| left_rank == right_rank) {
        for (_, step) in peers.iter_mut() {
            step.dependencies.extend_from_slice(&previous_ids);
        }
        previous_ids = peers.iter().map(|(_, step)| step.id.clone()).collect();
    }
    steps.into_iter().map(|(_, step)| step).collect()
}
