//! Waiting for objects to be ready or deleted.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Result, progress};
use kprov_kubernetes::objects::{ObjectClient, ObjectRef, find_condition, get_uid, is_condition_true, iter_array};
use parking_lot::Mutex;
use serde_json::Value;

use crate::catalog::check_custom_readiness;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const EVENTS_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_EVENT_COUNT: usize = 15;

/// Waits until each of `objects` is ready or absent. A Job may have completed and been deleted.
pub async fn wait_until_ready(client: &ObjectClient, objects: &[Value], timeout: Duration) -> Result<()> {
    wait_for_objects(client, objects, "objects to be ready", timeout, get_unready_reason).await
}

/// Waits until each of `objects` is absent. An object with the same name and another UID is a new one.
pub async fn wait_until_deleted(client: &ObjectClient, objects: &[Value], timeout: Duration) -> Result<()> {
    let uids: BTreeSet<String> = objects.iter().filter_map(get_uid).collect();
    let get_pending_reason = |live: &Value| {
        get_uid(live)
            .filter(|uid| uids.contains(uid))
            .map(|_| describe_termination(live))
    };
    wait_for_objects(client, objects, "objects to be deleted", timeout, get_pending_reason).await
}

/// Returns `None` if `object` is ready, or if its kind reports no readiness.
fn get_unready_reason(object: &Value) -> Option<String> {
    let ready_condition = find_condition(object, "Ready");
    let status = &object["status"];
    let is_ready = match object["kind"].as_str().unwrap_or_default() {
        "Deployment" | "StatefulSet" | "DaemonSet" | "MachineSet" | "IngressController" => {
            return get_rollout_reason(object);
        }
        "Job" => is_condition_true(object, "Complete"),
        "Pod" => is_condition_true(object, "Ready") || status["phase"] == "Succeeded",
        "CustomResourceDefinition" => is_condition_true(object, "Established"),
        "APIService" => is_condition_true(object, "Available"),
        _ => check_custom_readiness(object)
            .unwrap_or_else(|| ready_condition.is_none_or(|condition| condition["status"] != "False")),
    };
    if is_ready {
        return None;
    }
    let message = ready_condition
        .and_then(|condition| condition["message"].as_str())
        .or_else(|| {
            ["message", "phase", "state"]
                .iter()
                .find_map(|key| status[key].as_str())
        });
    Some(format!(
        "is not ready: {}",
        message.unwrap_or("the status has no reason")
    ))
}

/// Returns why the rollout of an object with replicas is incomplete.
fn get_rollout_reason(object: &Value) -> Option<String> {
    let get_count = |field: &str| object["status"][field].as_u64().unwrap_or_default();
    let generation = object["metadata"]["generation"].as_u64().unwrap_or_default();
    let observed_generation = get_count("observedGeneration");
    if observed_generation < generation {
        return Some(format!(
            "has observedGeneration {observed_generation}, which is behind generation {generation}"
        ));
    }
    let replicas = object["spec"]["replicas"].as_u64().unwrap_or(1);
    let (expected_count, ready_field, updated_field) = match object["kind"].as_str().unwrap_or_default() {
        // Pods of the previous template count as available.
        "Deployment" if get_count("replicas") > get_count("updatedReplicas") => {
            return Some("still has old pods".to_owned());
        }
        "StatefulSet" => (replicas, "readyReplicas", Some("updatedReplicas")),
        "DaemonSet" => (
            get_count("desiredNumberScheduled"),
            "numberAvailable",
            Some("updatedNumberScheduled"),
        ),
        "MachineSet" => (replicas, "readyReplicas", None),
        _ => (replicas, "availableReplicas", None),
    };
    let updated_field = updated_field.filter(|_| object["spec"]["updateStrategy"]["type"] != "OnDelete");
    let mut fields = [Some(ready_field), updated_field].into_iter().flatten();
    let field = fields.find(|field| get_count(field) < expected_count)?;
    Some(format!("has {} of {expected_count} {field}", get_count(field)))
}

fn describe_termination(object: &Value) -> String {
    // A Namespace has additional finalizers under `spec`.
    let finalizers: Vec<&str> = iter_array(&object["metadata"]["finalizers"])
        .chain(iter_array(&object["spec"]["finalizers"]))
        .filter_map(Value::as_str)
        .collect();
    if finalizers.is_empty() {
        return "is terminating".to_owned();
    }
    format!("is terminating, with the finalizers {}", finalizers.join(", "))
}

/// Polls each object until it is absent or `get_pending_reason` returns `None`. An error has the recent warnings.
async fn wait_for_objects(
    client: &ObjectClient,
    objects: &[Value],
    description: &str,
    timeout: Duration,
    get_pending_reason: impl Fn(&Value) -> Option<String> + Sync,
) -> Result<()> {
    let pending: Mutex<Vec<ObjectRef>> = Mutex::new(objects.iter().map(ObjectRef::from_object).collect());
    let poll = || async {
        let references = pending.lock().clone();
        let live_objects = try_join_all(references.iter().map(|reference| client.get(reference))).await?;
        let mut still_pending = Vec::new();
        let mut reasons = Vec::new();
        for (reference, live) in references.into_iter().zip(live_objects) {
            if let Some(reason) = live.as_ref().and_then(&get_pending_reason) {
                reasons.push(format!("{} {reason}", reference.format_with_namespace()));
                still_pending.push(reference);
            }
        }
        *pending.lock() = still_pending;
        let Some(first_reason) = reasons.first() else {
            return Ok(PollStatus::Ready(()));
        };
        progress::note(first_reason);
        Ok(PollStatus::Pending(reasons.join("; ")))
    };
    let Err(error) = wait_until(description, timeout, POLL_INTERVAL, poll).await else {
        return Ok(());
    };
    let namespaces = pending
        .into_inner()
        .into_iter()
        .map(|reference| reference.namespace)
        .collect();
    let warnings = tokio::time::timeout(EVENTS_TIMEOUT, format_warning_events(client, namespaces)).await;
    Err(error.output(&warnings.unwrap_or_default()))
}

/// Formats the most recent Warning events in `namespaces`, one on each line.
async fn format_warning_events(client: &ObjectClient, namespaces: BTreeSet<String>) -> String {
    let mut events = Vec::new();
    for namespace in namespaces {
        events.extend(client.list("v1/Event", &namespace, "").await.unwrap_or_default());
    }
    let get_text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    events.retain(|event| event["type"] == "Warning");
    events.sort_by_key(|event| get_text(&event["lastTimestamp"]).max(get_text(&event["eventTime"])));
    let format_event = |event: &Value| {
        let kind = get_text(&event["involvedObject"]["kind"]);
        let name = get_text(&event["involvedObject"]["name"]);
        format!(
            "{kind} {name}: {}: {}\n",
            get_text(&event["reason"]),
            get_text(&event["message"])
        )
    };
    let first_index = events.len().saturating_sub(MAX_EVENT_COUNT);
    events[first_index..].iter().map(format_event).collect()
}
