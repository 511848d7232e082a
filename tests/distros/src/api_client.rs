//! A blocking Kubernetes client for objects in JSON.
//!
//! A *reference* has the form `apps/v1/Deployment default/web`, or `v1/Node one` for a cluster-scoped object.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_pki::CertifiedKey;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::polling::poll_until;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a Tokio runtime can be created"));

/// A response body, or an error message.
type ResponseResult = Result<String, String>;

/// Returns the string in `value`, or an empty string for any other type.
pub fn get_text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns the array in `value`, or an empty slice for any other type.
pub fn get_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns `fields` with the API version, kind, namespace and name of `reference`.
pub fn build_object(reference: &str, mut fields: Value) -> Value {
    let (qualified_kind, qualified_name) = reference.split_once(' ').unwrap_or((reference, ""));
    let (api_version, kind) = qualified_kind
        .rsplit_once('/')
        .expect("the reference has an API version");
    let (namespace, name) = qualified_name.split_once('/').unwrap_or(("", qualified_name));
    fields["apiVersion"] = api_version.into();
    fields["kind"] = kind.into();
    fields["metadata"]["name"] = name.into();
    if !namespace.is_empty() {
        fields["metadata"]["namespace"] = namespace.into();
    }
    fields
}

fn build_collection_path(object: &Value) -> String {
    let api_version = get_text(&object["apiVersion"]);
    let kind = get_text(&object["kind"]).to_lowercase();
    let prefix = if api_version.contains('/') { "apis" } else { "api" };
    let plural_suffix = if kind.ends_with('s') { "es" } else { "s" };
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/{prefix}/{api_version}/namespaces/{namespace}/{kind}{plural_suffix}"),
        None => format!("/{prefix}/{api_version}/{kind}{plural_suffix}"),
    }
}

fn build_object_path(object: &Value) -> String {
    format!(
        "{}/{}",
        build_collection_path(object),
        get_text(&object["metadata"]["name"])
    )
}

/// Builds a kubeconfig for `url`, which skips TLS verification if there is no `ca_certificate`.
pub fn build_kubeconfig(url: &str, ca_certificate: Option<&str>, client_identity: Option<&CertifiedKey>) -> Value {
    let cluster = json!({
        "server": url,
        "certificate-authority-data": ca_certificate.map(|pem| STANDARD.encode(pem)),
        "insecure-skip-tls-verify": ca_certificate.is_none(),
    });
    let mut user = json!({});
    if let Some(identity) = client_identity {
        user["client-certificate-data"] = STANDARD.encode(&identity.certificate).into();
        user["client-key-data"] = STANDARD.encode(&identity.key).into();
    }
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
        "clusters": [{ "name": "test", "cluster": cluster }],
        "users": [{ "name": "test", "user": user }],
    })
}

/// A client of one API server.
#[derive(Clone)]
pub struct ApiClient {
    client: kube::Client,
    headers: Vec<(&'static str, String)>,
}

impl ApiClient {
    pub(crate) fn new(url: &str, ca_certificate: Option<&str>, client_identity: Option<&CertifiedKey>) -> Self {
        kprov_pki::install_tls_provider();
        let kubeconfig: Kubeconfig = serde_json::from_value(build_kubeconfig(url, ca_certificate, client_identity))
            .expect("the kubeconfig is valid");
        let client = RUNTIME.block_on(async {
            let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
                .await
                .expect("the kubeconfig has a current context");
            config.proxy_url = None;
            config.default_retry = false;
            kube::Client::try_from(config).expect("the TLS settings are valid")
        });
        Self {
            client,
            headers: Vec::new(),
        }
    }

    pub(crate) fn with_header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }

    fn send_request(&self, method: &str, path: &str, media_subtype: &str, body: Option<&Value>) -> ResponseResult {
        let mut builder = http::Request::builder()
            .method(method)
            .uri(path)
            .header("Content-Type", format!("application/{media_subtype}"));
        for (name, value) in &self.headers {
            builder = builder.header(*name, value);
        }
        let body = body.map(Value::to_string).unwrap_or_default();
        let request = builder.body(body.into_bytes()).expect("the request is valid");
        RUNTIME
            .block_on(self.client.request_text(request))
            .map_err(|error| format!("{method} {path}: {error}"))
    }

    /// Sends a GET request for the URL path `path`.
    pub fn fetch_path(&self, path: &str) -> ResponseResult {
        self.send_request("GET", path, "json", None)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.fetch_path("/readyz").is_ok()
    }

    pub(crate) fn wait_until_ready(&self) {
        poll_until("kube-apiserver /readyz", || self.is_ready());
    }

    /// Returns the object `reference`, or `null` if the object is absent or the request fails.
    pub fn get_object(&self, reference: &str) -> Value {
        match self.fetch_path(&build_object_path(&build_object(reference, json!({})))) {
            Ok(body) => serde_json::from_str(&body).expect("the response is JSON"),
            Err(_) => Value::Null,
        }
    }

    /// Lists the objects of `collection`, which is a reference without a name.
    pub fn list_objects(&self, collection: &str) -> Vec<Value> {
        let list = self.get_object(collection);
        let mut objects = get_items(&list["items"]).to_vec();
        for object in &mut objects {
            object["apiVersion"] = list["apiVersion"].clone();
            object["kind"] = get_text(&list["kind"]).trim_end_matches("List").into();
        }
        objects
    }

    /// Sends a server-side apply with strict field validation, and with `extra_query` appended to the URL.
    pub fn apply_object(&self, object: &Value, extra_query: &str) -> ResponseResult {
        let path = build_object_path(object);
        let path = format!("{path}?fieldManager=test&force=true&fieldValidation=Strict{extra_query}");
        self.send_request("PATCH", &path, "apply-patch+yaml", Some(object))
    }

    /// Applies `fields` to the object `reference`, and panics on failure.
    #[track_caller]
    pub fn apply_fields(&self, reference: &str, fields: Value) {
        self.apply_object(&build_object(reference, fields), "")
            .expect("the object is valid");
    }

    /// Creates `object`, which must not exist.
    pub fn create_object(&self, object: &Value) -> ResponseResult {
        self.send_request("POST", &build_collection_path(object), "json", Some(object))
    }

    /// Sends a JSON merge patch for `object`.
    pub fn patch_object(&self, object: &Value, patch: Value) -> ResponseResult {
        self.send_request("PATCH", &build_object_path(object), "merge-patch+json", Some(&patch))
    }

    pub(crate) fn patch_status(&self, object: &Value, status: Value) -> ResponseResult {
        let path = format!("{}/status", build_object_path(object));
        self.send_request("PATCH", &path, "merge-patch+json", Some(&json!({ "status": status })))
    }

    /// Deletes the object `reference` without a grace period, and ignores errors.
    pub fn delete_object(&self, reference: &str) {
        let path = build_object_path(&build_object(reference, json!({})));
        let options = json!({ "gracePeriodSeconds": 0 });
        self.send_request("DELETE", &path, "json", Some(&options)).ok();
    }

    /// Applies `crds`, and waits until each is Established.
    pub fn install_crds(&self, crds: &[Value]) {
        for crd in crds {
            self.apply_object(crd, "").expect("the CRD is valid");
        }
        for crd in crds {
            let path = build_object_path(crd);
            poll_until(&format!("{path} to be Established"), || {
                self.fetch_path(&path)
                    .is_ok_and(|body| body.contains(r#""type":"Established","status":"True""#))
            });
        }
    }
}
