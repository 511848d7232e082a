//! Keeps exactly one StorageClass the default.
//!
//! Of several defaults Kubernetes uses the newest, and kprov selects the same one, except that the node-local class
//! has the lowest priority. Each other class is annotated as a standby, and is promoted when it has the highest.

use std::cmp::Reverse;

use kprov_core::Result;
use kprov_kubernetes::objects::{ObjectClient, ObjectRef};
use serde_json::{Value, json};

/// The provisioner of the node-local StorageClass.
pub const LOCAL_PROVISIONER: &str = "kprov/local";
pub(crate) const STORAGE_CLASS: &str = "storage.k8s.io/v1/StorageClass";
pub(crate) const DEFAULT_ANNOTATION: &str = "storageclass.kubernetes.io/is-default-class";
const STANDBY_ANNOTATION: &str = "kprov/is-standby-default-class";

/// Builds the annotations of a StorageClass that is the default only while no other is.
pub fn build_standby_annotations() -> Value {
    json!({ DEFAULT_ANNOTATION: "false", STANDBY_ANNOTATION: "true" })
}

pub(crate) fn has_annotation(class: &Value, annotation: &str) -> bool {
    class["metadata"]["annotations"][annotation] == "true"
}

/// Lists each class whose annotations have to change, with the merge patch for them. A promotion is first, so that
/// there is always a default.
async fn list_changes(client: &ObjectClient) -> Result<Vec<(ObjectRef, Value)>> {
    let mut classes = client.list(STORAGE_CLASS, "", "").await?;
    classes.retain(|class| has_annotation(class, DEFAULT_ANNOTATION) || has_annotation(class, STANDBY_ANNOTATION));
    classes.sort_by_key(|class| {
        let is_local = class["provisioner"] == LOCAL_PROVISIONER;
        let created_at = class["metadata"]["creationTimestamp"].to_string();
        (is_local, Reverse(created_at), ObjectRef::from_object(class).name)
    });
    let mut changes = Vec::new();
    for (index, class) in classes.iter().enumerate() {
        if index == 0 && has_annotation(class, STANDBY_ANNOTATION) {
            let annotations = json!({ DEFAULT_ANNOTATION: "true", STANDBY_ANNOTATION: null });
            changes.push((ObjectRef::from_object(class), annotations));
        } else if index > 0 && has_annotation(class, DEFAULT_ANNOTATION) {
            changes.push((ObjectRef::from_object(class), build_standby_annotations()));
        }
    }
    Ok(changes)
}

/// Returns whether [`select_default_class`] would change nothing.
pub async fn is_default_class_selected(client: &ObjectClient) -> Result<bool> {
    Ok(list_changes(client).await?.is_empty())
}

/// Makes the candidate with the highest priority the default StorageClass, and the other candidates standbys.
pub async fn select_default_class(client: &ObjectClient) -> Result<()> {
    // A concurrent step may add a class between the list and the patches, so a second pass follows.
    for _ in 0..2 {
        for (reference, annotations) in list_changes(client).await? {
            let patch = json!({ "metadata": { "annotations": annotations } });
            client
                .update(&reference, |class| json_patch::merge(class, &patch))
                .await?;
        }
    }
    Ok(())
}

/// Removes the standby annotation from each class in `applied_objects` whose manifest does not make it the default.
pub(crate) async fn clear_standby_annotations(client: &ObjectClient, applied_objects: &[Value]) -> Result<()> {
    let remove_annotation = |class: &mut Value| {
        if let Some(Value::Object(annotations)) = class.pointer_mut("/metadata/annotations") {
            annotations.remove(STANDBY_ANNOTATION);
        }
    };
    for object in applied_objects {
        if object["kind"] == "StorageClass" && !has_annotation(object, DEFAULT_ANNOTATION) {
            client
                .update(&ObjectRef::from_object(object), remove_annotation)
                .await?;
        }
    }
    Ok(())
}
