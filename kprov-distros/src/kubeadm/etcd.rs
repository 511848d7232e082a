//! etcd's members and snapshots, through its JSON gateway.

use std::net::SocketAddrV4;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::join_all;
use kprov_core::id::sha256;
use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Context, Error, Result};
use kprov_kubernetes::api;
use kprov_kubernetes::credentials::build_credentials;
use kprov_kubernetes::kubeconfig::{build_kubeconfig, create_client_from_json};
use kprov_model::context::RuntimeContext;
use kprov_model::distro::ApiCredentials;
use kprov_model::layout::{Machine, Role};
use kprov_pki::CertifiedKey;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use super::pki;

const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;
const HEALTH_TIMEOUT: Duration = Duration::from_secs(5);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Deserialize)]
struct MemberList {
    members: Vec<Member>,
}

#[derive(Deserialize)]
struct Member {
    /// A 64-bit number, as text.
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(rename = "isLearner", default)]
    is_learner: bool,
}

/// Returns a client of a member that responds and has a leader, on a control plane other than `excluded`.
async fn find_healthy_member(context: &dyn RuntimeContext, excluded: Option<&Machine>) -> Result<Option<Client>> {
    let ca = pki::load_etcd_ca(context)?;
    let certificate = CertifiedKey::generate_client(&ca, "kprov", "kprov", time::Duration::DAY)?;
    let credentials = build_credentials(&ca, &certificate);
    let connections = context
        .get_layout()
        .list_by_role(Role::ControlPlane)
        .filter(|machine| excluded.is_none_or(|excluded| excluded.name != machine.name))
        .map(|machine| connect_if_healthy(context, machine, &credentials));
    Ok(join_all(connections).await.into_iter().rev().find_map(Result::ok))
}

async fn connect_if_healthy(
    context: &dyn RuntimeContext,
    machine: &Machine,
    credentials: &ApiCredentials,
) -> Result<Client> {
    let target = SocketAddrV4::new(context.get_address(machine)?, CLIENT_PORT);
    let server = context.forward_port(machine, target).await?.to_string();
    let client = create_client_from_json(build_kubeconfig("etcd", &server, "localhost", credentials)).await?;
    api::get_with_timeout(&client, "/health", context.scale_timeout(HEALTH_TIMEOUT)).await?;
    Ok(client)
}

/// Removes the member of `machine`, if it has one. etcd refuses a removal that would lose quorum.
pub async fn remove_member(context: &dyn RuntimeContext, machine: &Machine) -> Result<()> {
    let peer_url = format!("https://{}:{PEER_PORT}", context.get_address(machine)?);
    let description = format!("the removal of etcd member {}", machine.name);
    let poll = || request_removal(context, machine, &peer_url);
    let result = wait_until(
        &description,
        context.scale_timeout(REMOVAL_TIMEOUT),
        Duration::from_secs(1),
        poll,
    )
    .await;
    result.map_err(|error| error.fix("kprov never takes etcd below its quorum: start the other control planes first"))
}

async fn request_removal(context: &dyn RuntimeContext, machine: &Machine, peer_url: &String) -> Result<PollStatus<()>> {
    let Some(client) = find_healthy_member(context, Some(machine)).await? else {
        return Ok(PollStatus::Pending("no other member is healthy".to_owned()));
    };
    let request = json!({ "linearizable": true });
    let response = api::send_raw_request(&client, "/v3/cluster/member/list", Some(&request)).await?;
    let MemberList { members } = serde_json::from_str(&response).context("parsing etcd's member list")?;
    if let Some(member) = members.iter().find(|member| member.peer_urls.contains(peer_url)) {
        api::send_raw_request(&client, "/v3/cluster/member/remove", Some(&json!({ "ID": member.id }))).await?;
        return Ok(PollStatus::Pending(format!("member {} is being removed", member.id)));
    }
    if members.iter().any(|member| member.is_learner) {
        return Ok(PollStatus::Pending("another member is still a learner".to_owned()));
    }
    Ok(PollStatus::Ready(()))
}

/// Downloads a snapshot in the format of `etcdctl snapshot save`.
pub async fn download_snapshot(context: &dyn RuntimeContext) -> Result<Vec<u8>> {
    let client = find_healthy_member(context, None).await?;
    let client = client.ok_or_else(|| Error::failed("no etcd member is healthy"))?;
    let response = api::send_raw_request(&client, "/v3/maintenance/snapshot", Some(&json!({}))).await?;
    let mut snapshot = Vec::new();
    for line in response.lines() {
        let chunk: Value = serde_json::from_str(line).context("parsing the etcd snapshot")?;
        let Some(blob) = chunk["result"]["blob"].as_str() else {
            return Err(Error::failed(format!("etcd aborted the snapshot: {}", chunk["error"])));
        };
        STANDARD
            .decode_vec(blob, &mut snapshot)
            .context("decoding the etcd snapshot")?;
    }
    // The database is followed by its SHA-256.
    match snapshot.split_last_chunk::<32>() {
        Some((database, checksum)) if sha256(database) == hex::encode(checksum) => Ok(snapshot),
        _ => Err(Error::failed("the etcd snapshot does not match its checksum")),
    }
}
