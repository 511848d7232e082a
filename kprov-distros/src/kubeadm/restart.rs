//! The steps that replace `kubeadm init` on a cluster that is already initialized.

use k8s_openapi::api::coordination::v1::Lease;
use kprov_core::Result;
use kprov_kubernetes::membership::Membership;
use kprov_kubernetes::{ClusterClient, api};
use kprov_model::context::RuntimeContext;
use kprov_model::distro::find_load_balancer_step;
use kprov_model::layout::{Machine, Role};
use kprov_model::script::Script;
use kprov_model::step::{Step, StepId, StepStatus, Verb, list_step_ids};
use kube::api::ListParams;

use super::init::wait_for_api;

/// Builds the steps that renew certificates and wait for kube-apiserver. Nodes can join after the last one.
pub fn build_restart_steps(client: &ClusterClient) -> Vec<Step<'_>> {
    let context = client.get_context().as_ref();
    let layout = context.get_layout();
    let control_planes = layout.list_by_role(Role::ControlPlane);
    let mut steps: Vec<Step<'_>> = control_planes.map(|node| build_renewal_step(context, node)).collect();
    let wait = client
        .build_api_wait_step(wait_after_restart(client))
        .depends_on(list_step_ids(&steps))
        .depends_on(find_load_balancer_step(layout));
    steps.push(wait);
    steps
}

fn build_renewal_step<'a>(context: &'a dyn RuntimeContext, node: &'a Machine) -> Step<'a> {
    let check = async move {
        let is_due = Membership::load(context, node)?.is_some_and(|membership| membership.is_renewal_due());
        Ok(StepStatus::from_bool(!is_due, "the node's certificates expire soon"))
    };
    let run = async move {
        if let Some(membership) = Membership::load(context, node)?.filter(Membership::is_renewal_due) {
            let script = Script::mutating(include_str!("scripts/renew-certificates.sh"));
            context
                .run_script(node, Membership::record_after(script, &membership.release))
                .await?;
        }
        Ok(())
    };
    Step::lossless(
        StepId::new(Verb::Renew, &node.name),
        "the node's certificates may expire soon",
        check,
        run,
    )
    .depends_on([StepId::configure(&node.name)])
}

/// The holders of the leader Leases died in the restart. With one control plane no other candidate exists, so the
/// Leases are deleted and need not expire.
async fn wait_after_restart(client: &ClusterClient) -> Result<()> {
    wait_for_api(client).await?;
    let selector = ListParams::default().labels("node-role.kubernetes.io/control-plane");
    let control_planes = api::list_objects(&client.get_node_api().await?, &selector).await?;
    if control_planes.len() == 1 {
        let leases = api::get_system_api::<Lease>(client.get_kube_client().await?);
        tokio::try_join!(
            api::delete_object(&leases, "kube-controller-manager"),
            api::delete_object(&leases, "kube-scheduler")
        )?;
    }
    Ok(())
}
