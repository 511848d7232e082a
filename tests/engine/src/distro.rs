//! A distro with one secret, and one script that must run once on each node.

use std::sync::Arc;

use kprov_core::guest::GuestFile;
use kprov_core::id::ClusterId;
use kprov_core::{Result, async_trait};
use kprov_model::Bootstrapper;
use kprov_model::context::{Milestone, RenderContext, RuntimeContext};
use kprov_model::distro::{
    ApiCredentials, ApiProfile, DistroCluster, DistroProfile, DistroSteps, NodeUpgrader, Sizing, SoftwareRequest,
    parse_cidrs,
};
use kprov_model::layout::{Layout, Machine, Software};
use kprov_model::node_config::NodeConfig;
use kprov_model::recipe::{BakeStep, Recipe};
use kprov_model::script::{Marker, Script};
use kprov_model::step::{Step, StepId, StepStatus, Verb};
use kprov_model::storage::{ClusterStorage, StateKey};

use crate::api::log_operation;

pub const JOIN_SCRIPT: &str = "join the cluster";
pub const SECRET_FILE: &str = "/etc/fake/token";
const NODE_MARKER: Marker = Marker::new("node");

pub struct FakeDistro {
    /// The only step of the recipe. Another value stands for another release of kprov.
    pub install_script: &'static str,
}

impl Default for FakeDistro {
    fn default() -> Self {
        Self {
            install_script: "install",
        }
    }
}

#[async_trait]
impl Bootstrapper for FakeDistro {
    fn get_profile(&self) -> DistroProfile {
        let size = Sizing::new(1, 1024, 8);
        DistroProfile {
            name: "fake",
            pod_cidrs: parse_cidrs(&["100.72.0.0/16"]),
            service_cidrs: parse_cidrs(&["100.73.0.0/16"]),
            control_plane: size,
            worker: size,
            min_control_plane: size,
            min_worker: size,
            supports_upgrade: true,
            ..DistroProfile::default()
        }
    }

    fn resolve_software(&self, request: &SoftwareRequest) -> Result<Software> {
        Ok(Software {
            version: request.version.as_deref().unwrap_or("1.0.0").to_owned(),
            source: "fake".to_owned(),
            runtime: "fake".to_owned(),
            cni: "fake".to_owned(),
        })
    }

    fn build_recipe(&self, _: &Layout) -> Result<Recipe> {
        let step = BakeStep::Run {
            description: "installing".to_owned(),
            script: self.install_script.to_owned(),
            input: None,
        };
        Ok(Recipe {
            title: "fake".to_owned(),
            packages: Vec::new(),
            steps: vec![step],
        })
    }

    async fn render_node_config(&self, context: &dyn RenderContext, _: &Machine) -> Result<NodeConfig> {
        Ok(NodeConfig::from_files(vec![GuestFile::secret(
            SECRET_FILE,
            load_token(context)?,
        )]))
    }

    fn open_cluster(&self, context: Arc<dyn RuntimeContext>) -> Box<dyn DistroCluster> {
        Box::new(FakeCluster { context })
    }
}

fn load_token(storage: &dyn ClusterStorage) -> Result<String> {
    StateKey::new_text("token").load_or_create(storage, || Ok(ClusterId::random().to_string()))
}

fn load_credentials(storage: &dyn ClusterStorage) -> Result<ApiCredentials> {
    Ok(ApiCredentials {
        ca_certificate: String::new(),
        user: load_token(storage)?.into(),
    })
}

struct FakeCluster {
    context: Arc<dyn RuntimeContext>,
}

impl FakeCluster {
    fn get_version(&self) -> &str {
        &self.context.get_layout().software.version
    }

    fn build_join_step<'a>(&'a self, node: &'a Machine) -> Step<'a> {
        let check = async {
            let has_joined = self.context.get_guest_status(node)?.get_marker(NODE_MARKER).is_some();
            Ok(StepStatus::from_bool(has_joined, "the node has not joined"))
        };
        let run = async {
            let script = Script::mutating(JOIN_SCRIPT).with_completion_marker(NODE_MARKER, self.get_version());
            self.context.run_script(node, script).await?;
            self.context.record_milestone(Milestone::Initialized)
        };
        Step::lossless(StepId::new(Verb::Join, &node.name), "the node has to join", check, run)
            .depends_on([StepId::configure(&node.name)])
    }
}

#[async_trait]
impl DistroCluster for FakeCluster {
    fn get_api_profile(&self) -> ApiProfile {
        ApiProfile::new(load_credentials, load_credentials, "busybox")
    }

    fn build_steps(&self) -> DistroSteps<'_> {
        let bootstrap = self
            .context
            .get_layout()
            .list_nodes()
            .map(|node| self.build_join_step(node))
            .collect();
        DistroSteps {
            bootstrap,
            ..DistroSteps::default()
        }
    }

    fn render_image_import_script(&self) -> String {
        "import".to_owned()
    }

    fn get_node_upgrader(&self) -> Option<&dyn NodeUpgrader> {
        Some(self)
    }
}

#[async_trait]
impl NodeUpgrader for FakeCluster {
    async fn back_up_etcd(&self) -> Result<()> {
        log_operation(self.context.as_ref(), "back up".to_owned()).await
    }

    fn is_node_upgraded(&self, node: &Machine) -> Result<bool> {
        Ok(self.context.get_guest_status(node)?.get_marker(NODE_MARKER) == Some(self.get_version()))
    }

    async fn upgrade_node(&self, node: &Machine) -> Result<()> {
        let script = Script::mutating("upgrade").with_completion_marker(NODE_MARKER, self.get_version());
        self.context.run_script(node, script).await?;
        Ok(())
    }
}
