//! The changes that kprov has made for each add-on, and so may revert. An entry is on disk before its change is made.
//!
//! The ledger is a value in the cluster's storage, so a change here is a change of the state format. Ledgers of kprov
//! 0.1.0 lack every field that has a default.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use kprov_core::Result;
use kprov_kubernetes::objects::ObjectRef;
use kprov_model::source_file::SourceFile;
use kprov_model::storage::{ClusterStorage, StateKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::merge_strategy::MergeStrategy;
use crate::resource::Release;

/// Separates an add-on's name from its file in the key of another file's record. No add-on name contains it.
const FILE_SEPARATOR: char = '@';

/// The state of one add-on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub rank: usize,
    /// The data that the add-on's removal destroys.
    #[serde(rename = "data")]
    pub data_description: Option<String>,
    /// The digest of the resources, once all are applied.
    pub digest: Option<String>,
    /// Whether the last apply waited for readiness.
    #[serde(rename = "seen_ready")]
    pub was_ready: bool,
    /// In the order in which they were last applied.
    pub entries: Vec<Entry>,
    /// The cluster file that installed the add-on, on an external cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceFile>,
    /// Objects that the add-on no longer lists, and whose deletion the user has yet to confirm.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unconfirmed_deletions: Vec<ObjectRef>,
    /// Stays set once the StorageClass is deleted, so that a resumed removal still selects the next default.
    #[serde(default)]
    pub had_storage_class: bool,
}

/// One revertible change.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Release {
        name: String,
        namespace: String,
        objects: Vec<OwnedObject>,
    },
    Owned(OwnedObject),
    #[serde(rename = "borrowed")]
    Patched(Box<PatchRecord>),
    /// The name of a file in the cluster's directory.
    File(String),
}

/// An object that kprov created, directly or through Helm.
#[derive(Clone, Serialize, Deserialize)]
pub struct OwnedObject {
    #[serde(flatten)]
    pub reference: ObjectRef,
    /// `None` until the API server has responded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// The hash of the applied fields, for drift detection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
}

/// A change to an object that has other writers.
#[derive(Clone, Serialize, Deserialize)]
pub struct PatchRecord {
    #[serde(rename = "place")]
    pub reference: ObjectRef,
    #[serde(rename = "lens")]
    pub strategy: MergeStrategy,
    /// The merge patch that reverts the change.
    #[serde(rename = "inverse")]
    pub inverse_patch: Value,
    /// The result of [`MergeStrategy::get_raw_field`] before the first change.
    #[serde(rename = "first")]
    pub original_field: Value,
    /// Whether the first change created the object.
    #[serde(rename = "created")]
    pub was_created: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// The hash of the patched values, for drift detection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
}

impl OwnedObject {
    pub fn new(reference: ObjectRef, uid: Option<String>) -> Self {
        Self {
            reference,
            uid,
            fingerprint: None,
        }
    }
}

impl PatchRecord {
    /// Returns false if the patched object has been deleted, or replaced by `live`. Without a recorded UID it is true.
    pub fn applies_to(&self, live: Option<&Value>) -> bool {
        let Some(uid) = &self.uid else { return true };
        live.is_some_and(|live| live["metadata"]["uid"] == *uid)
    }
}

impl Entry {
    /// Creates the entry of `release`, without objects.
    pub fn from_release(release: &Release) -> Self {
        Self::Release {
            name: release.name.clone(),
            namespace: release.namespace.clone(),
            objects: Vec::new(),
        }
    }

    /// Returns the object of an entry that is neither a release nor a file.
    pub fn get_reference(&self) -> Option<&ObjectRef> {
        match self {
            Self::Owned(object) => Some(&object.reference),
            Self::Patched(patch) => Some(&patch.reference),
            Self::Release { .. } | Self::File(_) => None,
        }
    }

    pub fn get_owned_objects(&self) -> &[OwnedObject] {
        match self {
            Self::Owned(object) => std::slice::from_ref(object),
            Self::Release { objects, .. } => objects,
            Self::Patched(_) | Self::File(_) => &[],
        }
    }

    /// Returns the entry's object, or all objects of its release.
    pub fn list_references(&self) -> Vec<&ObjectRef> {
        match self {
            Self::Release { objects, .. } => objects.iter().map(|object| &object.reference).collect(),
            _ => Vec::from_iter(self.get_reference()),
        }
    }

    /// Returns whether both entries are for the same release, file or object.
    pub fn has_same_target(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Release { name, namespace, .. },
                Self::Release {
                    name: other_name,
                    namespace: other_namespace,
                    ..
                },
            ) => name == other_name && namespace == other_namespace,
            (Self::File(name), Self::File(other_name)) => name == other_name,
            _ => match (self.get_reference(), other.get_reference()) {
                (Some(reference), Some(other_reference)) => reference.matches(other_reference),
                _ => false,
            },
        }
    }

    /// Returns whether the entry is for a release that is not among `releases`.
    pub fn is_dropped_release(&self, releases: &[&Release]) -> bool {
        let is_same_release = |release: &&Release| self.has_same_target(&Self::from_release(release));
        matches!(self, Self::Release { .. }) && !releases.iter().any(is_same_release)
    }
}

impl Record {
    pub fn has_storage_class(&self) -> bool {
        let mut references = self.entries.iter().flat_map(Entry::list_references);
        self.had_storage_class || references.any(|reference| reference.kind == "StorageClass")
    }

    /// Returns the index of the entry that has the same target as `entry`.
    pub fn find_entry_index(&self, entry: &Entry) -> Option<usize> {
        self.entries.iter().position(|recorded| recorded.has_same_target(entry))
    }

    pub fn is_deletion_unconfirmed(&self, reference: &ObjectRef) -> bool {
        self.unconfirmed_deletions.iter().any(|other| other.matches(reference))
    }

    pub fn remove_owned_object(&mut self, reference: &ObjectRef) {
        self.entries.retain_mut(|entry| match entry {
            Entry::Owned(object) => !object.reference.matches(reference),
            Entry::Release { objects, .. } => {
                objects.retain(|object| !object.reference.matches(reference));
                true
            }
            Entry::Patched(_) | Entry::File(_) => true,
        });
    }
}

/// The records of one cluster, keyed relative to one cluster file.
pub struct Ledger {
    storage: Arc<dyn ClusterStorage>,
    records_key: StateKey<BTreeMap<String, Record>>,
    retained_uids_key: StateKey<BTreeSet<String>>,
    /// `None` on a managed cluster, where every record belongs to the cluster's one file.
    source: Option<SourceFile>,
    /// The add-ons that `source` lists.
    addon_names: Vec<String>,
}

impl Ledger {
    pub fn new(storage: Arc<dyn ClusterStorage>, source: Option<SourceFile>, addon_names: Vec<String>) -> Self {
        Self {
            storage,
            records_key: StateKey::new_json("add-ons"),
            retained_uids_key: StateKey::new_json("add-ons-retained"),
            source,
            addon_names,
        }
    }

    /// The key is the add-on's name. For an add-on of another file it is `NAME@PATH`: see [`parse_foreign_key`].
    pub fn load_records(&self) -> Result<BTreeMap<String, Record>> {
        let stored = self.records_key.load(self.storage.as_ref())?.unwrap_or_default();
        let Some(source) = &self.source else { return Ok(stored) };
        let mut stored = Vec::from_iter(stored);
        // A record whose path is that of `source` has priority for its name.
        stored.sort_by_key(|(_, record)| record.source.as_ref().is_none_or(|other| other.path != source.path));
        let mut records = BTreeMap::new();
        for (key, mut record) in stored {
            let name = parse_foreign_key(&key).unwrap_or(&key);
            let is_listed = self.addon_names.iter().any(|listed_name| listed_name == name);
            let belongs_to_source = match &record.source {
                Some(other) if other.path == source.path => true,
                Some(other) if other.exists() => false,
                Some(other) => is_listed || source.was_moved_from(other),
                None => is_listed,
            };
            if belongs_to_source && !records.contains_key(name) {
                record.source = Some(source.clone());
                records.insert(name.to_owned(), record);
            } else {
                let path = record
                    .source
                    .as_ref()
                    .map_or_else(PathBuf::new, |other| other.path.clone());
                records.insert(format!("{name}{FILE_SEPARATOR}{}", path.display()), record);
            }
        }
        Ok(records)
    }

    pub fn find_record(&self, key: &str) -> Result<Option<Record>> {
        Ok(self.load_records()?.remove(key))
    }

    /// Changes the records in one write. A record that `edit` adds belongs to this ledger's file.
    pub fn update_records(&self, edit: impl FnOnce(&mut BTreeMap<String, Record>)) -> Result<()> {
        let mut records = self.load_records()?;
        edit(&mut records);
        for (key, record) in &mut records {
            record.had_storage_class = record.has_storage_class();
            if parse_foreign_key(key).is_none() {
                record.source = self.source.clone();
            }
        }
        if records.is_empty() {
            return self.records_key.delete(self.storage.as_ref());
        }
        self.records_key.store(self.storage.as_ref(), &records)
    }

    /// Returns the UIDs of the objects that kprov created and that outlived their add-on. Any add-on may adopt them.
    pub fn load_retained_uids(&self) -> Result<BTreeSet<String>> {
        Ok(self.retained_uids_key.load(self.storage.as_ref())?.unwrap_or_default())
    }

    pub fn add_retained_uid(&self, uid: String) -> Result<()> {
        let mut uids = self.load_retained_uids()?;
        uids.insert(uid);
        self.retained_uids_key.store(self.storage.as_ref(), &uids)
    }
}

/// Returns the add-on's name, if `key` is that of another file's record.
pub fn parse_foreign_key(key: &str) -> Option<&str> {
    key.split_once(FILE_SEPARATOR).map(|(name, _)| name)
}
