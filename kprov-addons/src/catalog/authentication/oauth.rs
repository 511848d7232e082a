//! Logging in to OpenShift's OAuth server, as `oc login` does.

use std::net::SocketAddrV4;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Context, Error, Result, progress};
use kprov_kubernetes::api::send_raw_request;
use kprov_kubernetes::kubeconfig::{build_kubeconfig, create_client_from_json};
use kprov_kubernetes::objects::ObjectRef;
use kprov_model::distro::ApiCredentials;
use kprov_model::layout::Service;
use kube::Client;
use serde_json::{Value, json};
use url::Url;

use crate::target::TargetCluster;

/// The namespace of the Secrets and ConfigMaps that identity providers refer to.
pub const CONFIG_NAMESPACE: &str = "openshift-config";
const POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Credentials {
    pub user: String,
    pub password: String,
}

/// Returns the URL that users pass to `oc login`.
pub async fn get_api_url(target: &TargetCluster) -> Result<String> {
    let reference = ObjectRef::new("config.openshift.io/v1/Infrastructure", "", "cluster");
    let infrastructure = target
        .get_object_client()
        .await?
        .get(&reference)
        .await?
        .unwrap_or_default();
    let url = infrastructure["status"]["apiServerURL"].as_str().map(str::to_owned);
    url.ok_or_else(|| Error::failed("the cluster has no Infrastructure object, which the OpenShift API provides"))
}

/// Waits until `admin` gets a token that the API server authenticates, and is authorized for every request.
pub async fn wait_for_admin_login(target: &TargetCluster, admin: &Credentials, timeout: Duration) -> Result<()> {
    let name = admin.user.as_str();
    progress::note(format!("logging in as {name}"));
    let client = target.get_object_client().await?.get_kube_client();
    let poll = || async {
        let Some(token) = request_token(target, admin).await? else {
            return Ok(PollStatus::Pending("the OAuth server refuses the password".to_owned()));
        };
        target.context.register_secret(&token);
        let token_status = create_review(client, "authentication", "TokenReview", json!({ "token": token })).await?;
        let user = &token_status["user"];
        let access = json!({
            "user": name,
            "groups": user["groups"],
            "resourceAttributes": { "verb": "*", "group": "*", "resource": "*" },
        });
        let is_admin = user["username"] == name
            && create_review(client, "authorization", "SubjectAccessReview", access).await?["allowed"] == true;
        if !is_admin {
            return Ok(PollStatus::Pending(format!(
                "the token of {name} does not have cluster-admin access"
            )));
        }
        Ok(PollStatus::Ready(()))
    };
    wait_until(&format!("{name} to log in"), timeout, POLL_INTERVAL, poll).await
}

/// Creates a review object, and returns its status.
async fn create_review(client: &Client, group: &str, kind: &str, spec: Value) -> Result<Value> {
    let path = format!("/apis/{group}.k8s.io/v1/{}s", kind.to_lowercase());
    let body = json!({ "apiVersion": format!("{group}.k8s.io/v1"), "kind": kind, "spec": spec });
    let response = send_raw_request(client, &path, Some(&body)).await?;
    let mut review: Value = serde_json::from_str(&response).context(format_args!("reading a {kind}"))?;
    Ok(review["status"].take())
}

/// Returns `None` if the OAuth server rejects `credentials`.
async fn request_token(target: &TargetCluster, credentials: &Credentials) -> Result<Option<String>> {
    // The API server's /.well-known/oauth-authorization-server is a copy of this value.
    let metadata = get_managed_config(target, "oauth-openshift", "oauthMetadata").await?;
    let metadata: Value = serde_json::from_str(&metadata).context("reading the OAuth metadata")?;
    let url = Url::parse(metadata["authorization_endpoint"].as_str().unwrap_or_default())
        .context("reading the OAuth server's address")?;
    let client = create_oauth_client(target, &url).await?;
    let path = format!(
        "{}?client_id=openshift-challenging-client&response_type=token",
        url.path()
    );
    let basic_credentials = STANDARD.encode(format!("{}:{}", credentials.user, credentials.password));
    let request = http::Request::get(path)
        .header("Host", url.authority())
        .header("Authorization", format!("Basic {basic_credentials}"))
        .header("X-CSRF-Token", "1")
        .body(kube::client::Body::empty())
        .context("building a request")?;
    let response = client
        .send(request)
        .await
        .map_err(|error| Error::unavailable(format!("the OAuth server does not respond: {error}")))?;
    let (_, fragment) = response
        .headers()
        .get("Location")
        .and_then(|location| location.to_str().ok()?.split_once('#'))
        .unwrap_or_default();
    Ok(url::form_urlencoded::parse(fragment.as_bytes())
        .find(|(key, _)| key == "access_token")
        .map(|(_, token)| token.into_owned()))
}

async fn create_oauth_client(target: &TargetCluster, url: &Url) -> Result<Client> {
    let host = url.host_str().unwrap_or_default();
    let port = url.port().unwrap_or(443);
    // This host may be unable to resolve a managed cluster's DNS names.
    let server = if let Some(context) = target.get_runtime_context()
        && let Some(balancer) = context.get_layout().find_service_host(Service::Balancer)
    {
        let address = SocketAddrV4::new(context.get_address(balancer)?, port);
        context.forward_port(balancer, address).await?.to_string()
    } else {
        format!("{host}:{port}")
    };
    let credentials = ApiCredentials {
        ca_certificate: get_managed_config(target, "oauth-serving-cert", "ca-bundle.crt").await?,
        user: json!({}),
    };
    create_client_from_json(build_kubeconfig("oauth", &server, host, &credentials)).await
}

/// Returns a value from a ConfigMap that the cluster's operators publish.
async fn get_managed_config(target: &TargetCluster, name: &str, key: &str) -> Result<String> {
    let reference = ObjectRef::new("v1/ConfigMap", "openshift-config-managed", name);
    let config_map = target
        .get_object_client()
        .await?
        .get(&reference)
        .await?
        .unwrap_or_default();
    let value = config_map["data"][key].as_str().map(str::to_owned);
    value.ok_or_else(|| Error::unavailable(format!("the cluster has not published the ConfigMap {name}")))
}
