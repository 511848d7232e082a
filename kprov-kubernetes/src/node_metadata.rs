//! A pool's labels and taints. Those that others have put on a Node are preserved.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Taint};
use kprov_core::Result;
use kprov_model::distro::ApiFlavor;
use kprov_model::layout::{self, Layout, Machine, Role, TaintEffect};
use kprov_model::step::StepStatus;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::client::ClusterClient;
use crate::{api, readiness};

/// Records what kprov last put on the Node, and so may remove.
const APPLIED_ANNOTATION: &str = "kprov/marks";
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(300);

/// The labels and taints that kprov manages on one Node.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeMetadata {
    /// The pool's labels, and those for its role and zone.
    pub labels: BTreeMap<String, String>,
    /// The pool's taints, and the one for a control plane.
    pub taints: Vec<Taint>,
}

/// Returns the key of the label for a node role.
pub fn format_role_label(role: &str) -> String {
    format!("node-role.kubernetes.io/{role}")
}

/// Converts a layout's taint to the API's type.
pub fn convert_taint(taint: &layout::Taint) -> Taint {
    let value = Some(taint.value.clone()).filter(|value| !value.is_empty());
    Taint {
        key: taint.key.clone(),
        value,
        effect: taint.effect.to_string(),
        time_added: None,
    }
}

/// Builds tolerations for the keys of `taints`, with any value and effect.
pub fn build_tolerations<'a>(taints: impl Iterator<Item = &'a layout::Taint>) -> Value {
    let keys: BTreeSet<&String> = taints.map(|taint| &taint.key).collect();
    keys.into_iter()
        .map(|key| json!({ "key": key, "operator": "Exists" }))
        .collect()
}

impl NodeMetadata {
    /// Returns the metadata that the Node of `machine` should have.
    pub fn from_layout(layout: &Layout, machine: &Machine, flavor: ApiFlavor) -> Self {
        let mut labels = machine.labels.clone();
        let mut taints: Vec<Taint> = machine.taints.iter().map(convert_taint).collect();
        let role_label = format_role_label(&machine.role.to_string());
        let has_workers = layout.list_by_role(Role::Worker).next().is_some();
        if flavor == ApiFlavor::Kubernetes && machine.role == Role::ControlPlane && has_workers {
            let role_taint = Taint {
                key: role_label.clone(),
                effect: TaintEffect::NoSchedule.to_string(),
                ..Taint::default()
            };
            if !taints.iter().any(|taint| is_same_taint(taint, &role_taint)) {
                taints.push(role_taint);
            }
        }
        labels.entry(role_label).or_default();
        if flavor == ApiFlavor::OpenShift && machine.role == Role::Worker {
            labels.entry(format_role_label(&machine.pool)).or_default();
        }
        if layout.hypervisors.len() > 1 {
            labels
                .entry("topology.kubernetes.io/zone".to_owned())
                .or_insert(machine.hypervisor.clone());
        }
        Self { labels, taints }
    }

    /// Builds the merge patch that gives `node` this metadata, or `None` if it already has it. The patch fails if the
    /// Node has changed since it was read.
    fn build_patch(&self, node: &Node) -> Option<Value> {
        let applied = node
            .annotations()
            .get(APPLIED_ANNOTATION)
            .and_then(|json| serde_json::from_str::<Self>(json).ok());
        let current_taints = node
            .spec
            .as_ref()
            .and_then(|spec| spec.taints.as_deref())
            .unwrap_or_default();
        let has_taint = |desired: &Taint| {
            current_taints
                .iter()
                .any(|taint| is_same_taint(taint, desired) && taint.value == desired.value)
        };
        let has_labels = self
            .labels
            .iter()
            .all(|(key, value)| node.labels().get(key) == Some(value));
        if applied.as_ref() == Some(self) && has_labels && self.taints.iter().all(has_taint) {
            return None;
        }

        let applied = applied.unwrap_or_default();
        let mut labels: Map<String, Value> = applied.labels.into_keys().map(|key| (key, Value::Null)).collect();
        labels.extend(self.labels.iter().map(|(key, value)| (key.clone(), json!(value))));
        let is_managed = |taint: &Taint| {
            applied
                .taints
                .iter()
                .chain(&self.taints)
                .any(|managed| is_same_taint(managed, taint))
        };
        let taints: Vec<&Taint> = current_taints
            .iter()
            .filter(|taint| !is_managed(taint))
            .chain(&self.taints)
            .collect();
        Some(json!({
            "metadata": {
                "resourceVersion": node.resource_version(),
                "labels": labels,
                "annotations": { APPLIED_ANNOTATION: json!(self).to_string() },
            },
            "spec": { "taints": taints },
        }))
    }
}

/// A Node has at most one taint for each key and effect.
fn is_same_taint(first: &Taint, second: &Taint) -> bool {
    first.key == second.key && first.effect == second.effect
}

pub(crate) async fn check_node_metadata(
    client: &ClusterClient,
    machine: &Machine,
    flavor: ApiFlavor,
) -> Result<StepStatus> {
    let context = client.get_context();
    let desired = NodeMetadata::from_layout(context.get_layout(), machine, flavor);
    let is_current_boot = |node: &&Node| {
        context
            .get_guest_status(machine)
            .is_ok_and(|guest| readiness::get_boot_id(node) == guest.boot_id)
    };
    let is_applied = match client.find_initial_node(machine).await?.filter(is_current_boot) {
        Some(node) => desired.build_patch(node).is_none(),
        None => {
            let node = api::get_object(&client.get_node_api().await?, &machine.hostname).await?;
            node.is_some_and(|node| desired.build_patch(&node).is_none())
        }
    };
    Ok(StepStatus::from_bool(
        is_applied,
        "the Node's labels or taints differ from its pool's",
    ))
}

pub(crate) async fn apply_node_metadata(client: &ClusterClient, machine: &Machine, flavor: ApiFlavor) -> Result<()> {
    let context = client.get_context();
    let desired = NodeMetadata::from_layout(context.get_layout(), machine, flavor);
    let name = &machine.hostname;
    let nodes = client.get_node_api().await?;
    api::wait_for_object(nodes.clone(), name, context.scale_timeout(REGISTRATION_TIMEOUT)).await?;
    api::send_request(|| async {
        if let Some(patch) = desired.build_patch(&nodes.get(name).await?) {
            nodes.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        }
        Ok(())
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_metadata(key: &str) -> NodeMetadata {
        let metadata = json!({ "labels": { key: "1" }, "taints": [{ "key": key, "effect": "NoSchedule" }] });
        serde_json::from_value(metadata).unwrap()
    }

    #[test]
    fn patch_removes_only_managed_labels_and_taints() {
        let old = build_metadata("old");
        let node: Node = serde_json::from_value(json!({
            "metadata": {
                "labels": { "old": "1", "foreign": "1" },
                "annotations": { APPLIED_ANNOTATION: json!(old).to_string() },
            },
            "spec": {
                "taints": [{ "key": "old", "effect": "NoSchedule" }, { "key": "foreign", "effect": "NoSchedule" }],
            },
        }))
        .unwrap();
        assert_eq!(old.build_patch(&node), None);

        let patch = build_metadata("new").build_patch(&node).unwrap();
        assert_eq!(patch["metadata"]["labels"], json!({ "old": null, "new": "1" }));
        let keys: Vec<&Value> = patch["spec"]["taints"]
            .as_array()
            .unwrap()
            .iter()
            .map(|taint| &taint["key"])
            .collect();
        assert_eq!(keys, ["foreign", "new"]);
    }
}
