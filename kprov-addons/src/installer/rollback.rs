//! Reverting an add-on's ledger entries.

use kprov_core::{Result, fs};
use kprov_kubernetes::objects::get_uid;

use super::disposal::dispose_objects;
use super::disposition::Disposition;
use super::ledger::{Entry, OwnedObject};
use super::ownership::is_same_instance;
use super::patch::revert_patch;
use super::release::uninstall_release;
use super::transaction::AddonTransaction;

/// Reverts every entry, and deletes the add-on's record.
pub async fn uninstall_addon(transaction: &mut AddonTransaction<'_>) -> Result<()> {
    transaction.record.digest = None;
    revert_entries(transaction, |_, _| true).await?;
    transaction.select_default_class().await?;
    transaction.inventory.ledger.update_records(|records| {
        records.remove(transaction.key);
    })
}

/// Reverts the entries that `is_selected` accepts, in reverse order. Its arguments are an index and that entry.
pub async fn revert_entries(
    transaction: &mut AddonTransaction<'_>,
    is_selected: impl Fn(usize, &Entry) -> bool,
) -> Result<()> {
    for index in (0..transaction.record.entries.len()).rev() {
        if is_selected(index, &transaction.record.entries[index]) {
            revert_entry(transaction, index).await?;
            transaction.record.entries.remove(index);
            transaction.save_record()?;
        }
    }
    Ok(())
}

async fn revert_entry(transaction: &mut AddonTransaction<'_>, index: usize) -> Result<()> {
    let entry = transaction.record.entries[index].clone();
    if let Some(reference) = entry.get_reference()
        && transaction.has_applied(reference, transaction.get_applied_count())
    {
        return Ok(());
    }
    match &entry {
        Entry::File(name) => fs::remove(&transaction.inventory.target.directory.join(name)),
        Entry::Release { name, namespace, .. } => uninstall_release(transaction, index, name, namespace).await,
        Entry::Patched(record) => {
            let client = transaction.get_client().await?;
            if let Disposition::Transfer(key) = transaction.choose_disposition(&record.reference, None).await?
                && transaction.transfer_entry(&key, entry.clone())?
            {
                return Ok(());
            }
            transaction.retry_until_accepted(|| revert_patch(client, record)).await
        }
        Entry::Owned(object) => {
            let live = transaction.get_client().await?.get_metadata(&object.reference).await?;
            let Some(live) = live.filter(|live| is_same_instance(&entry, object, live)) else {
                return Ok(());
            };
            dispose_objects(
                transaction,
                vec![OwnedObject::new(object.reference.clone(), get_uid(&live))],
            )
            .await
        }
    }
}
