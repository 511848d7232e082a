//! The objects that an add-on lists, known before it is applied.

use std::sync::Arc;

use kprov_kubernetes::objects::ObjectRef;
use serde_json::Value;

use super::ledger::{Entry, Record};

#[derive(Default)]
pub struct Listing {
    /// Each with the result of [`get_selector`].
    objects: Vec<(ObjectRef, Option<Value>)>,
}

/// The listings of the add-ons that a run does not remove, with their keys in the ledger.
pub type RemainingAddons = Vec<(String, Arc<Listing>)>;

/// Returns a workload's selector. It is immutable, so a workload with another selector needs a new object.
pub fn get_selector(object: &Value) -> Option<&Value> {
    Some(&object["spec"]["selector"]).filter(|selector| object["apiVersion"] == "apps/v1" && selector.is_object())
}

impl Listing {
    pub fn from_record(record: &Record) -> Self {
        let references = record.entries.iter().flat_map(Entry::list_references);
        let objects = references
            .filter(|reference| !record.is_deletion_unconfirmed(reference))
            .map(|reference| (reference.clone(), None))
            .collect();
        Self { objects }
    }

    pub fn add_object(&mut self, reference: ObjectRef, object: &Value) {
        self.objects.push((reference, get_selector(object).cloned()));
    }

    /// Compares selectors only if both `selector` and the listed one are known.
    pub fn contains(&self, reference: &ObjectRef, selector: Option<&Value>) -> bool {
        self.objects.iter().any(|(listed_reference, listed_selector)| {
            let selectors = listed_selector.as_ref().zip(selector);
            listed_reference.matches(reference) && selectors.is_none_or(|(left, right)| left == right)
        })
    }

    pub fn uses_namespace(&self, namespace: &str) -> bool {
        self.objects
            .iter()
            .any(|(reference, _)| reference.namespace == namespace)
    }
}
