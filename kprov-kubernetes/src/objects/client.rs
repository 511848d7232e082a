//! Requests for objects whose kind is discovered at run time.

use std::collections::HashMap;
use std::fmt;

use kprov_core::secret::MASK;
use kprov_core::{Context, Error, Result};
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, Preconditions,
};
use kube::discovery::{self, Scope};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::json::build_merge_patch;
use super::reference::ObjectRef;
use crate::api::{self, FIELD_MANAGER};

/// A client for objects of any kind. An object of a kind that the API server does not serve does not exist.
pub struct ObjectClient {
    client: Client,
    /// By API version and kind.
    discovered_kinds: Mutex<HashMap<(String, String), (ApiResource, Scope)>>,
}

impl ObjectClient {
    /// Wraps a `kube` client.
    pub fn new(client: Client) -> Self {
        Self {
            client,
            discovered_kinds: Mutex::default(),
        }
    }

    /// Returns the underlying `kube` client.
    pub fn get_kube_client(&self) -> &Client {
        &self.client
    }

    /// Returns `None` while the API server does not serve the kind.
    async fn discover_kind(&self, reference: &ObjectRef) -> Result<Option<(ApiResource, Scope)>> {
        let key = (reference.api_version.clone(), reference.kind.clone());
        let mut discovered_kinds = self.discovered_kinds.lock().await;
        if !discovered_kinds.contains_key(&key) {
            let (group, version) = reference.split_api_version();
            let kind = GroupVersionKind::gvk(group, version, &reference.kind);
            let discovery = api::send_request(|| async {
                match discovery::pinned_kind(&self.client, &kind).await {
                    Err(kube::Error::Discovery(_)) => Ok(None),
                    result => api::ignore_not_found(result),
                }
            });
            if let Some((resource, capabilities)) = discovery.await? {
                discovered_kinds.insert(key.clone(), (resource, capabilities.scope));
            }
        }
        Ok(discovered_kinds.get(&key).cloned())
    }

    /// Clears the namespace if the kind is cluster-scoped.
    pub async fn resolve_scope(&self, mut reference: ObjectRef) -> Result<ObjectRef> {
        if matches!(self.discover_kind(&reference).await?, Some((_, Scope::Cluster))) {
            reference.namespace.clear();
        }
        Ok(reference)
    }

    /// An empty namespace selects all namespaces.
    async fn find_api(&self, reference: &ObjectRef) -> Result<Option<Api<DynamicObject>>> {
        let Some((resource, scope)) = self.discover_kind(reference).await? else {
            return Ok(None);
        };
        if scope == Scope::Namespaced && !reference.namespace.is_empty() {
            return Ok(Some(Api::namespaced_with(
                self.client.clone(),
                &reference.namespace,
                &resource,
            )));
        }
        Ok(Some(Api::all_with(self.client.clone(), &resource)))
    }

    /// Returns the object, if it exists.
    pub async fn get(&self, reference: &ObjectRef) -> Result<Option<Value>> {
        let Some(api) = self.find_api(reference).await? else {
            return Ok(None);
        };
        let object = api::send_request(|| async { api::ignore_not_found(api.get(&reference.name).await) }).await?;
        Ok(object.map(|object| json!(object)))
    }

    /// As [`ObjectClient::get`], with only the key `metadata`.
    pub async fn get_metadata(&self, reference: &ObjectRef) -> Result<Option<Value>> {
        let Some(api) = self.find_api(reference).await? else {
            return Ok(None);
        };
        let request = || async { api::ignore_not_found(api.get_metadata(&reference.name).await) };
        Ok(api::send_request(request)
            .await?
            .map(|object| json!({ "metadata": object.metadata })))
    }

    /// Returns the objects of one kind that match `label_selector`. An empty `namespace` selects all namespaces.
    pub async fn list(&self, qualified_kind: &str, namespace: &str, label_selector: &str) -> Result<Vec<Value>> {
        let reference = ObjectRef::new(qualified_kind, namespace, "");
        let Some(api) = self.find_api(&reference).await? else {
            return Ok(Vec::new());
        };
        let params = ListParams::default().labels(label_selector);
        // The items in the list of a built-in kind have no type.
        let add_type = |item: &DynamicObject| {
            let mut object = json!(item);
            object["apiVersion"] = reference.api_version.as_str().into();
            object["kind"] = reference.kind.as_str().into();
            object
        };
        Ok(api::send_request(|| api.list(&params))
            .await?
            .iter()
            .map(add_type)
            .collect())
    }

    /// Applies `object` on the server side with strict validation, without retries. Returns the stored object.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        let params = PatchParams::apply(FIELD_MANAGER).force();
        self.send_patch(&ObjectRef::from_object(object), params, Patch::Apply(object))
            .await
    }

    /// Patches `current` to equal `desired`. If the object has changed since it was read, the error is retryable.
    pub async fn patch_to(&self, current: &Value, desired: &Value) -> Result<()> {
        let mut patch = build_merge_patch(current, desired);
        if patch == json!({}) {
            return Ok(());
        }
        patch["metadata"]["resourceVersion"] = current["metadata"]["resourceVersion"].clone();
        self.send_patch(
            &ObjectRef::from_object(current),
            PatchParams::default(),
            Patch::Merge(&patch),
        )
        .await?;
        Ok(())
    }

    /// Changes the object with `edit` if it exists, and starts again after a conflict.
    pub async fn update(&self, reference: &ObjectRef, edit: impl Fn(&mut Value) + Sync) -> Result<()> {
        api::retry_operation(|| async {
            let Some(current) = self.get(reference).await? else {
                return Ok(());
            };
            let mut desired = current.clone();
            edit(&mut desired);
            self.patch_to(&current, &desired).await
        })
        .await
    }

    async fn send_patch(&self, reference: &ObjectRef, params: PatchParams, patch: Patch<&Value>) -> Result<Value> {
        let Some(api) = self.find_api(reference).await? else {
            let ObjectRef { kind, api_version, .. } = reference;
            return Err(Error::unavailable(format!(
                "the cluster has no kind {kind} in {api_version}"
            )));
        };
        let mut response = api.patch(&reference.name, &params.validation_strict(), &patch).await;
        if let Err(kube::Error::Api(status)) = &mut response
            && reference.kind == "Secret"
        {
            status.message = mask_quoted_values(&status.message);
        }
        response
            .map(|stored| json!(stored))
            .map_err(api::convert_error)
            .context(reference)
    }

    /// Starts the deletion of an object and of its dependents, if it exists. An object whose UID is not `uid` stays.
    pub async fn delete(&self, reference: &ObjectRef, uid: Option<String>) -> Result<()> {
        let Some(api) = self.find_api(reference).await? else {
            return Ok(());
        };
        let params = DeleteParams::background().preconditions(Preconditions {
            uid,
            resource_version: None,
        });
        api::send_request(|| async {
            match api.delete(&reference.name, &params).await {
                // 409 is the response to a failed precondition.
                Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => Ok(()),
                result => result.map(drop),
            }
        })
        .await
    }
}

impl fmt::Debug for ObjectClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ObjectClient").finish_non_exhaustive()
    }
}

/// The API server quotes a value of the wrong type, and for a refused merge patch the whole patched object.
fn mask_quoted_values(message: &str) -> String {
    if let Some((prefix, _)) = message.split_once(", got ") {
        return format!("{prefix}, got {MASK}");
    }
    let Some((prefix, rest)) = message.split_once("Invalid value: ") else {
        return message.to_owned();
    };
    let reason = rest.rsplit_once("\": ").map_or("", |(_, reason)| reason);
    format!("{prefix}Invalid value: {MASK}: {reason}")
}
