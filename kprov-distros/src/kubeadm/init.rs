//! `kubeadm init`, in two parts, so that kprov waits for the API server between them and can report its status.

use std::time::Duration;

use kprov_core::Result;
use kprov_kubernetes::ClusterClient;
use kprov_kubernetes::membership::Membership;
use kprov_model::context::{Milestone, RuntimeContext};
use kprov_model::distro::find_load_balancer_step;
use kprov_model::layout::Machine;
use kprov_model::script::{Marker, Script};
use kprov_model::step::{Step, StepId, StepStatus, Verb};

use super::dns;
use super::node_logs::attach_node_logs;
use super::paths::INIT_FILE;

const LAUNCHED_MARKER: Marker = Marker::new("launched");
const API_TIMEOUT: Duration = Duration::from_secs(150);

/// kubeadm's preflight would pull images, and rejects the files of an interrupted run.
const UNUSED_PHASES: &str = "preflight,wait-control-plane,upload-certs,kubelet-finalize,show-join-command";
/// kube-controller-manager and kube-scheduler would only slow the API server down until it is ready.
const LAUNCH_PHASES: &str = "certs,kubeconfig,etcd,control-plane/apiserver,kubelet-start";
const FINAL_PHASES: &str =
    "control-plane/controller-manager,control-plane/scheduler,upload-config,mark-control-plane,bootstrap-token,addon";

const LAUNCH_SCRIPT: &str = concat!(
    include_str!("scripts/reset-node.sh"),
    include_str!("scripts/init.sh"),
    include_str!("scripts/enable-certificate-rotation.sh"),
);

/// Builds the steps that initialize a cluster. Nodes can join after the last one.
pub fn build_init_steps(client: &ClusterClient) -> Vec<Step<'_>> {
    let context = client.get_context().as_ref();
    let layout = context.get_layout();
    let node = layout.get_first_control_plane();
    let check_launched = async {
        let is_launched = context.get_guest_status(node)?.get_marker(LAUNCHED_MARKER).is_some();
        Ok(StepStatus::from_bool(
            is_launched,
            "kube-apiserver has not been started",
        ))
    };
    let launch = Step::lossless(
        StepId::new(Verb::Launch, &node.name),
        "the first control plane has to start",
        check_launched,
        launch_api_server(context, node),
    )
    .depends_on([StepId::configure(&node.name)]);
    let wait = Step::unconditional(
        StepId::new(Verb::Wait, &node.name),
        "kube-apiserver has to be ready",
        wait_for_api(client),
    )
    .depends_on(find_load_balancer_step(layout))
    .depends_on([launch.id.clone()]);
    let init = Step::lossless(
        StepId::new(Verb::Init, &node.name),
        "`kubeadm init` has to finish",
        StepStatus::Pending("the cluster is not initialized".to_owned()).into_check(),
        finish_init(client, node),
    )
    .depends_on([wait.id.clone()]);
    vec![launch, wait, init]
}

/// Waits for kube-apiserver. An error includes the logs of the first control plane.
pub async fn wait_for_api(client: &ClusterClient) -> Result<()> {
    let context = client.get_context().as_ref();
    let result = client.wait_for_api(API_TIMEOUT).await;
    attach_node_logs(context, context.get_layout().get_first_control_plane(), result).await
}

async fn launch_api_server(context: &dyn RuntimeContext, node: &Machine) -> Result<()> {
    let script = build_init_script(LAUNCH_SCRIPT, FINAL_PHASES).with_completion_marker(LAUNCHED_MARKER, "yes");
    context.run_script(node, script).await?;
    Ok(())
}

async fn finish_init(client: &ClusterClient, node: &Machine) -> Result<()> {
    let context = client.get_context().as_ref();
    if Membership::load(context, node)?.is_none() {
        // kubeadm keeps a Corefile that differs from its default, and the default has lines that CoreDNS 1.8 rejects.
        dns::apply_corefile(client).await?;
        let script = build_init_script(include_str!("scripts/init.sh"), LAUNCH_PHASES);
        let script = Membership::record_after(script, &context.get_layout().software.version);
        attach_node_logs(context, node, context.run_script(node, script).await).await?;
    }
    context.record_milestone(Milestone::Initialized)
}

fn build_init_script(source: &str, skipped_phases: &str) -> Script {
    Script::mutating(source)
        .with_variable("CONFIG_FILE", INIT_FILE)
        .with_variable("SKIPPED_PHASES", format!("{UNUSED_PHASES},{skipped_phases}"))
}
