//! Typed requests to the API server, with kprov's errors and retries.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kprov_core::wait::{PollStatus, build_timeout_error, wait_until};
use kprov_core::{Context, Error, Result, progress};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// kprov's field manager for server-side apply.
pub const FIELD_MANAGER: &str = "kprov";
/// How long a request is retried while the API server is unavailable.
const RETRY_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// A built-in resource type.
pub trait Object: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static {}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Object for K {}

/// Returns the API of a resource type in the namespace `kube-system`.
pub fn get_system_api<K: Object + Resource<Scope = NamespaceResourceScope>>(client: &Client) -> Api<K> {
    Api::namespaced(client.clone(), "kube-system")
}

/// Converts a client error. No response, and a response that may change by itself, are retryable.
pub fn convert_error(error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status) => {
            let is_client_error = (400..500).contains(&status.code) && ![409, 429].contains(&status.code);
            // For an object that violates its schema the status is 500, with no reason but this text.
            if is_client_error || status.message.contains("failed to create typed patch object") {
                Error::failed(format!("the API server refused: {}", status.message))
            } else {
                Error::unavailable(format!("the API server is not ready: {}", status.message))
            }
        }
        kube::Error::BuildRequest(error) => Error::failed(format!("invalid API request: {error}")),
        other => Error::unavailable(format!("the API server does not respond: {other}")),
    }
}

/// Sends an idempotent request, and retries it while its error is retryable.
pub async fn send_request<T, F: Future<Output = kube::Result<T>>>(request: impl Fn() -> F) -> Result<T> {
    retry_operation(|| async { request().await.map_err(convert_error) }).await
}

/// Repeats `operation` while its error is retryable.
pub async fn retry_operation<T, F: Future<Output = Result<T>>>(operation: impl Fn() -> F) -> Result<T> {
    let attempt = || async { operation().await.map(PollStatus::Ready) };
    wait_until("the API server", RETRY_TIMEOUT, RETRY_INTERVAL, attempt).await
}

/// Returns the object `name`, if it exists.
pub async fn get_object<K: Object>(api: &Api<K>, name: &str) -> Result<Option<K>> {
    send_request(|| api.get_opt(name)).await
}

/// Returns the objects that `params` select.
pub async fn list_objects<K: Object>(api: &Api<K>, params: &ListParams) -> Result<Vec<K>> {
    Ok(send_request(|| api.list(params)).await?.items)
}

/// Applies the object `name` on the server side. `body` is the object without its type and name.
pub async fn apply_object<K: Object>(api: &Api<K>, name: &str, mut body: Value) -> Result<()> {
    body["apiVersion"] = K::api_version(&()).into();
    body["kind"] = K::kind(&()).into();
    body["metadata"]["name"] = name.into();
    let params = PatchParams::apply(FIELD_MANAGER).force();
    let patch = Patch::Apply(body);
    send_request(|| api.patch(name, &params, &patch)).await?;
    Ok(())
}

/// Sends a JSON merge patch for the object `name`.
pub async fn patch_object<K: Object>(api: &Api<K>, name: &str, patch: Value) -> Result<()> {
    let params = PatchParams::default();
    let patch = Patch::Merge(patch);
    send_request(|| api.patch(name, &params, &patch)).await?;
    Ok(())
}

/// Deletes the object `name` without a grace period, if it exists.
pub async fn delete_object<K: Object>(api: &Api<K>, name: &str) -> Result<()> {
    let params = DeleteParams::default().grace_period(0);
    send_request(|| async { ignore_not_found(api.delete(name, &params).await) }).await?;
    Ok(())
}

/// Sends one request for `path`, without retries: a POST of `body`, or else a GET. Returns the response's body.
pub async fn send_raw_request(client: &Client, path: &str, body: Option<&Value>) -> Result<String> {
    let request = http::Request::builder()
        .method(if body.is_some() { "POST" } else { "GET" })
        .uri(path)
        .header("Content-Type", "application/json")
        .body(body.map(Value::to_string).unwrap_or_default().into_bytes());
    client
        .request_text(request.context("building a request")?)
        .await
        .map_err(convert_error)
}

/// Sends one GET for `path`. No response within `timeout` is a retryable error.
///
/// A connection through a load balancer or to a virtual IP hangs if it is opened just before the backend is up.
pub async fn get_with_timeout(client: &Client, path: &str, timeout: Duration) -> Result<String> {
    let response = tokio::time::timeout(timeout, send_raw_request(client, path, None)).await;
    response.map_err(|_| Error::unavailable(format!("GET {path} timed out after {} s", timeout.as_secs())))?
}

/// Converts the status 404 to `None`.
pub fn ignore_not_found<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        result => result.map(Some),
    }
}

/// Returns the watch configuration that selects the object `name`.
pub fn select_by_name(name: &str) -> watcher::Config {
    watcher::Config::default().fields(&format!("metadata.name={name}"))
}

/// Watches the objects that `selector` selects until `condition`, which gets them by name, is ready. `description`
/// names the condition in progress and in the error after `timeout`.
pub async fn watch_until<K: Object, T>(
    api: Api<K>,
    selector: watcher::Config,
    description: &str,
    timeout: Duration,
    condition: impl Fn(&BTreeMap<String, K>) -> Result<PollStatus<T>>,
) -> Result<T> {
    let mut last_status: Option<String> = None;
    let watching = async {
        let mut objects = BTreeMap::new();
        let mut events = pin!(watcher::watcher(api, selector));
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => {
                    objects.clear();
                    continue;
                }
                Ok(Event::InitApply(object)) => {
                    objects.insert(object.name_any(), object);
                    continue;
                }
                Ok(Event::InitDone) => {}
                Ok(Event::Apply(object)) => {
                    objects.insert(object.name_any(), object);
                }
                Ok(Event::Delete(object)) => {
                    objects.remove(&object.name_any());
                }
                Err(error) => {
                    last_status = Some(error.to_string());
                    tokio::time::sleep(RETRY_INTERVAL).await;
                    continue;
                }
            }
            let status = match condition(&objects)? {
                PollStatus::Ready(value) => return Ok(value),
                PollStatus::Pending(status) => status,
            };
            if last_status.replace(status).is_none() {
                progress::note(format!("waiting for {description}"));
            }
        }
        Err(Error::failed(format!("the watch for {description} ended")))
    };
    let result = tokio::time::timeout(timeout, watching).await;
    result.map_err(|_| build_timeout_error(description, timeout, last_status.as_deref().unwrap_or("no response")))?
}

/// Waits until the object `name` exists.
pub async fn wait_for_object<K: Object>(api: Api<K>, name: &str, timeout: Duration) -> Result<()> {
    let description = format!("{} {name}", K::kind(&()));
    let exists = |objects: &BTreeMap<String, K>| {
        Ok(if objects.is_empty() {
            PollStatus::Pending("not found".to_owned())
        } else {
            PollStatus::Ready(())
        })
    };
    watch_until(api, select_by_name(name), &description, timeout, exists).await
}
