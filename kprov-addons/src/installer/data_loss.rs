//! What an add-on's step deletes, determined before any step runs.

use kprov_core::Result;
use kprov_kubernetes::objects::ObjectRef;
use serde_json::json;

use super::disposition::{Disposition, choose_disposition};
use super::helm::is_recreated_hook;
use super::inventory::{Inventory, RemovalSet};
use super::ledger::{Entry, Record};
use super::listing::RemainingAddons;
use super::ownership::is_same_instance;
use crate::addon::Addon;
use crate::resource::{AddonResource, Release, compute_digest};

#[derive(Default)]
pub struct DataLoss {
    pub lines: Vec<String>,
    /// The objects whose deletion `lines` declare.
    pub deleted_objects: Vec<ObjectRef>,
}

/// Returns a line for each thing that the removal of the add-on `key` deletes or overwrites.
pub async fn predict_uninstall_loss(inventory: &Inventory, key: &str, removals: &RemovalSet) -> Result<Vec<String>> {
    let record = inventory.ledger.find_record(key)?.unwrap_or_default();
    let mut predictor = LossPredictor::new(inventory, key).await;
    if let Some(data) = &record.data_description {
        predictor.loss.lines.push(format!("the add-on {key}, with {data}"));
    }
    let remaining_addons = inventory.list_remaining_addons(removals, predictor.is_online).await?;
    for entry in &record.entries {
        predictor.add_entry(entry, &remaining_addons).await?;
    }
    Ok(predictor.loss.lines)
}

/// Returns what applying `addon` deletes or overwrites. It contacts nothing if the add-on is unchanged.
pub async fn predict_apply_loss(inventory: &Inventory, addon: &dyn Addon, removals: &RemovalSet) -> Result<DataLoss> {
    let name = addon.get_name();
    let record = inventory.ledger.find_record(name)?.unwrap_or_default();
    if record.entries.is_empty() && !addon.is_user_chart() {
        return Ok(DataLoss::default());
    }
    let resources = addon.render_resources(&inventory.target.context).await?;
    if record.digest == Some(compute_digest(&resources)) && record.unconfirmed_deletions.is_empty() {
        return Ok(DataLoss::default());
    }
    let releases: Vec<&Release> = resources.iter().filter_map(AddonResource::as_release).collect();
    let mut predictor = LossPredictor::new(inventory, name).await;
    if predictor.is_online && addon.is_user_chart() {
        for release in &releases {
            predictor.add_hook_claims(&record, release).await?;
        }
    }
    if record.entries.is_empty() {
        return Ok(predictor.loss);
    }
    let listing = match inventory.get_listing(name, predictor.is_online).await {
        // The apply then defers each deletion to the next run.
        Err(_) if !predictor.is_online => return Ok(predictor.loss),
        result => result?,
    };
    let has_deferred_resources = resources.iter().any(AddonResource::is_deferred);
    // Each is a whole release, or one object of an entry.
    let mut dropped: Vec<(&Entry, Option<&ObjectRef>)> = Vec::new();
    for entry in &record.entries {
        if entry.is_dropped_release(&releases) {
            dropped.push((entry, None));
            continue;
        }
        for reference in entry.list_references() {
            // A listing lacks the objects of deferred resources, which include no ObjectBucketClaim.
            let may_be_deferred = has_deferred_resources && reference.kind != "ObjectBucketClaim";
            if record.is_deletion_unconfirmed(reference) || !(may_be_deferred || listing.contains(reference, None)) {
                dropped.push((entry, Some(reference)));
            }
        }
    }
    if dropped.is_empty() {
        return Ok(predictor.loss);
    }
    let remaining_addons = inventory.list_remaining_addons(removals, predictor.is_online).await?;
    for (entry, reference) in dropped {
        match reference {
            Some(reference) => predictor.add_object(entry, reference, &remaining_addons).await?,
            None => predictor.add_entry(entry, &remaining_addons).await?,
        }
    }
    Ok(predictor.loss)
}

/// Accumulates the data loss of one add-on.
struct LossPredictor<'a> {
    inventory: &'a Inventory,
    key: &'a str,
    is_online: bool,
    loss: DataLoss,
}

impl<'a> LossPredictor<'a> {
    async fn new(inventory: &'a Inventory, key: &'a str) -> Self {
        Self {
            inventory,
            key,
            is_online: inventory.target.probe_api_server().await,
            loss: DataLoss::default(),
        }
    }

    async fn add_entry(&mut self, entry: &Entry, remaining_addons: &RemainingAddons) -> Result<()> {
        let key = self.key;
        match entry {
            Entry::Release { name, namespace, .. } => {
                let line = format!("the Helm release {namespace}/{name} of the add-on {key}, with its history");
                self.loss.lines.push(line);
            }
            Entry::File(name) => self.loss.lines.push(format!("the file {name} of the add-on {key}")),
            Entry::Owned(_) | Entry::Patched(_) => {}
        }
        for reference in entry.list_references() {
            self.add_object(entry, reference, remaining_addons).await?;
        }
        Ok(())
    }

    async fn add_object(
        &mut self,
        entry: &Entry,
        reference: &ObjectRef,
        remaining_addons: &RemainingAddons,
    ) -> Result<()> {
        let key = self.key;
        let live = if self.is_online {
            self.inventory.target.get_object_client().await?.get(reference).await?
        } else {
            None
        };
        let live = live.as_ref();
        let reference = live.map_or_else(|| reference.clone(), ObjectRef::from_object);
        let disposition = choose_disposition(&reference, live, remaining_addons);
        let name = reference.format_with_namespace();
        if let Entry::Patched(record) = entry {
            let is_patched = record.inverse_patch != json!({}) && (!self.is_online || record.applies_to(live));
            if is_patched && !matches!(disposition, Disposition::Transfer(_)) {
                self.loss
                    .lines
                    .push(format!("the values that the add-on {key} set in {name}"));
            }
            return Ok(());
        }
        let is_owned = entry
            .get_owned_objects()
            .iter()
            .filter(|object| object.reference.matches(&reference))
            .any(|object| !self.is_online || live.is_some_and(|live| is_same_instance(entry, object, live)));
        if disposition == Disposition::Delete && is_owned {
            let mut line = format!("{name} of the add-on {key}");
            if reference.kind == "Namespace" {
                line.push_str(", if nothing else is left in the namespace");
            }
            self.loss.lines.push(line);
            self.loss.deleted_objects.push(reference);
        }
        Ok(())
    }

    /// Helm deletes an existing object before it creates a hook of the same name.
    async fn add_hook_claims(&mut self, record: &Record, release: &Release) -> Result<()> {
        let key = self.key;
        let client = self.inventory.target.get_object_client().await?;
        let is_installed = record.find_entry_index(&Entry::from_release(release)).is_some();
        let event_suffix = if is_installed { "-upgrade" } else { "-install" };
        // A chart that does not render yet may do so once the preceding add-ons are applied.
        for object in self
            .inventory
            .helm
            .render_release(release, true)
            .await
            .unwrap_or_default()
        {
            let reference = ObjectRef::from_object(&object);
            if reference.kind == "PersistentVolumeClaim"
                && is_recreated_hook(&object, event_suffix)
                && client.get_metadata(&reference).await?.is_some()
            {
                let name = reference.format_with_namespace();
                let line = format!("{name} and its data, which a Helm hook of the add-on {key} recreates");
                self.loss.lines.push(line);
            }
        }
        Ok(())
    }
}
