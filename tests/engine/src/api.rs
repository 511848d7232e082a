//! A cluster API that logs each change as a script on the first control plane, where faults can be injected.

use std::sync::Arc;
use std::time::SystemTime;

use kprov_core::{Result, async_trait};
use kprov_kubernetes::{ClusterApi, ClusterClient};
use kprov_model::context::RuntimeContext;
use kprov_model::distro::ApiFlavor;
use kprov_model::layout::Machine;
use kprov_model::script::Script;
use kprov_model::step::StepStatus;

/// Every Node is Ready and labelled, and has one local volume.
struct FakeApi {
    client: Arc<ClusterClient>,
}

pub fn create_fake_api(client: Arc<ClusterClient>) -> Arc<dyn ClusterApi> {
    Arc::new(FakeApi { client })
}

pub async fn log_operation(context: &dyn RuntimeContext, operation: String) -> Result<()> {
    context
        .run_script(
            context.get_layout().get_first_control_plane(),
            Script::mutating(operation),
        )
        .await?;
    Ok(())
}

impl FakeApi {
    async fn log_node_operation(&self, verb: &str, node: &Machine) -> Result<()> {
        log_operation(self.client.get_context().as_ref(), format!("{verb} {}", node.name)).await
    }
}

#[async_trait]
impl ClusterApi for FakeApi {
    /// Returns the distro's token, which tests compare with what the nodes received.
    async fn render_admin_kubeconfig(&self) -> Result<String> {
        let credentials = (self.client.get_profile().admin_credentials)(self.client.get_context().as_ref())?;
        Ok(credentials.user.as_str().unwrap_or_default().to_owned())
    }

    async fn list_ready_nodes(&self) -> Result<Vec<String>> {
        Ok(self
            .client
            .get_context()
            .get_layout()
            .list_nodes()
            .map(|node| node.hostname.clone())
            .collect())
    }

    async fn check_node_metadata(&self, _: &Machine, _: ApiFlavor) -> Result<StepStatus> {
        Ok(StepStatus::Done)
    }

    async fn apply_node_metadata(&self, node: &Machine, _: ApiFlavor) -> Result<()> {
        self.log_node_operation("label", node).await
    }

    async fn drain_node(&self, node: &Machine) -> Result<()> {
        self.log_node_operation("drain", node).await
    }

    async fn uncordon_node(&self, node: &Machine) -> Result<()> {
        self.log_node_operation("uncordon", node).await
    }

    async fn delete_node(&self, node: &Machine) -> Result<()> {
        self.log_node_operation("remove", node).await
    }

    async fn describe_pinned_volumes(&self, node: &Machine) -> Result<Vec<String>> {
        Ok(vec![format!("volume-of-{}", node.name)])
    }

    async fn release_volumes(&self, node: &Machine, _: Option<SystemTime>) -> Result<Vec<String>> {
        Ok(vec![format!("volume-of-{} is Lost", node.name)])
    }

    async fn check_smoke_test(&self) -> Result<StepStatus> {
        Ok(StepStatus::Done)
    }

    async fn run_smoke_test(&self) -> Result<()> {
        log_operation(self.client.get_context().as_ref(), "smoke test".to_owned()).await
    }
}
