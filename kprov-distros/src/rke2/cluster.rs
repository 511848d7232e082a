//! RKE2, bound to one cluster.

use std::sync::Arc;

use async_trait::async_trait;
use kprov_core::{Result, progress};
use kprov_kubernetes::ClusterClient;
use kprov_kubernetes::image_import::CONTAINERD_IMPORT_SCRIPT;
use kprov_kubernetes::membership::Membership;
use kprov_kubernetes::smoke_test::WRAPPED_BUSYBOX;
use kprov_model::context::{Milestone, RuntimeContext};
use kprov_model::distro::{ApiProfile, DistroCluster, DistroSteps, NodeUpgrader, find_load_balancer_step};
use kprov_model::layout::{Machine, Role};
use kprov_model::script::Script;
use kprov_model::step::{StepId, Verb};

use super::{config, pki, removal, service};

pub struct Rke2Cluster {
    context: Arc<dyn RuntimeContext>,
    client: ClusterClient,
}

impl Rke2Cluster {
    pub fn new(context: Arc<dyn RuntimeContext>) -> Self {
        let profile = ApiProfile::new(
            pki::issue_operator_credentials,
            pki::load_admin_credentials,
            WRAPPED_BUSYBOX,
        );
        let client = ClusterClient::new(context.clone(), profile);
        Self { context, client }
    }
}

#[async_trait]
impl DistroCluster for Rke2Cluster {
    fn get_api_profile(&self) -> ApiProfile {
        self.client.get_profile().clone()
    }

    fn build_steps(&self) -> DistroSteps<'_> {
        let client = &self.client;
        let layout = self.context.get_layout();
        let first_server = layout.get_first_control_plane();
        let is_initialized = self.context.has_milestone(Milestone::Initialized);
        let first_step = if is_initialized {
            let servers = layout.list_by_role(Role::ControlPlane);
            client
                .build_api_wait_step(client.wait_for_api(service::START_TIMEOUT))
                .depends_on(servers.map(|server| StepId::configure(&server.name)))
        } else {
            service::build_start_step(client, Verb::Launch, first_server)
        };
        let api_ready = first_step.id.clone();
        let mut steps = DistroSteps::default();
        steps
            .bootstrap
            .push(first_step.depends_on(find_load_balancer_step(layout)));
        steps.add_join_steps(layout, &api_ready, |node| {
            let is_launched = !is_initialized && node.name == first_server.name;
            if is_launched {
                None
            } else {
                Some(service::build_start_step(client, Verb::Join, node))
            }
        });
        steps
    }

    fn render_image_import_script(&self) -> String {
        [include_str!("scripts/select-containerd.sh"), CONTAINERD_IMPORT_SCRIPT].concat()
    }

    async fn wait_for_node(&self, node: &Machine) -> Result<()> {
        service::wait_for_service(&self.client, node).await
    }

    async fn remove_member(&self, node: &Machine) -> Result<()> {
        if self.context.get_address(node).is_ok() {
            // A server whose member is removed would join again. Its etcd keeps running without the unit.
            let command = format!("systemctl --quiet disable --now {}", config::get_unit(node));
            Membership::delete(self.context.as_ref(), node, &command).await;
        }
        removal::deregister_node(&self.client, node).await
    }

    fn get_node_upgrader(&self) -> Option<&dyn NodeUpgrader> {
        Some(self)
    }
}

#[async_trait]
impl NodeUpgrader for Rke2Cluster {
    async fn back_up_etcd(&self) -> Result<()> {
        let server = self.context.get_layout().get_first_control_plane();
        let script = Script::mutating("/usr/local/bin/rke2 etcd-snapshot save --name before-upgrade");
        self.context.run_script(server, script).await?;
        progress::note(format!(
            "etcd is saved on {}; see `rke2 etcd-snapshot ls` there",
            server.name
        ));
        Ok(())
    }

    fn is_node_upgraded(&self, node: &Machine) -> Result<bool> {
        Membership::is_node_upgraded(self.context.as_ref(), node)
    }

    async fn upgrade_node(&self, node: &Machine) -> Result<()> {
        let version = &self.context.get_layout().software.version;
        let script = Membership::record_after(service::build_restart_script(node), version);
        self.context.run_script(node, script).await?;
        Ok(())
    }
}
