//! Whether control planes are schedulable.

use kprov_kubernetes::ClusterClient;
use kprov_kubernetes::objects::ObjectRef;
use kprov_model::layout::{Layout, Role};
use kprov_model::step::{Step, StepId, StepStatus, Verb};
use serde_json::json;

/// Returns whether the cluster has no workers, so that its control planes have to run all pods.
pub fn is_compact(layout: &Layout) -> bool {
    layout.list_by_role(Role::Worker).next().is_none()
}

pub fn build_scheduler_step(client: &ClusterClient) -> Step<'_> {
    let reference = ObjectRef::new("config.openshift.io/v1/Scheduler", "", "cluster");
    let is_compact = is_compact(client.get_context().get_layout());
    let desired = reference.build_object(json!({ "spec": { "mastersSchedulable": is_compact } }));
    // A user may also make the control planes of a cluster with workers schedulable.
    let check = async move {
        let scheduler = client.get_object_client().await?.get(&reference).await?;
        let is_schedulable = scheduler.is_some_and(|scheduler| scheduler["spec"]["mastersSchedulable"] == true);
        Ok(StepStatus::from_bool(
            is_schedulable || !is_compact,
            "there are no workers",
        ))
    };
    let run = async move {
        client.get_object_client().await?.apply(&desired).await?;
        Ok(())
    };
    let id = StepId::new(Verb::Custom("schedule"), "control planes");
    Step::lossless(id, "without workers, control planes have to be schedulable", check, run)
}
