//! The PersistentVolumes that are pinned to one node.

use std::time::SystemTime;

use k8s_openapi::api::core::v1::PersistentVolume;
use kprov_core::Result;
use kprov_model::layout::Machine;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::api;
use crate::client::ClusterClient;

pub async fn describe_pinned_volumes(client: &ClusterClient, machine: &Machine) -> Result<Vec<String>> {
    let describe = |volume: &PersistentVolume| match get_claim(volume) {
        Some((namespace, name)) => format!("the PersistentVolumeClaim {namespace}/{name}"),
        None => format!("the PersistentVolume {}", volume.name_any()),
    };
    let volumes = client.list_initial_volumes().await?;
    Ok(volumes
        .iter()
        .filter(|volume| is_pinned_to(volume, machine))
        .map(describe)
        .collect())
}

/// Deletes the node's bound local PersistentVolumes, so that Kubernetes marks their claims Lost. A CSI driver's volume
/// may not be on the node's own disks, so it is only reported.
pub async fn release_volumes(
    client: &ClusterClient,
    machine: &Machine,
    created_before: Option<SystemTime>,
) -> Result<Vec<String>> {
    let volumes: Api<PersistentVolume> = Api::all(client.get_kube_client().await?.clone());
    let mut notes = Vec::new();
    for volume in api::list_objects(&volumes, &ListParams::default()).await? {
        let created_at = volume.creation_timestamp().map(|time| SystemTime::from(time.0));
        let is_on_old_disks = created_at
            .zip(created_before)
            .is_none_or(|(created_at, cutoff)| created_at < cutoff);
        if !is_on_old_disks || !is_pinned_to(&volume, machine) {
            continue;
        }
        let Some((namespace, claim)) = get_claim(&volume) else {
            continue;
        };
        let is_local = volume
            .spec
            .as_ref()
            .is_some_and(|spec| spec.local.is_some() || spec.host_path.is_some());
        if is_local {
            delete_bound_volume(&volumes, &volume.name_any()).await?;
        }
        notes.push(format!(
            "The PersistentVolumeClaim {namespace}/{claim} {} {}, whose disks are gone. For an empty volume, run \
             `kubectl -n {namespace} delete pvc {claim}`, and create the claim and its pod again.",
            if is_local {
                "is Lost: its data was on"
            } else {
                "is pinned to"
            },
            machine.name
        ));
    }
    Ok(notes)
}

/// Kubernetes restores the finalizer that protects a bound volume until the deletion has begun.
async fn delete_bound_volume(volumes: &Api<PersistentVolume>, name: &str) -> Result<()> {
    api::delete_object(volumes, name).await?;
    let params = PatchParams::default();
    let patch = Patch::Merge(json!({ "metadata": { "finalizers": null } }));
    api::send_request(|| async { api::ignore_not_found(volumes.patch(name, &params, &patch).await) }).await?;
    Ok(())
}

/// Returns the namespace and the name of the volume's claim.
fn get_claim(volume: &PersistentVolume) -> Option<(&str, &str)> {
    let claim = volume.spec.as_ref()?.claim_ref.as_ref()?;
    Some((claim.namespace.as_deref()?, claim.name.as_deref()?))
}

/// Returns whether every term of the volume's node affinity selects only `machine`.
fn is_pinned_to(volume: &PersistentVolume, machine: &Machine) -> bool {
    let required = volume
        .spec
        .as_ref()
        .and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
    let Some(selector) = required else { return false };
    selector.node_selector_terms.iter().all(|term| {
        let mut rules = term.match_expressions.iter().chain(&term.match_fields).flatten();
        rules.any(|rule| rule.operator == "In" && rule.values.iter().flatten().eq([&machine.hostname]))
    })
}
