//! The data on a machine's disks: what deleting the machine loses, and the claims that are left without it.

use std::time::{Duration, SystemTime};

use kprov_model::context::{Milestone, RenderContext, RuntimeContext};
use kprov_model::layout::{Machine, Role};
use kprov_model::step::{Step, StepId, Verb};
use parking_lot::Mutex;

use crate::cluster::Cluster;
use crate::data_loss::describe_machine_disks;

/// The user waits for the confirmation prompt during this time.
const LISTING_TIMEOUT: Duration = Duration::from_secs(3);

/// What steps have to tell the user when the command ends.
#[derive(Default)]
pub struct NoteLog(Mutex<Vec<String>>);

impl NoteLog {
    pub fn extend(&self, notes: Vec<String>) {
        self.0.lock().extend(notes);
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }
}

/// Describes the machine, its volumes and its part of each snapshot. The list is empty if the machine does not exist.
pub async fn describe_machine_loss(cluster: &Cluster, machine: &Machine) -> Vec<String> {
    let Some(observed) = cluster.context.hypervisors().find_machine(&machine.name) else {
        return Vec::new();
    };
    let mut lines = vec![describe_machine_disks(&machine.name)];
    lines.extend(describe_volume_loss(cluster, machine).await);
    for snapshot in &observed.info.snapshots {
        lines.push(format!("the copy of {} in the snapshot {snapshot}", machine.name));
    }
    lines
}

/// Describes the PersistentVolumes whose data is on `machine`.
pub async fn describe_volume_loss(cluster: &Cluster, machine: &Machine) -> Vec<String> {
    let context = cluster.context.as_ref();
    let name = &machine.name;
    let exists = context.hypervisors().find_machine(name).is_some();
    if !exists || !machine.is_node() || !context.has_milestone(Milestone::Initialized) {
        return Vec::new();
    }
    let mut control_planes = context.get_layout().list_by_role(Role::ControlPlane);
    if control_planes.any(|control_plane| context.hypervisors().is_running(&control_plane.name)) {
        let timeout = context.scale_timeout(LISTING_TIMEOUT);
        if let Ok(Ok(volumes)) = tokio::time::timeout(timeout, cluster.api.describe_pinned_volumes(machine)).await {
            return volumes
                .iter()
                .map(|volume| format!("the data of {volume}, which is on {name}"))
                .collect();
        }
    }
    vec![format!(
        "any PersistentVolumes on {name}, which the API server cannot list now"
    )]
}

/// Builds a step for each node that is recreated with empty disks.
pub fn build_volume_release_steps<'a>(cluster: &'a Cluster, notes: &'a NoteLog) -> Vec<Step<'a>> {
    let context = cluster.context.as_ref();
    if !context.has_milestone(Milestone::Initialized) {
        return Vec::new();
    }
    let now = SystemTime::now();
    let had_disks = |machine: &Machine| {
        context.hypervisors().is_unrecorded(&machine.name)
            || context.state().read(|state| state.has_connected(&machine.name))
    };
    let build_step = |node: &'a Machine| {
        let run = async move {
            notes.extend(cluster.api.release_volumes(node, Some(now)).await?);
            Ok(())
        };
        Step::unconditional(
            StepId::new(Verb::Release, &node.name),
            "the disks of the node's PersistentVolumes are gone",
            run,
        )
    };
    context
        .list_missing_machines()
        .filter(|machine| machine.is_node() && had_disks(machine))
        .map(build_step)
        .collect()
}
