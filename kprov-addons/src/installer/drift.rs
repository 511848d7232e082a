//! Objects that were deleted, replaced or edited after kprov applied them.
//!
//! A client that changes or removes a field also removes it from its manager's entry in `managedFields`. So the hash of
//! that entry, the fingerprint, changes with exactly the fields that the add-on sets, whatever the API server defaults.

use futures::future::try_join_all;
use kprov_core::Result;
use kprov_core::id::sha256;
use kprov_kubernetes::objects::{ObjectClient, get_uid, iter_array};
use serde_json::Value;

use super::ledger::{Entry, OwnedObject, PatchRecord};
use super::ownership::{find_applied_fields, get_field_manager};
use super::revision::has_revisions;
use crate::target::TargetCluster;

/// Objects of these kinds complete, and a controller may then delete them.
const TRANSIENT_KINDS: [&str; 2] = ["Job", "Pod"];
/// Several add-ons may apply one CRD, and kprov itself changes which StorageClass is the default.
const EDITABLE_KINDS: [&str; 2] = ["CustomResourceDefinition", "StorageClass"];

/// Describes the first difference between `entries` and the cluster.
pub async fn find_drift(target: &TargetCluster, entries: &[Entry]) -> Result<Option<String>> {
    let checks: Vec<_> = entries.iter().map(|entry| find_entry_drift(target, entry)).collect();
    Ok(try_join_all(checks).await?.into_iter().flatten().next())
}

async fn find_entry_drift(target: &TargetCluster, entry: &Entry) -> Result<Option<String>> {
    let client = target.get_object_client().await?;
    match entry {
        Entry::File(name) if !target.directory.join(name).exists() => {
            return Ok(Some(format!("the file {name} was deleted")));
        }
        Entry::Patched(record) => return find_patch_drift(client, record).await,
        Entry::Release { name, namespace, .. } if !has_revisions(client, name, namespace).await? => {
            return Ok(Some(format!("the Helm release {name} was deleted")));
        }
        Entry::File(_) | Entry::Release { .. } | Entry::Owned(_) => {}
    }
    let checks: Vec<_> = entry
        .get_owned_objects()
        .iter()
        .filter(|object| !TRANSIENT_KINDS.contains(&object.reference.kind.as_str()))
        .map(|object| find_object_drift(client, object, get_field_manager(entry)))
        .collect();
    Ok(try_join_all(checks).await?.into_iter().flatten().next())
}

async fn find_object_drift(client: &ObjectClient, object: &OwnedObject, manager: &str) -> Result<Option<String>> {
    let is_editable = EDITABLE_KINDS.contains(&object.reference.kind.as_str());
    let difference = match client.get_metadata(&object.reference).await? {
        None => "was deleted",
        Some(live) if object.uid.is_some() && object.uid != get_uid(&live) => "was replaced",
        Some(live) if !is_editable && is_edited(object, &live, manager) => "was edited",
        Some(_) => return Ok(None),
    };
    Ok(Some(format!(
        "{} {difference}",
        object.reference.format_with_namespace()
    )))
}

fn is_edited(object: &OwnedObject, live: &Value, manager: &str) -> bool {
    match &object.fingerprint {
        Some(fingerprint) => *fingerprint != hash_applied_fields(live, manager),
        None => iter_array(&live["metadata"]["managedFields"])
            .any(|fields| fields["manager"] != manager && fields["subresource"] != "status"),
    }
}

async fn find_patch_drift(client: &ObjectClient, record: &PatchRecord) -> Result<Option<String>> {
    let Some(fingerprint) = &record.fingerprint else {
        return Ok(None);
    };
    let is_editable = EDITABLE_KINDS.contains(&record.reference.kind.as_str());
    if let Some(live) = client.get(&record.reference).await?
        && record.applies_to(Some(&live))
        && (is_editable || *fingerprint == hash_patched_fields(record, &live)?)
    {
        return Ok(None);
    }
    Ok(Some(format!(
        "{} was edited or deleted",
        record.reference.format_with_namespace()
    )))
}

/// Call it once the objects are ready, when their controllers have taken ownership of the fields that they manage.
pub async fn record_fingerprints(client: &ObjectClient, entries: &mut [Entry]) -> Result<()> {
    for entry in entries {
        let manager = get_field_manager(entry);
        let objects = match entry {
            Entry::Owned(object) => std::slice::from_mut(object),
            Entry::Release { objects, .. } => objects,
            Entry::Patched(record) => {
                let live = client.get(&record.reference).await?.unwrap_or_default();
                record.fingerprint = Some(hash_patched_fields(record, &live)?);
                continue;
            }
            Entry::File(_) => continue,
        };
        for object in objects {
            let live = client.get_metadata(&object.reference).await?.unwrap_or_default();
            object.fingerprint = Some(hash_applied_fields(&live, manager));
        }
    }
    Ok(())
}

fn hash_applied_fields(live: &Value, manager: &str) -> String {
    let fields = find_applied_fields(live, manager).map_or(&Value::Null, |entry| &entry["fieldsV1"]);
    sha256(fields.to_string())
}

/// A merge patch has no entry of its own in `managedFields`, so this hashes the values that it changed.
fn hash_patched_fields(record: &PatchRecord, live: &Value) -> Result<String> {
    let view = record.strategy.extract_view(live)?;
    Ok(sha256(select_fields(&view, &record.inverse_patch).to_string()))
}

/// Returns the fields of `value` that the merge patch `patch` names.
fn select_fields(value: &Value, patch: &Value) -> Value {
    let Some(patch) = patch.as_object() else {
        return value.clone();
    };
    patch
        .iter()
        .map(|(key, field_patch)| (key.clone(), select_fields(&value[key], field_patch)))
        .collect()
}
