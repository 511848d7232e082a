//! YAML manifests, as lists of objects.

use kprov_core::Result;
use kprov_kubernetes::objects::{ObjectRef, iter_array};
use kprov_kubernetes::yaml;
use kprov_model::cache::ArtifactCache;
use serde_json::Value;

/// Parses `text`, flattens its lists, and sets `default_namespace` on each object that has no namespace. The API
/// server ignores the namespace of a cluster-scoped object.
pub fn parse_manifest(text: &str, default_namespace: &str) -> Result<Vec<Value>> {
    Ok(normalize_documents(yaml::parse_documents(text)?, default_namespace))
}

/// Downloads the manifest at `url` once, and merges each of `patches` into the object that it names.
pub async fn fetch_manifest(cache: &dyn ArtifactCache, url: &str, patches: &[Value]) -> Result<Vec<Value>> {
    let mut documents = yaml::parse_documents(&cache.fetch_cached_text(url).await?)?;
    for patch in patches {
        let reference = ObjectRef::from_object(patch);
        for document in &mut documents {
            if ObjectRef::from_object(document).matches(&reference) {
                json_patch::merge(document, patch);
            }
        }
    }
    Ok(normalize_documents(documents, "default"))
}

fn normalize_documents(documents: Vec<Value>, default_namespace: &str) -> Vec<Value> {
    let mut objects: Vec<Value> = documents.into_iter().flat_map(flatten_list).collect();
    for object in &mut objects {
        let Some(Value::Object(metadata)) = object.get_mut("metadata") else {
            continue;
        };
        let namespace = metadata.entry("namespace").or_insert(Value::Null);
        if namespace.is_null() || *namespace == "" {
            *namespace = default_namespace.into();
        }
    }
    objects
}

/// Returns the objects of a `List` or of a typed list such as `ConfigMapList`, at any depth.
fn flatten_list(document: Value) -> Vec<Value> {
    let item_kind = document["kind"].as_str().and_then(|kind| kind.strip_suffix("List"));
    let Some(item_kind) = item_kind.filter(|kind| kind.is_empty() || document.get("items").is_some()) else {
        return vec![document];
    };
    let flatten_item = |item: &Value| {
        let mut item = item.clone();
        // The API server omits the type of a typed list's items.
        if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
            fields
                .entry("apiVersion")
                .or_insert_with(|| document["apiVersion"].clone());
            fields.entry("kind").or_insert_with(|| item_kind.into());
        }
        flatten_list(item)
    };
    iter_array(&document["items"]).flat_map(flatten_item).collect()
}
