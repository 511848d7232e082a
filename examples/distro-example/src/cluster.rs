//! The steps that initialize the control plane and join the workers.

use std::sync::Arc;
use std::time::Duration;

use kprov_core::Result;
use kprov_kubernetes::image_import::CONTAINERD_IMPORT_SCRIPT;
use kprov_kubernetes::kubeconfig::build_kubeconfig;
use kprov_kubernetes::smoke_test::WRAPPED_BUSYBOX;
use kprov_kubernetes::{ClusterApi, ClusterClient};
use kprov_model::context::{Milestone, RuntimeContext};
use kprov_model::distro::{ApiCredentials, ApiProfile, DistroCluster, DistroSteps, find_load_balancer_step};
use kprov_model::layout::{API_PORT, Machine, Role};
use kprov_model::script::{Marker, Script};
use kprov_model::step::{Step, StepId, StepStatus, Verb};
use serde_json::json;

use crate::credentials::{issue_operator_credentials, load_admin_credentials, load_ca};

pub const CONFIG_FILE: &str = "/etc/kprov/kubeadm.yaml";
const JOINED_MARKER: Marker = Marker::new("joined");
const API_TIMEOUT: Duration = Duration::from_secs(150);

pub struct MinimalCluster {
    client: ClusterClient,
}

impl MinimalCluster {
    pub fn new(context: Arc<dyn RuntimeContext>) -> Self {
        let profile = ApiProfile::new(issue_operator_credentials, load_admin_credentials, WRAPPED_BUSYBOX);
        Self {
            client: ClusterClient::new(context, profile),
        }
    }
}

impl DistroCluster for MinimalCluster {
    fn get_api_profile(&self) -> ApiProfile {
        self.client.get_profile().clone()
    }

    fn build_steps(&self) -> DistroSteps<'_> {
        let client = &self.client;
        let layout = client.get_context().get_layout();
        let init = build_init_step(client.get_context().as_ref()).depends_on(find_load_balancer_step(layout));
        // After a restart, `init` is done but kube-apiserver may not be ready.
        let wait = client
            .build_api_wait_step(client.wait_for_api(API_TIMEOUT))
            .depends_on([init.id.clone()]);
        let api_ready = wait.id.clone();
        let mut steps = DistroSteps {
            bootstrap: vec![init, wait],
            ..DistroSteps::default()
        };
        steps.add_join_steps(layout, &api_ready, |node| match node.role {
            Role::Worker => Some(build_join_step(client, node)),
            _ => None,
        });
        steps
    }

    fn render_image_import_script(&self) -> String {
        CONTAINERD_IMPORT_SCRIPT.to_owned()
    }
}

fn build_init_step(context: &dyn RuntimeContext) -> Step<'_> {
    let node = context.get_layout().get_first_control_plane();
    let status = StepStatus::from_bool(
        context.has_milestone(Milestone::Initialized),
        "the cluster is not initialized",
    );
    let run = async move {
        let script = build_kubeadm_script(include_str!("scripts/init.sh"));
        context
            .run_script(node, script.with_stdin(include_str!("templates/Corefile")))
            .await?;
        context.record_milestone(Milestone::Initialized)
    };
    Step::lossless(
        StepId::new(Verb::Init, &node.name),
        "`kubeadm init` has to run",
        status.into_check(),
        run,
    )
    .depends_on([StepId::configure(&node.name)])
}

fn build_join_step<'a>(client: &'a ClusterClient, node: &'a Machine) -> Step<'a> {
    let check = async {
        let has_joined = client
            .get_context()
            .get_guest_status(node)?
            .get_marker(JOINED_MARKER)
            .is_some();
        Ok(StepStatus::from_bool(has_joined, "the node has not joined"))
    };
    Step::lossless(
        StepId::new(Verb::Join, &node.name),
        "`kubeadm join` has to run",
        check,
        join_worker(client, node),
    )
    .depends_on([StepId::configure(&node.name)])
}

async fn join_worker(client: &ClusterClient, node: &Machine) -> Result<()> {
    let context = client.get_context().as_ref();
    let layout = context.get_layout();
    // kubeadm refuses to join under the name of a Ready Node, which a lost machine may have left.
    client.delete_node(node).await?;
    let create_token = Script::mutating("kubeadm token create --ttl 30m");
    let output = context
        .run_script(layout.get_first_control_plane(), create_token)
        .await?;
    // Any warnings precede the token.
    let token = output.split_whitespace().last().unwrap_or_default();
    let credentials = ApiCredentials {
        ca_certificate: load_ca(context)?.certificate,
        user: json!({ "token": token }),
    };
    let host = layout.get_api_hostname();
    let kubeconfig = build_kubeconfig(&layout.name, &format!("{host}:{API_PORT}"), &host, &credentials);
    let script = build_kubeadm_script(include_str!("scripts/join.sh")).with_stdin(kubeconfig.to_string());
    context.run_script(node, script).await?;
    Ok(())
}

/// The marker keeps the script from running again once it has succeeded.
fn build_kubeadm_script(source: &str) -> Script {
    Script::mutating(source)
        .with_variable("CONFIG_FILE", CONFIG_FILE)
        .with_completion_marker(JOINED_MARKER, "yes")
}
