//! Which live objects kprov created, and how one moves between a manifest and a Helm release.

use kprov_core::Result;
use kprov_kubernetes::api::FIELD_MANAGER;
use kprov_kubernetes::objects::{ObjectClient, ObjectRef, iter_array};
use serde_json::{Value, json};

use super::ledger::{Entry, OwnedObject, Record};
use crate::resource::Release;

const HELM_FIELD_MANAGER: &str = "helm";
const RELEASE_NAME: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// Returns the entry of `managedFields` that has the fields that `manager` set by server-side apply.
pub fn find_applied_fields<'a>(live: &'a Value, manager: &str) -> Option<&'a Value> {
    iter_array(&live["metadata"]["managedFields"]).find(|fields| is_applied_by(fields, manager))
}

fn is_applied_by(managed_fields: &Value, manager: &str) -> bool {
    managed_fields["manager"] == manager && managed_fields["operation"] == "Apply"
}

pub fn get_field_manager(entry: &Entry) -> &'static str {
    match entry {
        Entry::Release { .. } => HELM_FIELD_MANAGER,
        _ => FIELD_MANAGER,
    }
}

/// Returns whether `live` is the `object` of `entry`, and not a replacement with the same name.
///
/// Without a recorded UID, the evidence is `managedFields`, which a replacement does not inherit.
pub fn is_same_instance(entry: &Entry, object: &OwnedObject, live: &Value) -> bool {
    let metadata = &live["metadata"];
    let is_applied = find_applied_fields(live, get_field_manager(entry)).is_some();
    match (&object.uid, entry) {
        (Some(uid), _) => metadata["uid"] == *uid,
        (None, Entry::Release { name, namespace, .. }) => {
            let annotations = &metadata["annotations"];
            is_applied && annotations[RELEASE_NAME] == *name && annotations[RELEASE_NAMESPACE] == *namespace
        }
        // An object that was applied with nothing but a name has no `managedFields`.
        (None, _) => is_applied || metadata["managedFields"].is_null(),
    }
}

/// Returns whether the add-on of `record` created `live`.
pub fn is_owner(record: &Record, reference: &ObjectRef, live: &Value) -> bool {
    record.entries.iter().any(|entry| {
        let mut objects = entry.get_owned_objects().iter();
        objects.any(|object| object.reference.matches(reference) && is_same_instance(entry, object, live))
    })
}

/// Transfers the fields that Helm applied to kprov, so that the next apply removes those that it does not set.
pub async fn adopt_for_manifest(client: &ObjectClient, reference: &ObjectRef, live: &Value) -> Result<()> {
    if find_applied_fields(live, HELM_FIELD_MANAGER).is_none() {
        return Ok(());
    }
    let adopt = |object: &mut Value| rename_field_manager(object, HELM_FIELD_MANAGER, FIELD_MANAGER);
    client.update(reference, adopt).await
}

/// Sets the metadata by which Helm accepts an existing object into `release`.
pub async fn adopt_for_release(client: &ObjectClient, reference: &ObjectRef, release: &Release) -> Result<()> {
    let patch = json!({ "metadata": {
        "labels": { "app.kubernetes.io/managed-by": "Helm" },
        "annotations": { RELEASE_NAME: release.name, RELEASE_NAMESPACE: release.namespace },
    } });
    let adopt = |object: &mut Value| {
        json_patch::merge(object, &patch);
        rename_field_manager(object, FIELD_MANAGER, HELM_FIELD_MANAGER);
    };
    client.update(reference, adopt).await
}

fn rename_field_manager(object: &mut Value, old_manager: &str, new_manager: &str) {
    let Some(Value::Array(managed_fields)) = object.pointer_mut("/metadata/managedFields") else {
        return;
    };
    for fields in managed_fields {
        if is_applied_by(fields, old_manager) {
            fields["manager"] = new_manager.into();
        }
    }
}
