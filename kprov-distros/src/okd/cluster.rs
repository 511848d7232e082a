//! OKD, bound to one cluster. The service machines start first, then bootstrap and the control planes, then workers.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use kprov_kubernetes::ClusterClient;
use kprov_kubernetes::image_import::CRI_O_IMPORT_SCRIPT;
use kprov_kubernetes::smoke_test::PUBLISHED_BUSYBOX;
use kprov_model::context::{Milestone, RuntimeContext};
use kprov_model::distro::{ApiProfile, DistroCluster, DistroSteps};
use kprov_model::layout::{Role, Service};
use kprov_model::step::{Step, StepId, list_step_ids};

use super::{assets, bootstrap, ignition, mirror, nodes, operators, scheduler};

const API_TIMEOUT: Duration = Duration::from_secs(900);

pub struct OkdCluster {
    context: Arc<dyn RuntimeContext>,
    client: ClusterClient,
    /// Whether nodes may have rebooted since SSH connected, while the approval step waited for them.
    has_waited_for_nodes: AtomicBool,
}

impl OkdCluster {
    pub fn new(context: Arc<dyn RuntimeContext>) -> Self {
        let smoke_test_image = context.get_layout().distro_settings["busybox_image"].as_str();
        let profile = ApiProfile {
            operator_credentials: assets::load_credentials,
            admin_credentials: assets::load_credentials,
            dns_namespace: "openshift-dns",
            dns_selector: "dns.operator.openshift.io/daemonset-dns=default",
            smoke_test_image: smoke_test_image.unwrap_or(PUBLISHED_BUSYBOX).to_owned(),
        };
        let client = ClusterClient::new(context.clone(), profile);
        Self {
            context,
            client,
            has_waited_for_nodes: AtomicBool::new(false),
        }
    }
}

impl DistroCluster for OkdCluster {
    fn get_api_profile(&self) -> ApiProfile {
        self.client.get_profile().clone()
    }

    fn build_steps(&self) -> DistroSteps<'_> {
        let context = self.context.as_ref();
        let layout = context.get_layout();
        let mut steps = DistroSteps {
            bootstrap: build_prerequisite_steps(context),
            ..DistroSteps::default()
        };
        let mut prerequisites = list_step_ids(&steps.bootstrap);
        prerequisites.extend(
            layout
                .list_service_hosts()
                .map(|machine| StepId::configure(&machine.name)),
        );
        for machine in &layout.machines {
            let dependencies = match machine.role {
                Role::Machine => continue,
                Role::Worker => vec![StepId::retire_bootstrap()],
                Role::Bootstrap | Role::ControlPlane => prerequisites.clone(),
            };
            steps.boot_dependencies.insert(machine.name.clone(), dependencies);
        }

        let mut bootstrap = bootstrap::build_bootstrap_step(&self.client).depends_on(prerequisites);
        if !context.has_milestone(Milestone::Bootstrapped) {
            let machines = layout.list_by_role(Role::Bootstrap);
            bootstrap = bootstrap.depends_on(machines.map(|machine| StepId::connect(&machine.name)));
        }
        steps.bootstrap.push(bootstrap);
        if let Some(server) = layout.find_service_host(Service::Files) {
            steps
                .bootstrap
                .push(ignition::build_withdraw_step(context, server).depends_on([StepId::bootstrap()]));
        }
        add_node_steps(&mut steps, &self.client, &self.has_waited_for_nodes);
        steps
    }

    fn render_image_import_script(&self) -> String {
        CRI_O_IMPORT_SCRIPT.to_owned()
    }

    fn list_notes(&self) -> Vec<String> {
        let layout = self.context.get_layout();
        let directory = assets::get_directory(self.context.as_ref());
        let zone = &layout.network.zone;
        let mut lines = vec![format!(
            "The console is at https://console-openshift-console.apps.{zone}."
        )];
        let password_path = directory.join("auth/kubeadmin-password");
        let authentication = layout.addons.get("authentication");
        if password_path.exists() && authentication.is_none_or(|settings| settings["remove_kubeadmin"] != true) {
            lines.push(format!("kubeadmin's password is in {}.", password_path.display()));
        }
        let client_path = directory.join("oc");
        if client_path.exists() {
            lines.push(format!("`oc` is {}.", client_path.display()));
        }
        vec![lines.join("\n")]
    }
}

/// Builds the steps that have to be done before the bootstrap machine or a control plane boots.
fn build_prerequisite_steps(context: &dyn RuntimeContext) -> Vec<Step<'_>> {
    let layout = context.get_layout();
    let mut steps = vec![assets::build_assets_step(context)];
    if !context.has_milestone(Milestone::Bootstrapped)
        && let Some(server) = layout.find_service_host(Service::Files)
    {
        steps.push(ignition::build_serve_step(context, server).depends_on(list_step_ids(&steps)));
    }
    if layout.distro_settings["mirror"] == true
        && let Some(registry) = layout.find_service_host(Service::Registry)
    {
        steps.push(mirror::build_mirror_step(context, registry));
    }
    steps
}

/// Adds the steps from a bootstrapped cluster to ready ClusterOperators.
fn add_node_steps<'a>(steps: &mut DistroSteps<'a>, client: &'a ClusterClient, has_waited_for_nodes: &'a AtomicBool) {
    let layout = client.get_context().get_layout();
    let wait = client
        .build_api_wait_step(client.wait_for_api(API_TIMEOUT))
        .depends_on([StepId::retire_bootstrap()])
        .depends_on(
            layout
                .list_by_role(Role::ControlPlane)
                .map(|node| StepId::connect(&node.name)),
        );
    let approval = nodes::build_approval_step(client, has_waited_for_nodes)
        .depends_on([wait.id.clone()])
        .depends_on(layout.list_nodes().map(|node| StepId::connect(&node.name)));
    for node in layout.list_nodes() {
        steps.node_registrations.insert(node.name.clone(), approval.id.clone());
    }
    let scheduler = scheduler::build_scheduler_step(client).depends_on([approval.id.clone()]);
    let operators = operators::build_operators_step(client, has_waited_for_nodes)
        .depends_on(layout.list_nodes().map(|node| StepId::label(&node.name)))
        .depends_on([scheduler.id.clone()]);
    steps.bootstrap.extend([wait, approval, scheduler, operators]);
}
