//! `kubeadm join`, with a bootstrap token for each node.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kprov_core::id::{random, sha256};
use kprov_core::{ErrorKind, Result, progress};
use kprov_kubernetes::kubeconfig::build_kubeconfig;
use kprov_kubernetes::membership::Membership;
use kprov_kubernetes::{ClusterClient, api};
use kprov_model::context::RuntimeContext;
use kprov_model::distro::ApiCredentials;
use kprov_model::layout::{API_PORT, Machine, Role};
use kprov_model::script::Script;
use kprov_model::step::{Step, StepId, StepStatus, Verb};
use serde_json::{Value, json};

use super::node_logs::attach_node_logs;
use super::paths::{DISCOVERY_FILE, JOIN_FILE};
use super::{etcd, pki};

const TOKEN_LIFETIME: SignedDuration = SignedDuration::from_mins(30);
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(60);
/// kubeadm gives a busy etcd only a few attempts of two seconds each.
const CONTROL_PLANE_RETRIES: usize = 2;
const JOIN_SCRIPT: &str = concat!(include_str!("scripts/reset-node.sh"), include_str!("scripts/join.sh"));

pub fn build_join_step<'a>(client: &'a ClusterClient, node: &'a Machine) -> Step<'a> {
    Step::lossless(
        StepId::new(Verb::Join, &node.name),
        "the node has to join the cluster",
        check_membership(client, node),
        join_with_retries(client, node),
    )
    .depends_on([StepId::configure(&node.name)])
}

async fn check_membership(client: &ClusterClient, node: &Machine) -> Result<StepStatus> {
    if Membership::load(client.get_context().as_ref(), node)?.is_none() {
        return Ok(StepStatus::Pending("the node has not joined".to_owned()));
    }
    let has_node = client.find_initial_node(node).await?.is_some();
    Ok(StepStatus::from_bool(
        has_node,
        format!("Node {} does not exist", node.hostname),
    ))
}

async fn join_with_retries(client: &ClusterClient, node: &Machine) -> Result<()> {
    let mut retries_left = if node.role == Role::ControlPlane {
        CONTROL_PLANE_RETRIES
    } else {
        0
    };
    let mut result = join_node(client, node).await;
    while retries_left > 0 && result.as_ref().is_err_and(|error| error.kind == ErrorKind::Failed) {
        retries_left -= 1;
        progress::note("retrying `kubeadm join`");
        result = join_node(client, node).await;
    }
    attach_node_logs(client.get_context().as_ref(), node, result).await
}

async fn join_node(client: &ClusterClient, node: &Machine) -> Result<()> {
    let context = client.get_context().as_ref();
    let nodes = client.get_node_api().await?;
    let secrets = api::get_system_api::<Secret>(client.get_kube_client().await?);
    // The id depends only on the node, so the token of an interrupted run is replaced or deleted here.
    let token_id = &sha256(&node.name)[..6];
    let secret_name = format!("bootstrap-token-{token_id}");
    if Membership::load(context, node)?.is_some() {
        // A kubelet registers only when it starts.
        context
            .run_script(node, Script::mutating("systemctl restart kubelet"))
            .await?;
    } else {
        if node.role == Role::ControlPlane {
            // A lost machine or a failed attempt may have left a member.
            etcd::remove_member(context, node).await?;
        }
        let token_secret = hex::encode(random::<8>());
        // kubeadm refuses to join under the name of a Node that is Ready, as that of a lost machine may be.
        tokio::try_join!(
            api::apply_object(&secrets, &secret_name, build_token_secret(token_id, &token_secret)),
            api::delete_object(&nodes, &node.hostname)
        )?;
        let script = build_join_script(context, node, &format!("{token_id}.{token_secret}"))?;
        context.run_script(node, script).await?;
    }
    tokio::try_join!(
        api::delete_object(&secrets, &secret_name),
        api::wait_for_object(nodes, &node.hostname, context.scale_timeout(REGISTRATION_TIMEOUT))
    )?;
    Ok(())
}

fn build_token_secret(token_id: &str, token_secret: &str) -> Value {
    let expiration = Timestamp::now()
        .saturating_add(TOKEN_LIFETIME)
        .unwrap_or(Timestamp::MAX);
    json!({
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "token-id": token_id,
            "token-secret": token_secret,
            "expiration": expiration.to_string(),
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        },
    })
}

fn build_join_script(context: &dyn RuntimeContext, node: &Machine, token: &str) -> Result<Script> {
    let layout = context.get_layout();
    let api_hostname = layout.get_api_hostname();
    let credentials = ApiCredentials {
        ca_certificate: pki::load_cluster_ca(context)?.certificate,
        user: json!({ "token": token }),
    };
    let discovery = build_kubeconfig(
        &layout.name,
        &format!("{api_hostname}:{API_PORT}"),
        &api_hostname,
        &credentials,
    );
    let script = Script::mutating(JOIN_SCRIPT)
        .with_variable("CONFIG_FILE", JOIN_FILE)
        .with_variable("DISCOVERY_FILE", DISCOVERY_FILE)
        .with_variable("IS_CONTROL_PLANE", node.role == Role::ControlPlane)
        .with_stdin(format!(
            "{discovery}\n{}",
            pki::issue_kubelet_certificate(context, node)?
        ));
    Ok(Membership::record_after(script, &layout.software.version))
}
