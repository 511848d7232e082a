//! A fake of OpenShift's OAuth server, whose passwords Apache's `htpasswd` verifies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_test_harness::{CommandOutput, build_tool_command, find_free_port};
use serde_json::{Value, json};

use crate::api_server::ADMIN_TOKEN;
use crate::https::{self, Request, Response};
use crate::{ApiClient, CertificateAuthorities, get_items};

/// The reference of the cluster's OAuth configuration.
pub const OAUTH: &str = "config.openshift.io/v1/OAuth cluster";
const CHALLENGE_PATH: &str = "/oauth/authorize?client_id=openshift-challenging-client&response_type=token";

/// Serves the challenge flow on loopback, and publishes the server's URL and CA in the cluster.
pub(super) fn spawn_server(api: &ApiClient, rejects_logins: Arc<AtomicBool>) {
    let authorities = CertificateAuthorities::generate();
    let port = find_free_port();
    let metadata = json!({ "authorization_endpoint": format!("https://127.0.0.1:{port}/oauth/authorize") });
    api.apply_fields(
        "v1/ConfigMap openshift-config-managed/oauth-openshift",
        json!({ "data": { "oauthMetadata": metadata.to_string() } }),
    );
    api.apply_fields(
        "v1/ConfigMap openshift-config-managed/oauth-serving-cert",
        json!({ "data": { "ca-bundle.crt": authorities.server.certificate } }),
    );
    let api = api.clone();
    let identity = authorities.issue_serving_certificate(&["127.0.0.1"]);
    https::spawn_server(("127.0.0.1", port), &identity, move |request| {
        if rejects_logins.load(Ordering::Relaxed) || !is_admin_login(&api, request) {
            return Response::from_status("401 Unauthorized");
        }
        let location = format!("/oauth/token/implicit#access_token={ADMIN_TOKEN}&token_type=Bearer");
        Response::from_status("302 Found").with_header("Location", &location)
    });
}

fn is_admin_login(api: &ApiClient, request: &Request) -> bool {
    if request.path != CHALLENGE_PATH || request.get_header("x-csrf-token").is_empty() {
        return false;
    }
    let credentials = request.decode_credentials();
    let Some(password) = credentials.strip_prefix("admin:") else {
        return false;
    };
    read_htpasswd_files(api)
        .iter()
        .any(|htpasswd| verify_password(htpasswd, "admin", password))
}

/// Returns the content of each htpasswd Secret that an identity provider refers to.
pub fn read_htpasswd_files(api: &ApiClient) -> Vec<String> {
    get_items(&api.get_object(OAUTH)["spec"]["identityProviders"])
        .iter()
        .filter_map(|provider| read_htpasswd_file(api, provider))
        .collect()
}

fn read_htpasswd_file(api: &ApiClient, provider: &Value) -> Option<String> {
    let secret_name = provider["htpasswd"]["fileData"]["name"].as_str()?;
    let secret = api.get_object(&format!("v1/Secret openshift-config/{secret_name}"));
    let content = STANDARD.decode(secret["data"]["htpasswd"].as_str()?).ok()?;
    String::from_utf8(content).ok()
}

/// Returns whether the file content `htpasswd` has `password` for `user`.
pub fn verify_password(htpasswd: &str, user: &str, password: &str) -> bool {
    let file = tempfile::NamedTempFile::new().expect("a temporary file can be created");
    std::fs::write(&file, htpasswd).expect("the temporary file is writable");
    let mut command = build_tool_command("htpasswd");
    command.arg("-vb").arg(file.path()).args([user, password]);
    CommandOutput::of(&mut command).code == Some(0)
}
