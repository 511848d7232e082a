//! A distro's part of the graph of `up`.

use std::collections::HashMap;

use crate::layout::{Layout, Machine, Role, Service};
use crate::step::{Step, StepId};

/// A distro's steps, and the edges between them and the engine's steps. Maps are keyed by machine name.
#[derive(Debug, Default)]
pub struct DistroSteps<'a> {
    /// The steps from configured machines to registered Nodes. When all are done, the engine installs the pod network,
    /// updates and removes nodes, and runs the smoke test.
    pub bootstrap: Vec<Step<'a>>,
    /// The steps that start when the smoke test has passed.
    pub after_smoke_test: Vec<Step<'a>>,
    /// The steps that must be done before a machine is created, such as those that produce its boot data.
    pub boot_dependencies: HashMap<String, Vec<StepId>>,
    /// The step after which the engine labels a node. Without an entry, it waits for all of `bootstrap`.
    pub node_registrations: HashMap<String, StepId>,
}

impl<'a> DistroSteps<'a> {
    /// Adds the join step of each node, after `api_ready`. `build_join_step` returns `None` for a node that `api_ready`
    /// registers. Control planes join one at a time, since etcd accepts one membership change at a time.
    pub fn add_join_steps(
        &mut self,
        layout: &'a Layout,
        api_ready: &StepId,
        build_join_step: impl Fn(&'a Machine) -> Option<Step<'a>>,
    ) {
        let mut last_control_plane = api_ready.clone();
        for node in layout.list_nodes() {
            let Some(step) = build_join_step(node) else {
                self.node_registrations.insert(node.name.clone(), api_ready.clone());
                continue;
            };
            let dependency = if node.role == Role::ControlPlane {
                std::mem::replace(&mut last_control_plane, step.id.clone())
            } else {
                api_ready.clone()
            };
            self.node_registrations.insert(node.name.clone(), step.id.clone());
            self.bootstrap.push(step.depends_on([dependency]));
        }
    }
}

/// Returns the step that configures the cluster's load balancer, if it has one. The endpoint works only after it.
pub fn find_load_balancer_step(layout: &Layout) -> Option<StepId> {
    layout
        .find_service_host(Service::Balancer)
        .map(|machine| StepId::configure(&machine.name))
}
