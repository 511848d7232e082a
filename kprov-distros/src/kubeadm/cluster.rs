//! kubeadm, bound to one cluster.

use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::tz::TimeZone;
use kprov_core::{Result, fs, progress};
use kprov_kubernetes::ClusterClient;
use kprov_kubernetes::membership::Membership;
use kprov_model::context::{Milestone, RuntimeContext};
use kprov_model::distro::{ApiProfile, DistroCluster, DistroSteps, NodeUpgrader};
use kprov_model::layout::{Machine, Role};
use kprov_model::recipe::Recipe;
use kprov_model::script::Script;
use kprov_model::storage::BACKUPS_DIRECTORY;

use super::stack::Stack;
use super::{dns, etcd, init, install, join, pki, restart, static_pods, storage, upgrade, versions};

pub struct KubeadmCluster {
    context: Arc<dyn RuntimeContext>,
    client: ClusterClient,
    stack: Stack,
}

impl KubeadmCluster {
    pub fn new(context: Arc<dyn RuntimeContext>) -> Self {
        let stack = Stack::from_software(&context.get_layout().software);
        let profile = ApiProfile::new(
            pki::issue_operator_credentials,
            pki::load_admin_credentials,
            stack.get_busybox_image(),
        );
        let client = ClusterClient::new(context.clone(), profile);
        Self { context, client, stack }
    }
}

#[async_trait]
impl DistroCluster for KubeadmCluster {
    fn get_api_profile(&self) -> ApiProfile {
        self.client.get_profile().clone()
    }

    fn build_steps(&self) -> DistroSteps<'_> {
        let client = &self.client;
        let layout = self.context.get_layout();
        let is_initialized = self.context.has_milestone(Milestone::Initialized);
        let bootstrap = if is_initialized {
            restart::build_restart_steps(client)
        } else {
            init::build_init_steps(client)
        };
        let api_ready = bootstrap[bootstrap.len() - 1].id.clone();
        let mut steps = DistroSteps {
            bootstrap,
            after_smoke_test: vec![storage::build_storage_step(client)],
            ..DistroSteps::default()
        };
        steps.add_join_steps(layout, &api_ready, |node| {
            let runs_init = !is_initialized && node.name == layout.get_first_control_plane().name;
            if runs_init {
                None
            } else {
                Some(join::build_join_step(client, node))
            }
        });
        if is_initialized {
            steps
                .bootstrap
                .push(dns::build_dns_step(client).depends_on([api_ready]));
        }
        steps
    }

    fn render_image_import_script(&self) -> String {
        self.stack.get_image_import_script().to_owned()
    }

    async fn wait_for_node(&self, node: &Machine) -> Result<()> {
        let kubelet_version = format!("v{}", self.context.get_layout().software.version);
        self.client.wait_for_node_ready(node, Some(&kubelet_version)).await?;
        if node.role == Role::ControlPlane {
            static_pods::wait_for_static_pods(&self.client, node).await?;
        }
        Ok(())
    }

    async fn remove_member(&self, node: &Machine) -> Result<()> {
        let context = self.context.as_ref();
        if node.role == Role::ControlPlane && context.get_address(node).is_ok() {
            Membership::delete(context, node, "").await;
            etcd::remove_member(context, node).await?;
        }
        Ok(())
    }

    fn get_node_upgrader(&self) -> Option<&dyn NodeUpgrader> {
        Some(self)
    }

    fn list_notes(&self) -> Vec<String> {
        let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
        Vec::from_iter(versions::describe_end_of_life(
            &self.context.get_layout().software.version,
            today,
        ))
    }
}

#[async_trait]
impl NodeUpgrader for KubeadmCluster {
    async fn back_up_etcd(&self) -> Result<()> {
        let context = self.context.as_ref();
        let version = &context.get_layout().software.version;
        let file_name = format!("etcd-before-{version}-{}.db", Timestamp::now().as_second());
        let path = context.get_directory().join(BACKUPS_DIRECTORY).join(file_name);
        fs::write_private(&path, etcd::download_snapshot(context).await?)?;
        progress::note(format!("etcd is saved in {}", path.display()));
        Ok(())
    }

    fn is_node_upgraded(&self, node: &Machine) -> Result<bool> {
        Membership::is_node_upgraded(self.context.as_ref(), node)
    }

    fn adapt_recipe(&self, recipe: &mut Recipe) {
        install::stage_kubelet(recipe);
    }

    async fn upgrade_node(&self, node: &Machine) -> Result<()> {
        upgrade::upgrade_node(&self.client, node).await
    }

    async fn finish_upgrade(&self) -> Result<()> {
        if self.stack.is_packaged {
            let node = self.context.get_layout().get_first_control_plane();
            let script = Script::mutating("kubeadm upgrade node phase addon kube-proxy");
            self.context.run_script(node, script).await?;
        }
        Ok(())
    }
}
