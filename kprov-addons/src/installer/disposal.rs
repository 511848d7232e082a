//! Transferring, retaining or deleting the objects that leave an add-on.

use std::time::Duration;

use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Result, progress};
use kprov_kubernetes::objects::{ObjectClient, ObjectRef, get_uid, iter_array};
use serde_json::{Value, json};

use super::disposition::Disposition;
use super::health;
use super::ledger::{Entry, OwnedObject};
use super::namespace::find_foreign_object;
use super::transaction::AddonTransaction;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const CLUSTER_SERVICE_VERSION: &str = "operators.coreos.com/v1alpha1/ClusterServiceVersion";

/// Transfers, retains or deletes each of `objects` that still has its recorded UID.
pub async fn dispose_objects(transaction: &mut AddonTransaction<'_>, objects: Vec<OwnedObject>) -> Result<()> {
    let client = transaction.get_client().await?;
    // Whether a namespace is empty is known only once the other objects are deleted.
    let (namespaces, other_objects): (Vec<_>, Vec<_>) = objects
        .into_iter()
        .partition(|object| object.reference.kind == "Namespace");
    for batch in [other_objects, namespaces] {
        let mut deleted_objects = Vec::new();
        for object in batch {
            if let Some(live) = client.get(&object.reference).await?
                && object.uid.is_some()
                && get_uid(&live) == object.uid
            {
                deleted_objects.extend(dispose_object(transaction, &live).await?);
            }
        }
        health::wait_until_deleted(client, &deleted_objects, transaction.timeout).await?;
    }
    Ok(())
}

/// Returns the objects whose deletion has begun.
async fn dispose_object(transaction: &mut AddonTransaction<'_>, live: &Value) -> Result<Vec<Value>> {
    let client = transaction.get_client().await?;
    let reference = ObjectRef::from_object(live);
    let entry = Entry::Owned(OwnedObject::new(reference.clone(), get_uid(live)));
    let mut disposition = transaction.choose_disposition(&reference, Some(live)).await?;
    if disposition == Disposition::Delete && reference.kind == "Namespace" {
        let retention_reason = match find_foreign_object(client, &reference.name).await {
            Ok(foreign_object) => foreign_object.map(|object| format!("contains {object}")),
            Err(error) => Some(format!("cannot be listed: {error}")),
        };
        if let Some(reason) = retention_reason {
            progress::note(format!("keeping the {reference}, which {reason}"));
            disposition = Disposition::Retain;
        }
    }
    match disposition {
        Disposition::Transfer(key) => {
            transaction.transfer_entry(&key, entry)?;
        }
        Disposition::Retain => {
            let uid = get_uid(live).unwrap_or_default();
            transaction.inventory.ledger.add_retained_uid(uid)?;
        }
        Disposition::Delete if transaction.confirmed_deletions.contains(&reference) => {
            return delete_object(client, live, transaction.timeout).await;
        }
        Disposition::Delete => {
            transaction.record.unconfirmed_deletions.push(reference);
            transaction.record.entries.push(entry);
        }
    }
    Ok(Vec::new())
}

/// Returns the objects whose deletion has begun.
async fn delete_object(client: &ObjectClient, live: &Value, timeout: Duration) -> Result<Vec<Value>> {
    let reference = ObjectRef::from_object(live);
    let mut objects = Vec::new();
    // An operator would outlive its Subscription. It is deleted first, since only the Subscription names it.
    if reference.kind == "Subscription"
        && let Some(name) = live["status"]["installedCSV"].as_str()
    {
        let operator_reference = ObjectRef::new(CLUSTER_SERVICE_VERSION, &reference.namespace, name);
        if let Some(operator) = client.get(&operator_reference).await? {
            objects.push(operator);
        }
    }
    objects.push(live.clone());
    orphan_claims(client, live, timeout).await?;
    for object in &objects {
        client.delete(&ObjectRef::from_object(object), get_uid(object)).await?;
    }
    Ok(objects)
}

/// Keeps the garbage collector from deleting PersistentVolumeClaims along with `owner`.
async fn orphan_claims(client: &ObjectClient, owner: &Value, timeout: Duration) -> Result<()> {
    let reference = ObjectRef::from_object(owner);
    let is_custom_resource = reference.api_version.contains('.') && !reference.api_version.contains(".k8s.io/");
    let deletes_claims = owner["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete";
    if !deletes_claims && !is_custom_resource {
        return Ok(());
    }
    if reference.kind == "StatefulSet" && deletes_claims {
        // Under the policy `Delete`, the controller would add the owner reference again.
        let policy = json!({ "spec": { "persistentVolumeClaimRetentionPolicy": { "whenDeleted": "Retain" } } });
        client
            .update(&reference, |object| json_patch::merge(object, &policy))
            .await?;
    }
    let is_owner = |owner_reference: &Value| owner_reference["uid"] == owner["metadata"]["uid"];
    let remove_owner = |claim: &mut Value| {
        if let Some(Value::Array(owner_references)) = claim.pointer_mut("/metadata/ownerReferences") {
            owner_references.retain(|owner_reference| !is_owner(owner_reference));
        }
    };
    let poll = || async {
        let mut claims = client
            .list("v1/PersistentVolumeClaim", &reference.namespace, "")
            .await?;
        claims.retain(|claim| iter_array(&claim["metadata"]["ownerReferences"]).any(is_owner));
        for claim in &claims {
            client.update(&ObjectRef::from_object(claim), remove_owner).await?;
        }
        Ok(match claims.first() {
            Some(claim) => PollStatus::Pending(format!("{reference} owns {}", ObjectRef::from_object(claim))),
            None => PollStatus::Ready(()),
        })
    };
    wait_until("PersistentVolumeClaims to be orphaned", timeout, POLL_INTERVAL, poll).await
}
