//! Kubeconfigs, and the clients that use them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_core::{Context, Error, Result};
use kprov_model::distro::ApiCredentials;
use kube::Client;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

const MAX_KUBECONFIG_BYTES: u64 = 16 << 20;

/// Builds a kubeconfig with one context called `name`. `server` is `host:port`, and its certificate is for
/// `tls_server_name`.
pub fn build_kubeconfig(name: &str, server: &str, tls_server_name: &str, credentials: &ApiCredentials) -> Value {
    let cluster = json!({
        "server": format!("https://{server}"),
        "tls-server-name": tls_server_name,
        "certificate-authority-data": STANDARD.encode(&credentials.ca_certificate),
    });
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
        "clusters": [{ "name": name, "cluster": cluster }],
        "users": [{ "name": name, "user": credentials.user }],
    })
}

/// Reads a user's kubeconfig from a file or a pipe.
pub fn read_kubeconfig(path: &Path) -> Result<Kubeconfig> {
    let name = path.display();
    let mut content = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_KUBECONFIG_BYTES + 1).read_to_end(&mut content))
        .map_err(|error| Error::bad_input(format!("{name}: {error}")))?;
    if content.len() as u64 > MAX_KUBECONFIG_BYTES {
        let limit_mib = MAX_KUBECONFIG_BYTES >> 20;
        return Err(Error::bad_input(format!(
            "{name} is over the limit of {limit_mib} MiB for a kubeconfig"
        )));
    }
    // `read_from` resolves the relative paths of certificates, but a pipe can be read only once.
    let kubeconfig = if path.is_file() {
        Kubeconfig::read_from(path)
    } else {
        Kubeconfig::from_yaml(&String::from_utf8_lossy(&content))
    };
    // The parser's error quotes the file, which contains a private key.
    kubeconfig.map_err(|_| Error::bad_input(format!("{name} is not a kubeconfig")))
}

/// Creates a client from the result of [`build_kubeconfig`].
pub async fn create_client_from_json(kubeconfig: Value) -> Result<Client> {
    create_client(serde_json::from_value(kubeconfig).context("reading the kubeconfig")?).await
}

/// Creates a client for the current context. It uses no proxy, and does not retry.
pub async fn create_client(kubeconfig: Kubeconfig) -> Result<Client> {
    kprov_pki::install_tls_provider();
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    let mut config = config.context("reading the kubeconfig")?;
    // The host's proxy has no route to a private cluster network.
    config.proxy_url = None;
    config.default_retry = false;
    Client::try_from(config).context("creating an API client")
}
