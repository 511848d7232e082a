//! Revertible changes to objects that have other writers.

use kprov_core::Result;
use kprov_kubernetes::objects::{ObjectClient, ObjectRef, build_merge_patch, build_secret, get_uid};
use serde_json::{Value, json};

use super::ledger::{Entry, PatchRecord};
use super::transaction::AddonTransaction;
use crate::merge_strategy::MergeStrategy;

/// Replaces the add-on's previous patch of the object `reference` with `patch`. An absent object is created.
pub async fn patch_shared_object(
    transaction: &mut AddonTransaction<'_>,
    reference: &ObjectRef,
    strategy: MergeStrategy,
    patch: &Value,
) -> Result<()> {
    let client = transaction.get_client().await?;
    let live = client.get(reference).await?;
    let is_for_object = |entry: &&Entry| entry.get_reference().is_some_and(|other| other.matches(reference));
    let mut record = match transaction.record.entries.iter().find(is_for_object) {
        Some(Entry::Patched(record)) if record.applies_to(live.as_ref()) => PatchRecord::clone(record),
        _ => PatchRecord {
            reference: reference.clone(),
            original_field: strategy.get_raw_field(live.as_ref().unwrap_or(&Value::Null)),
            strategy,
            inverse_patch: json!({}),
            was_created: live.is_none(),
            uid: None,
            fingerprint: None,
        },
    };
    record.uid = live.as_ref().and_then(get_uid);
    let original_view = compute_original_view(&record, &live.unwrap_or_default())?;
    let inverse_patch = build_merge_patch(&apply_merge_patch(original_view.clone(), patch), &original_view);
    // Until the new patch is stored, the previous one may have to be reverted as well.
    let pending_record = PatchRecord {
        inverse_patch: compose_merge_patches(record.inverse_patch.clone(), &inverse_patch),
        ..record.clone()
    };
    transaction.save_entry(Entry::Patched(Box::new(pending_record)))?;
    transaction
        .retry_until_accepted(|| send_patch(client, reference, &record, patch))
        .await?;
    record.inverse_patch = inverse_patch;
    if record.uid.is_none() {
        record.uid = client.get_metadata(reference).await?.as_ref().and_then(get_uid);
    }
    transaction.save_entry(Entry::Patched(Box::new(record)))?;
    Ok(())
}

async fn send_patch(client: &ObjectClient, reference: &ObjectRef, record: &PatchRecord, patch: &Value) -> Result<()> {
    let live = client.get(reference).await?;
    let current = live.as_ref().unwrap_or(&Value::Null);
    let view = apply_merge_patch(compute_original_view(record, current)?, patch);
    let desired = record.strategy.replace_view(current, view, &record.original_field)?;
    if live.is_some() {
        return client.patch_to(current, &desired).await;
    }
    client.apply(&reference.build_object(desired)).await?;
    Ok(())
}

/// Restores the values that the patch replaced. An object that the patch created is deleted if nothing else is in it.
pub async fn revert_patch(client: &ObjectClient, record: &PatchRecord) -> Result<()> {
    let live = client.get(&record.reference).await?;
    let Some(live) = live.filter(|live| record.applies_to(Some(live))) else {
        return Ok(());
    };
    let view = compute_original_view(record, &live)?;
    if record.was_created && view == json!({}) {
        return client.delete(&record.reference, get_uid(&live)).await;
    }
    let desired = record.strategy.replace_view(&live, view, &record.original_field)?;
    client.patch_to(&live, &desired).await
}

/// Returns the view of `object` without the change in `record`.
fn compute_original_view(record: &PatchRecord, object: &Value) -> Result<Value> {
    Ok(apply_merge_patch(
        record.strategy.extract_view(object)?,
        &record.inverse_patch,
    ))
}

fn apply_merge_patch(mut value: Value, patch: &Value) -> Value {
    json_patch::merge(&mut value, patch);
    value
}

/// Converts a manifest to a merge patch, whose fields have the form in which the API server returns them.
pub fn convert_to_patch(object: &Value) -> Value {
    let removals = json!({ "stringData": null, "metadata": { "namespace": null } });
    let patch = apply_merge_patch(object.clone(), &removals);
    let Some(string_data) = object["stringData"].as_object() else {
        return patch;
    };
    let values = string_data
        .iter()
        .map(|(key, value)| (key, value.as_str().unwrap_or_default().to_owned()));
    apply_merge_patch(patch, &json!({ "data": build_secret("", "", values)["data"] }))
}

/// Returns one merge patch with the effect of `first` and then `second`. Unlike a merge, it keeps their `null`s.
fn compose_merge_patches(mut first: Value, second: &Value) -> Value {
    let (Some(first_fields), Some(second_fields)) = (first.as_object_mut(), second.as_object()) else {
        return second.clone();
    };
    for (key, second_value) in second_fields {
        let first_value = first_fields.entry(key).or_insert(Value::Null);
        *first_value = compose_merge_patches(first_value.take(), second_value);
    }
    first
}
