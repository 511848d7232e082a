//! Installing and uninstalling a Helm release, without letting Helm delete an object.

use kprov_core::{Error, Result, progress};
use kprov_kubernetes::objects::{ObjectRef, get_uid};
use serde_json::Value;

use super::disposal::dispose_objects;
use super::helm::is_hook;
use super::ledger::{Entry, OwnedObject};
use super::ownership::{adopt_for_release, is_same_instance};
use super::revision::{Revision, load_revisions};
use super::transaction::AddonTransaction;
use crate::resource::Release;

/// Returns the release's objects. Each object that it no longer has becomes a separate entry, which the apply prunes.
pub async fn install_release(transaction: &mut AddonTransaction<'_>, release: &Release) -> Result<Vec<Value>> {
    let Release { name, namespace, .. } = release;
    let client = transaction.get_client().await?;
    let revisions = load_revisions(client, name, namespace).await?;
    let mut entry = Entry::from_release(release);
    if let Some(index) = transaction.record.find_entry_index(&entry) {
        entry = transaction.record.entries[index].clone();
    } else if !revisions.is_empty() {
        let error = Error::conflict(format!(
            "{namespace} has a Helm release {name} that kprov did not install"
        ));
        return Err(error.fix("uninstall the release, or remove the add-on from the cluster file"));
    }
    let index = transaction.save_entry(entry)?;
    progress::note(format!("installing the chart {name}"));
    identify_release_objects(transaction, index, &revisions).await?;
    adopt_release_objects(transaction, index, release).await?;

    let manifest = upgrade_release(transaction, release, revisions).await?;
    let mut objects = Vec::new();
    for object in &manifest {
        let reference = client.resolve_scope(ObjectRef::from_object(object)).await?;
        if let Some(uid) = client.get_metadata(&reference).await?.as_ref().and_then(get_uid) {
            objects.push(OwnedObject::new(reference, Some(uid)));
        }
    }
    for previous in replace_release_objects(transaction, index, objects.clone()) {
        if !objects
            .iter()
            .any(|object| object.reference.matches(&previous.reference))
        {
            transaction.record.entries.push(Entry::Owned(previous));
        }
    }
    transaction.save_record()?;
    Ok(manifest)
}

/// Runs Helm while the manifests of `revisions` are disabled. Returns the objects of the new revision.
async fn upgrade_release(
    transaction: &AddonTransaction<'_>,
    release: &Release,
    revisions: Vec<Revision>,
) -> Result<Vec<Value>> {
    let client = transaction.get_client().await?;
    let (interrupted, mut finished): (Vec<_>, Vec<_>) = revisions.into_iter().partition(Revision::is_interrupted);
    // A killed Helm process leaves its revision in a status that blocks every later operation.
    for revision in interrupted {
        client.delete(&revision.secret, None).await?;
    }
    // Helm compares with the deployed revision, or else with the latest.
    let revision_count = finished.len();
    for (index, revision) in finished.iter_mut().enumerate() {
        if revision.get_status() == "deployed" || index + 1 == revision_count {
            revision.disable_manifest();
            revision.save(client).await?;
        }
    }
    let result = transaction
        .inventory
        .helm
        .install_release(release, transaction.timeout)
        .await;
    let mut revisions = load_revisions(client, &release.name, &release.namespace).await?;
    for revision in &mut revisions {
        if revision.is_manifest_disabled() {
            revision.enable_manifest();
            revision.save(client).await?;
        }
    }
    result?;
    revisions.last().map_or(Ok(Vec::new()), Revision::parse_objects)
}

/// Runs the pre-delete hooks of the release at `index`, disposes of its objects, and runs its post-delete hooks.
pub async fn uninstall_release(
    transaction: &mut AddonTransaction<'_>,
    index: usize,
    name: &str,
    namespace: &str,
) -> Result<()> {
    progress::note(format!("uninstalling the chart {name}"));
    let helm = &transaction.inventory.helm;
    let client = transaction.get_client().await?;
    let mut revisions = load_revisions(client, name, namespace).await?;
    identify_release_objects(transaction, index, &revisions).await?;
    let mut latest_revision = revisions.pop();
    if let Some(revision) = &mut latest_revision {
        revision.disable_manifest();
        if revision.has_hook("pre-delete") && revision.get_status() != "uninstalled" {
            revision.rename_hook_event("post-delete", "deferred-post-delete");
            revision.save(client).await?;
            helm.uninstall_release(name, namespace, &["--keep-history"]).await?;
        }
    }
    let mut objects = transaction.record.entries[index].get_owned_objects().to_vec();
    objects.reverse();
    dispose_objects(transaction, objects).await?;
    if let Some(revision) = &mut latest_revision {
        revision.rename_hook_event("pre-delete", "completed-pre-delete");
        revision.rename_hook_event("deferred-post-delete", "post-delete");
        revision.set_status("uninstalling");
        revision.save(client).await?;
        helm.uninstall_release(name, namespace, &[]).await?;
    }
    Ok(())
}

/// Records the UID of each live object of the release at `index`, also of those that an interrupted Helm created.
async fn identify_release_objects(
    transaction: &mut AddonTransaction<'_>,
    index: usize,
    revisions: &[Revision],
) -> Result<()> {
    let client = transaction.get_client().await?;
    let entry = &transaction.record.entries[index];
    let mut candidates = entry.get_owned_objects().to_vec();
    for revision in revisions
        .iter()
        .filter(|revision| revision.get_status() != "superseded")
    {
        for reference in revision.parse_objects()?.iter().map(ObjectRef::from_object) {
            if !candidates.iter().any(|object| object.reference.matches(&reference)) {
                candidates.push(OwnedObject::new(reference, None));
            }
        }
    }
    let mut objects = Vec::new();
    for candidate in candidates {
        if let Some(live) = client.get_metadata(&candidate.reference).await?
            && is_same_instance(entry, &candidate, &live)
        {
            let reference = client.resolve_scope(candidate.reference).await?;
            objects.push(OwnedObject::new(reference, get_uid(&live)));
        }
    }
    replace_release_objects(transaction, index, objects);
    transaction.save_record()
}

/// Moves into the release at `index` the existing objects that its chart renders and that kprov created.
async fn adopt_release_objects(transaction: &mut AddonTransaction<'_>, index: usize, release: &Release) -> Result<()> {
    let client = transaction.get_client().await?;
    // The installation reports why a chart does not render.
    let rendered_objects = transaction
        .inventory
        .helm
        .render_release(release, true)
        .await
        .unwrap_or_default();
    let mut objects = Vec::new();
    for object in rendered_objects.iter().filter(|object| !is_hook(object)) {
        let reference = client.resolve_scope(ObjectRef::from_object(object)).await?;
        if let Some(live) = client.get_metadata(&reference).await?
            && !transaction.has_applied(&reference, index)
            && transaction.can_adopt(&reference, &live).await?
        {
            objects.push(OwnedObject::new(reference, get_uid(&live)));
        }
    }
    let adopted_references: Vec<ObjectRef> = objects.iter().map(|object| object.reference.clone()).collect();
    for reference in &adopted_references {
        transaction.record.remove_owned_object(reference);
    }
    objects.extend_from_slice(transaction.record.entries[index].get_owned_objects());
    replace_release_objects(transaction, index, objects);
    transaction.save_as_sole_owner(&adopted_references)?;
    for reference in &adopted_references {
        adopt_for_release(client, reference, release).await?;
    }
    Ok(())
}

/// Returns the previous objects of the release at `index`.
fn replace_release_objects(
    transaction: &mut AddonTransaction<'_>,
    index: usize,
    new_objects: Vec<OwnedObject>,
) -> Vec<OwnedObject> {
    match &mut transaction.record.entries[index] {
        Entry::Release { objects, .. } => std::mem::replace(objects, new_objects),
        _ => Vec::new(),
    }
}
