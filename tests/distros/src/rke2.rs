//! A fake of what kprov can observe of RKE2: its config, tokens, ports and join order. It follows k3s's `clientaccess`
//! and `etcd` packages.
//!
//! The first server runs a real kube-apiserver, and the other servers forward their API port to it.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_core::id::sha256;
use kprov_pki::CertifiedKey;
use kprov_test_harness::{build_tool_command, run};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::https::{self, Response};
use crate::kubelet::{self, NodeIdentity, build_condition, read_trimmed_file};
use crate::polling::poll_until;
use crate::{ApiClient, ApiServer, CertificateAuthorities, build_object, get_items, get_text, oracles};

const DATA_DIRECTORY: &str = "/var/lib/rancher/rke2";
const SHARE_DIRECTORY: &str = "/usr/local/share/rke2";
const ETCD_ANNOTATION_PREFIX: &str = "etcd.rke2.cattle.io";
/// A joining server must have the first server's value for each of these keys.
const CRITICAL_KEYS: [&str; 4] = ["cluster-cidr", "service-cidr", "cluster-dns", "disable-kube-proxy"];

/// What the first server sends to a joining node.
#[derive(Serialize, Deserialize)]
struct BootstrapData {
    authorities: CertificateAuthorities,
    first_server_address: String,
    config: Value,
}

/// Runs `rke2` with `arguments`.
pub fn run_command(arguments: &[&str]) {
    match arguments {
        [role @ ("server" | "agent")] => run_node(role),
        ["etcd-snapshot", "save", "--name", name] => {
            fs::write(format!("{DATA_DIRECTORY}/server/{name}.snapshot"), "").expect("the node is a server");
        }
        _ => panic!("unknown command: {arguments:?}"),
    }
}

fn load_config(role: &str) -> Value {
    let mut config = oracles::read_document("/etc/rancher/rke2/config.yaml");
    let drop_in_paths =
        kprov_core::fs::entries("/etc/rancher/rke2/config.yaml.d".as_ref()).expect("the drop-ins can be listed");
    for path in drop_in_paths {
        for (key, value) in oracles::read_document(path).as_object().expect("the drop-in is a map") {
            config[key] = value.clone();
        }
    }
    let known_keys = oracles::read_document(format!("{SHARE_DIRECTORY}/keys.json"));
    oracles::assert_known_rke2_keys(&config, role, &known_keys);
    assert!(
        !config["node-label"].to_string().contains("node-role.kubernetes.io"),
        "the kubelet exits if `node-label` has a node-role.kubernetes.io label"
    );
    config
}

fn run_node(role: &str) {
    let config = load_config(role);
    let identity = NodeIdentity::read_local();
    assert_eq!(config["node-name"], identity.name);
    assert_eq!(config["node-ip"], identity.address);
    let is_server = role == "server";
    let has_database = Path::new(DATA_DIRECTORY).join("server/db").exists();
    let api_server = if is_server && (has_database || config["server"].is_null()) {
        Some(start_first_server(&config, &identity))
    } else {
        None
    };
    let api = match &api_server {
        Some(server) => server.api.clone(),
        None => join_cluster(role, &config),
    };

    let existing_node = api.get_object(&identity.get_reference());
    assert!(
        existing_node.is_null() || existing_node["status"]["nodeInfo"]["machineID"] == identity.machine_id,
        "node password rejected"
    );
    let taints: Vec<Value> = get_items(&config["node-taint"]).iter().map(parse_taint).collect();
    let fields = json!({ "spec": { "taints": taints } });
    register_node(&api, &identity, is_server, fields, notify_systemd);
    let version = read_trimmed_file(&format!("{SHARE_DIRECTORY}/version")).replace('+', "-");
    let node = build_object(&identity.get_reference(), json!({}));
    api.patch_object(&node, json!({ "metadata": { "labels": { "fake/version": version } } }))
        .expect("the Node exists");
    loop {
        if let Some(server) = &api_server {
            reconcile_controllers(&server.api);
        }
        std::thread::sleep(Duration::from_secs(2));
    }
}

fn parse_taint(taint: &Value) -> Value {
    let (key_and_value, effect) = get_text(taint).rsplit_once(':').expect("the taint has an effect");
    let (key, value) = key_and_value.split_once('=').unwrap_or((key_and_value, ""));
    json!({ "key": key, "value": value, "effect": effect })
}

fn notify_systemd() {
    let socket_path = std::env::var("NOTIFY_SOCKET").expect("systemd sets NOTIFY_SOCKET");
    let socket = UnixDatagram::unbound().expect("a socket can be created");
    socket.send_to(b"READY=1", socket_path).expect("systemd listens");
}

/// Registers a Node with `fields`. A new server remains an etcd learner for 2 s after `notify_ready`, and etcd allows
/// only one learner.
pub fn register_node(
    api: &ApiClient,
    identity: &NodeIdentity,
    is_server: bool,
    mut fields: Value,
    notify_ready: impl FnOnce(),
) {
    let build_conditions = |is_voter: bool| {
        let mut conditions = vec![build_condition("Ready", true)];
        if is_server {
            conditions.push(build_condition("EtcdIsVoter", is_voter));
        }
        conditions
    };
    let is_learner = is_server && api.get_object(&identity.get_reference()).is_null();
    if is_learner {
        let learner_condition = build_condition("EtcdIsVoter", false);
        for node in api.list_objects("v1/Node") {
            let conditions = get_items(&node["status"]["conditions"]);
            assert!(!conditions.contains(&learner_condition), "too many learner members");
        }
        fields["metadata"]["annotations"][format!("{ETCD_ANNOTATION_PREFIX}/node-name")] = json!(identity.name);
    }
    identity.register_node(api, fields.clone(), &build_conditions(!is_learner));
    notify_ready();
    if is_learner {
        std::thread::sleep(Duration::from_secs(2));
    }
    identity.register_node(api, fields, &build_conditions(true));
}

/// Completes pending pods, and removes each etcd member whose Node has the `remove` annotation.
pub fn reconcile_controllers(api: &ApiClient) {
    kubelet::complete_pending_pods(api);
    for node in api.list_objects("v1/Node") {
        if node["metadata"]["annotations"][format!("{ETCD_ANNOTATION_PREFIX}/remove")] == "true" {
            let annotations = json!({
                format!("{ETCD_ANNOTATION_PREFIX}/node-name"): null,
                format!("{ETCD_ANNOTATION_PREFIX}/removed-node-name"): node["metadata"]["name"],
            });
            api.patch_object(&node, json!({ "metadata": { "annotations": annotations } }))
                .ok();
        }
    }
}

fn read_ca(name: &str) -> CertifiedKey {
    let read_file = |extension: &str| {
        let path = format!("{DATA_DIRECTORY}/server/tls/{name}.{extension}");
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("reading {path}: {error}"))
    };
    CertifiedKey {
        certificate: read_file("crt"),
        key: read_file("key"),
    }
}

fn start_first_server(config: &Value, identity: &NodeIdentity) -> ApiServer {
    // The fake does not use these CAs, but the real server does.
    for name in ["request-header-ca", "etcd/peer-ca", "etcd/server-ca"] {
        read_ca(name);
    }
    let authorities = CertificateAuthorities {
        server: read_ca("server-ca"),
        client: read_ca("client-ca"),
    };
    let get_archive_path =
        |image_set: &str| format!("{DATA_DIRECTORY}/agent/images/rke2-images-{image_set}.linux-amd64.tar.zst");
    let cni_archive = get_archive_path(get_text(&config["cni"]));
    assert!(
        Path::new(&cni_archive).exists(),
        "{cni_archive} is missing, and no registry is reachable"
    );
    if !Path::new("/usr/local/bin/etcd").exists() {
        run(build_tool_command("tar").args(["-C", "/usr/local/bin", "-xf", &get_archive_path("core")]));
    }
    let mut names: Vec<&str> = get_items(&config["tls-san"]).iter().map(get_text).collect();
    names.push(&identity.address);
    let database_directory = Path::new(DATA_DIRECTORY).join("server/db");
    let server = ApiServer::start(&database_directory, &authorities, &names, ("0.0.0.0", 6443));
    kubelet::create_dns_pod(&server.api, "kube-system", "k8s-app", "kube-dns");
    let bootstrap_data = BootstrapData {
        authorities,
        first_server_address: identity.address.clone(),
        config: config.clone(),
    };
    spawn_supervisor(bootstrap_data, &names);
    server
}

/// Serves the registration port, with a certificate for `names`.
fn spawn_supervisor(data: BootstrapData, names: &[&str]) {
    let server_token = read_trimmed_file(get_text(&data.config["token-file"]));
    let (_, server_credentials) = server_token.rsplit_once("::").expect("the token has the secure format");
    let server_credentials = server_credentials.to_owned();
    let agent_credentials = format!("node:{}", read_trimmed_file(get_text(&data.config["agent-token-file"])));
    let identity = data.authorities.issue_serving_certificate(names);
    let body = json!(data).to_string();
    https::spawn_server(("0.0.0.0", 9345), &identity, move |request| {
        let credentials = request.decode_credentials();
        match request.path.as_str() {
            "/cacerts" => Response::from_body(&data.authorities.server.certificate),
            "/v1-rke2/server" if credentials == server_credentials => Response::from_body(&body),
            "/v1-rke2/agent" if credentials == agent_credentials => Response::from_body(&body),
            _ => Response::from_status("401 Unauthorized"),
        }
    });
}

fn join_cluster(role: &str, config: &Value) -> ApiClient {
    let server_url = get_text(&config["server"]);
    let host = server_url
        .strip_prefix("https://")
        .and_then(|authority| authority.strip_suffix(":9345"))
        .expect("nodes register on port 9345");
    let token = read_trimmed_file(get_text(&config["token-file"]));
    let (ca_hash, credentials) = token
        .strip_prefix("K10")
        .and_then(|suffix| suffix.split_once("::"))
        .expect("the token has the secure format");

    let insecure_client = ApiClient::new(server_url, None, None);
    let mut ca_certificate = None;
    poll_until(&format!("{server_url}/cacerts"), || {
        ca_certificate = insecure_client.fetch_path("/cacerts").ok();
        ca_certificate.is_some()
    });
    let ca_certificate = ca_certificate.unwrap_or_default();
    assert_eq!(sha256(&ca_certificate), ca_hash, "token CA hash does not match");

    let body = ApiClient::new(server_url, Some(&ca_certificate), None)
        .with_header("Authorization", &format!("Basic {}", STANDARD.encode(credentials)))
        .fetch_path(&format!("/v1-rke2/{role}"))
        .expect("the token is valid for the role");
    let data: BootstrapData = serde_json::from_str(&body).expect("the bootstrap data is valid");
    if role == "server" {
        for key in CRITICAL_KEYS {
            assert_eq!(
                config[key], data.config[key],
                "critical configuration value mismatch: {key}"
            );
        }
        https::spawn_proxy(6443, data.first_server_address);
    }
    let api = data.authorities.create_admin_client(&format!("https://{host}:6443"));
    api.wait_until_ready();
    api
}
