//! The operations that the engine runs through a cluster's API server.

use std::time::SystemTime;

use async_trait::async_trait;
use kprov_core::Result;
use kprov_model::distro::ApiFlavor;
use kprov_model::layout::Machine;
use kprov_model::step::StepStatus;

use crate::client::ClusterClient;
use crate::smoke_test::SmokeTest;
use crate::{api, drain, node_metadata, readiness, volumes};

/// What the engine does through the API server, on any distro. [`ClusterClient`] implements it.
#[async_trait]
pub trait ClusterApi: Send + Sync {
    /// Renders an administrator's kubeconfig that works from this host.
    async fn render_admin_kubeconfig(&self) -> Result<String>;

    /// Returns the names of the Nodes that are Ready, from a single request.
    async fn list_ready_nodes(&self) -> Result<Vec<String>>;

    /// Checks whether a Node has its pool's labels and taints.
    async fn check_node_metadata(&self, node: &Machine, flavor: ApiFlavor) -> Result<StepStatus>;

    /// Waits for a Node to register, and gives it its pool's labels and taints.
    async fn apply_node_metadata(&self, node: &Machine, flavor: ApiFlavor) -> Result<()>;

    /// Cordons a Node, evicts its pods within their PodDisruptionBudgets, and waits for their volumes to detach.
    async fn drain_node(&self, node: &Machine) -> Result<()>;

    /// Waits until a Node is Ready, and uncordons it if kprov cordoned it.
    async fn uncordon_node(&self, node: &Machine) -> Result<()>;

    /// Deletes a Node, if it exists.
    async fn delete_node(&self, node: &Machine) -> Result<()>;

    /// Describes each PersistentVolume that is pinned to `node`.
    async fn describe_pinned_volumes(&self, node: &Machine) -> Result<Vec<String>>;

    /// Unbinds the claims whose data was on a node's disks, which are gone or about to be deleted. Volumes that are
    /// newer than `created_before` are on the node's new disks, and stay. Returns notes for the user.
    async fn release_volumes(&self, node: &Machine, created_before: Option<SystemTime>) -> Result<Vec<String>>;

    /// Checks whether the smoke test has passed on the current nodes, boots and release.
    async fn check_smoke_test(&self) -> Result<StepStatus>;

    /// Runs the [smoke test](crate::smoke_test).
    async fn run_smoke_test(&self) -> Result<()>;
}

#[async_trait]
impl ClusterApi for ClusterClient {
    async fn render_admin_kubeconfig(&self) -> Result<String> {
        let kubeconfig = self.build_kubeconfig(self.get_profile().admin_credentials).await?;
        Ok(format!("{kubeconfig:#}\n"))
    }

    async fn list_ready_nodes(&self) -> Result<Vec<String>> {
        readiness::list_ready_nodes(self.get_kube_client().await?).await
    }

    async fn check_node_metadata(&self, node: &Machine, flavor: ApiFlavor) -> Result<StepStatus> {
        node_metadata::check_node_metadata(self, node, flavor).await
    }

    async fn apply_node_metadata(&self, node: &Machine, flavor: ApiFlavor) -> Result<()> {
        node_metadata::apply_node_metadata(self, node, flavor).await
    }

    async fn drain_node(&self, node: &Machine) -> Result<()> {
        drain::drain_node(self, node).await
    }

    async fn uncordon_node(&self, node: &Machine) -> Result<()> {
        drain::uncordon_node(self, node).await
    }

    async fn delete_node(&self, node: &Machine) -> Result<()> {
        api::delete_object(&self.get_node_api().await?, &node.hostname).await
    }

    async fn describe_pinned_volumes(&self, node: &Machine) -> Result<Vec<String>> {
        volumes::describe_pinned_volumes(self, node).await
    }

    async fn release_volumes(&self, node: &Machine, created_before: Option<SystemTime>) -> Result<Vec<String>> {
        volumes::release_volumes(self, node, created_before).await
    }

    async fn check_smoke_test(&self) -> Result<StepStatus> {
        SmokeTest::connect(self).await?.check().await
    }

    async fn run_smoke_test(&self) -> Result<()> {
        SmokeTest::connect(self).await?.run().await
    }
}
