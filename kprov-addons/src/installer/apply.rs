//! Applying an add-on's resources.

use std::collections::VecDeque;

use kprov_core::{Result, fs};
use kprov_kubernetes::objects::{ObjectRef, get_uid};
use serde_json::{Value, json};

use super::ledger::{Entry, OwnedObject};
use super::patch::{convert_to_patch, patch_shared_object};
use super::release::install_release;
use super::rollback::revert_entries;
use super::transaction::{AddonTransaction, ConfirmedDeletions};
use super::{drift, health, ownership};
use crate::default_class::clear_standby_annotations;
use crate::manifest::fetch_manifest;
use crate::merge_strategy::MergeStrategy;
use crate::resource::{AddonResource, Release, compute_digest};

/// Of the objects that `resources` no longer have, it deletes `confirmed_deletions`, and leaves the others to the next
/// run. If `wait` is true, it waits for each resource to be ready.
pub async fn apply_resources<'a>(
    transaction: &mut AddonTransaction<'a>,
    resources: Vec<AddonResource<'a>>,
    confirmed_deletions: ConfirmedDeletions,
    wait: bool,
) -> Result<()> {
    let inventory = transaction.inventory;
    let digest = compute_digest(&resources);
    transaction.record.digest = None;
    transaction.record.was_ready = false;
    transaction.record.unconfirmed_deletions.clear();
    // A replaced release is uninstalled first, since its successor may need the same host ports.
    let releases: Vec<&Release> = resources.iter().filter_map(AddonResource::as_release).collect();
    revert_entries(transaction, |_, entry| entry.is_dropped_release(&releases)).await?;
    transaction.confirmed_deletions = confirmed_deletions;

    let client = transaction.get_client().await?;
    let mut queue = VecDeque::from(resources);
    while let Some(resource) = queue.pop_front() {
        let objects = match resource {
            AddonResource::Wait { .. } if !wait => continue,
            AddonResource::Deferred { run, .. } | AddonResource::Wait { run, .. } => {
                queue = run(&inventory.target).await?.into_iter().chain(queue).collect();
                continue;
            }
            AddonResource::Release(release) => install_release(transaction, &release).await?,
            AddonResource::CrdChart(chart) => {
                apply_objects(transaction, inventory.helm.render_crd_chart(&chart).await?).await?
            }
            AddonResource::Objects(objects) => apply_objects(transaction, objects).await?,
            AddonResource::RemoteManifest { url, patches } => {
                let objects = fetch_manifest(inventory.target.context.get_cache(), &url, &patches).await?;
                apply_objects(transaction, objects).await?
            }
            AddonResource::SharedObjectPatch {
                reference,
                strategy,
                patch,
            } => {
                patch_shared_object(transaction, &reference, strategy, &patch).await?;
                vec![reference.build_object(json!({}))]
            }
            AddonResource::File { name, content } => {
                transaction.save_entry(Entry::File(name.to_owned()))?;
                fs::write_private(&inventory.target.directory.join(name), content)?;
                Vec::new()
            }
        };
        clear_standby_annotations(client, &objects).await?;
        transaction.select_default_class().await?;
        if wait {
            health::wait_until_ready(client, &objects, transaction.timeout).await?;
        }
    }
    let applied_count = transaction.get_applied_count();
    revert_entries(transaction, |index, _| index >= applied_count).await?;
    transaction.select_default_class().await?;
    drift::record_fingerprints(client, &mut transaction.record.entries).await?;
    transaction.record.digest = Some(digest);
    transaction.record.was_ready = wait;
    transaction.save_record()
}

async fn apply_objects(transaction: &mut AddonTransaction<'_>, mut objects: Vec<Value>) -> Result<Vec<Value>> {
    objects.sort_by_key(|object| object["kind"] != "Namespace" && object["kind"] != "CustomResourceDefinition");
    for object in &objects {
        apply_object(transaction, object).await?;
    }
    Ok(objects)
}

async fn apply_object(transaction: &mut AddonTransaction<'_>, object: &Value) -> Result<()> {
    let client = transaction.get_client().await?;
    let reference = client.resolve_scope(ObjectRef::from_object(object)).await?;
    let live = client.get_metadata(&reference).await?;
    let entry = Entry::Owned(OwnedObject::new(reference.clone(), live.as_ref().and_then(get_uid)));
    match &live {
        Some(live) if transaction.can_adopt(&reference, live).await? => {
            transaction.insert_entry(entry);
            transaction.save_as_sole_owner(std::slice::from_ref(&reference))?;
            ownership::adopt_for_manifest(client, &reference, live).await?;
        }
        // A CRD is never deleted or reverted, so its owner makes no difference.
        Some(_) if reference.kind != "CustomResourceDefinition" => {
            return patch_shared_object(transaction, &reference, MergeStrategy::Whole, &convert_to_patch(object)).await;
        }
        _ => {
            transaction.save_entry(entry)?;
        }
    }
    let stored = transaction.retry_until_accepted(|| client.apply(object)).await?;
    // The next save writes the UID.
    transaction.insert_entry(Entry::Owned(OwnedObject::new(
        ObjectRef::from_object(&stored),
        get_uid(&stored),
    )));
    Ok(())
}
