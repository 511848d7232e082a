//! The state of one add-on while it is applied or removed.

use std::time::Duration;

use kprov_core::Result;
use kprov_core::wait::{PollStatus, wait_until};
use kprov_kubernetes::objects::{ObjectClient, ObjectRef, get_uid};
use serde_json::Value;

use super::disposition::{Disposition, choose_disposition};
use super::inventory::{Inventory, RemovalSet};
use super::ledger::{Entry, Record};
use super::listing::RemainingAddons;
use super::ownership::is_owner;
use crate::default_class;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The kinds that hold data, among those of add-ons with deferred resources. The other objects of those add-ons are
/// configuration that kprov generates.
const DATA_KINDS: [&str; 2] = ["ObjectBucketClaim", "MachineSet"];

/// Which deletions the user has confirmed.
pub enum ConfirmedDeletions {
    /// Those of a whole add-on or release.
    All,
    Objects(Vec<ObjectRef>),
    /// These objects, and every object whose kind is not in [`DATA_KINDS`].
    ObjectsAndConfiguration(Vec<ObjectRef>),
}

impl ConfirmedDeletions {
    pub fn contains(&self, reference: &ObjectRef) -> bool {
        match self {
            Self::All => true,
            Self::ObjectsAndConfiguration(_) if !DATA_KINDS.contains(&reference.kind.as_str()) => true,
            Self::Objects(references) | Self::ObjectsAndConfiguration(references) => {
                references.iter().any(|confirmed| confirmed.matches(reference))
            }
        }
    }
}

pub struct AddonTransaction<'a> {
    pub inventory: &'a Inventory,
    /// The add-on's key in the ledger.
    pub key: &'a str,
    pub record: Record,
    /// The timeout of each wait.
    pub timeout: Duration,
    pub confirmed_deletions: ConfirmedDeletions,
    /// How many of the record's first entries this run has applied. The others are from earlier runs.
    applied_count: usize,
    removals: &'a RemovalSet,
    /// Listed at first use.
    remaining_addons: Option<RemainingAddons>,
}

impl<'a> AddonTransaction<'a> {
    pub fn begin(inventory: &'a Inventory, key: &'a str, removals: &'a RemovalSet) -> Result<Self> {
        let mut record = inventory.ledger.find_record(key)?.unwrap_or_default();
        record.had_storage_class = record.has_storage_class();
        Ok(Self {
            inventory,
            key,
            record,
            timeout: inventory.target.resolve_timeout(None),
            confirmed_deletions: ConfirmedDeletions::All,
            applied_count: 0,
            removals,
            remaining_addons: None,
        })
    }

    pub async fn get_client(&self) -> Result<&'a ObjectClient> {
        self.inventory.target.get_object_client().await
    }

    pub fn get_applied_count(&self) -> usize {
        self.applied_count
    }

    pub fn save_record(&self) -> Result<()> {
        self.save_as_sole_owner(&[])
    }

    /// Saves the record, and in the same write removes `references` from every other record.
    pub fn save_as_sole_owner(&self, references: &[ObjectRef]) -> Result<()> {
        self.inventory.ledger.update_records(|records| {
            for record in records.values_mut() {
                for reference in references {
                    record.remove_owned_object(reference);
                }
            }
            records.insert(self.key.to_owned(), self.record.clone());
        })
    }

    /// Returns whether one of the first `entry_count` entries has the object `reference`.
    pub fn has_applied(&self, reference: &ObjectRef, entry_count: usize) -> bool {
        self.record.entries[..entry_count]
            .iter()
            .flat_map(Entry::list_references)
            .any(|applied| applied.matches(reference))
    }

    /// Adds `entry` to the applied entries, saves the record, and returns the entry's index.
    pub fn save_entry(&mut self, entry: Entry) -> Result<usize> {
        let index = self.insert_entry(entry);
        self.save_record()?;
        Ok(index)
    }

    /// Adds `entry` to the applied entries, where it replaces any entry with the same target. Returns its index.
    pub fn insert_entry(&mut self, entry: Entry) -> usize {
        if let Some(index) = self.record.find_entry_index(&entry) {
            if index < self.applied_count {
                self.record.entries[index] = entry;
                return index;
            }
            self.record.entries.remove(index);
        }
        let index = self.applied_count;
        self.record.entries.insert(index, entry);
        self.applied_count += 1;
        index
    }

    /// Adds `entry` to the record of the add-on `key`. Returns false for a patch of an object that is already in it.
    pub fn transfer_entry(&mut self, key: &str, entry: Entry) -> Result<bool> {
        if key == self.key {
            self.record.entries.push(entry);
            return Ok(true);
        }
        let mut is_added = true;
        self.inventory.ledger.update_records(|records| {
            let record = records.entry(key.to_owned()).or_default();
            if let Some(addon) = self.inventory.find_addon(key) {
                record.rank = addon.rank;
            }
            // The next apply removes the fields that only the previous add-on set. Every chart lists its Namespace.
            if entry
                .get_reference()
                .is_some_and(|reference| reference.kind != "Namespace")
            {
                record.digest = None;
            }
            match record.find_entry_index(&entry) {
                Some(_) if matches!(entry, Entry::Patched(_)) => is_added = false,
                Some(index) => record.entries[index] = entry,
                None => record.entries.push(entry),
            }
        })?;
        Ok(is_added)
    }

    /// Returns whether kprov created `live`, and no other add-on both owns and lists it.
    pub async fn can_adopt(&self, reference: &ObjectRef, live: &Value) -> Result<bool> {
        if is_owner(&self.record, reference, live) {
            return Ok(true);
        }
        let records = self.inventory.ledger.load_records()?;
        let owner = records
            .iter()
            .find(|(key, record)| *key != self.key && is_owner(record, reference, live));
        match owner {
            Some((key, _)) if self.removals.keys.contains(key) => Ok(true),
            Some((key, _)) => Ok(!self.inventory.get_listing(key, true).await?.contains(reference, None)),
            None => {
                let retained_uids = self.inventory.ledger.load_retained_uids()?;
                Ok(get_uid(live).is_some_and(|uid| retained_uids.contains(&uid)))
            }
        }
    }

    pub async fn choose_disposition(&mut self, reference: &ObjectRef, live: Option<&Value>) -> Result<Disposition> {
        let remaining_addons = match &mut self.remaining_addons {
            Some(remaining_addons) => remaining_addons,
            unset => unset.insert(self.inventory.list_remaining_addons(self.removals, true).await?),
        };
        // Once resources are applied, the record has exactly what this add-on lists.
        remaining_addons.retain(|(key, _)| key != self.key || self.applied_count == 0);
        Ok(choose_disposition(reference, live, remaining_addons))
    }

    pub async fn select_default_class(&self) -> Result<()> {
        if self.record.has_storage_class() {
            default_class::select_default_class(self.get_client().await?).await?;
        }
        Ok(())
    }

    /// Repeats `request` while its error is retryable. A kind, or its admission webhook, may not be served yet.
    pub async fn retry_until_accepted<T, F: Future<Output = Result<T>>>(&self, request: impl Fn() -> F) -> Result<T> {
        let attempt = || async { request().await.map(PollStatus::Ready) };
        wait_until("the API server", self.timeout, RETRY_INTERVAL, attempt).await
    }
}
