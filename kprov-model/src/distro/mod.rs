//! What a Kubernetes distribution implements.
//!
//! The engine creates and configures machines, labels and drains nodes, orders updates and removals, runs the smoke
//! test and installs add-ons. A distro supplies its software, its node configuration, and how a node joins.

mod api_profile;
mod profile;
mod steps;

use std::sync::Arc;

pub use api_profile::{ApiCredentials, ApiProfile, CredentialsFn};
use async_trait::async_trait;
use kprov_core::guest::GuestFile;
use kprov_core::{Error, Result};
pub use profile::{
    ApiFlavor, DistroProfile, Provisioning, Sizing, SoftwareRequest, parse_cidrs, select_supported_value,
};
pub use steps::{DistroSteps, find_load_balancer_step};

use crate::cache::ArtifactCache;
use crate::context::{RenderContext, RuntimeContext};
use crate::layout::{Layout, Machine, Os, Software};
use crate::node_config::NodeConfig;
use crate::recipe::Recipe;

/// A Kubernetes distribution. Of its methods, only those that take an [`ArtifactCache`] use the network.
#[async_trait]
pub trait Bootstrapper: Send + Sync {
    /// Returns the distro's name, defaults and requirements.
    fn get_profile(&self) -> DistroProfile;

    /// Validates `request` and fills in its defaults. An error names its key with [`Error::at`].
    fn resolve_software(&self, request: &SoftwareRequest) -> Result<Software>;

    /// Returns the current release of a release line or a channel. An exact version resolves to itself.
    async fn resolve_release(&self, software: &Software, _cache: &dyn ArtifactCache) -> Result<String> {
        Ok(software.version.clone())
    }

    /// Returns the image that [`Os::Distro`] stands for on a hypervisor with `platform`.
    async fn resolve_os_image(
        &self,
        layout: &Layout,
        _platform: Option<&str>,
        _cache: &dyn ArtifactCache,
    ) -> Result<Os> {
        Err(Error::unsupported(format!(
            "the distro {} has no OS image of its own",
            layout.distro
        )))
    }

    /// Returns an error, with its key, for each setting that the distro does not support.
    fn validate_layout(&self, _layout: &Layout) -> Vec<Error> {
        Vec::new()
    }

    /// Returns an error, with its key, for each change that only this distro cannot apply to a running cluster. By
    /// default its settings are immutable.
    fn validate_change(&self, current: &Layout, desired: &Layout) -> Vec<Error> {
        if current.distro_settings == desired.distro_settings {
            return Vec::new();
        }
        vec![Error::immutable_field().at([&desired.distro])]
    }

    /// Returns what turns the base OS into a node. Clusters share the image, so it must contain no cluster's identity.
    fn build_recipe(&self, layout: &Layout) -> Result<Recipe>;

    /// Fetches into `cache` what the distro uses on the host, for a bundle.
    async fn prefetch_artifacts(&self, _layout: &Layout, _cache: &dyn ArtifactCache) -> Result<()> {
        Ok(())
    }

    /// Renders files that the recipe needs but the image must not keep, such as registry credentials. Secret files must
    /// be under `/run`.
    async fn render_bake_files(&self, _context: &dyn RenderContext) -> Result<Vec<GuestFile>> {
        Ok(Vec::new())
    }

    /// Renders the files that the engine keeps up to date on `node`, under [`Provisioning::CloudInit`].
    async fn render_node_config(&self, _context: &dyn RenderContext, _node: &Machine) -> Result<NodeConfig> {
        Ok(NodeConfig::default())
    }

    /// Renders the files that the distro writes on the host, for `kprov render`.
    async fn render_host_files(&self, _context: &dyn RenderContext) -> Result<Vec<GuestFile>> {
        Ok(Vec::new())
    }

    /// Binds the distro to one cluster, without contacting it.
    fn open_cluster(&self, context: Arc<dyn RuntimeContext>) -> Box<dyn DistroCluster>;
}

/// A distro bound to one cluster. Every method that changes something must be idempotent.
#[async_trait]
pub trait DistroCluster: Send + Sync {
    /// Returns how to authenticate to the cluster and how to smoke-test it.
    fn get_api_profile(&self) -> ApiProfile;

    /// Builds the steps that initialize the cluster and join its nodes.
    fn build_steps(&self) -> DistroSteps<'_>;

    /// Renders a script that imports the image archive on its standard input into a node's container runtime.
    fn render_image_import_script(&self) -> String;

    /// Waits for the distro's own components on a node that was restarted or upgraded. The engine then waits for the
    /// Node to be Ready, and uncordons it.
    async fn wait_for_node(&self, _node: &Machine) -> Result<()> {
        Ok(())
    }

    /// Removes a drained node from etcd, unless that would lose quorum. The engine then deletes the Node.
    async fn remove_member(&self, _node: &Machine) -> Result<()> {
        Ok(())
    }

    /// Returns the operations of a rolling upgrade, or `None` if the engine upgrades no node.
    fn get_node_upgrader(&self) -> Option<&dyn NodeUpgrader> {
        None
    }

    /// Returns text to show the user once the cluster is up.
    fn list_notes(&self) -> Vec<String> {
        Vec::new()
    }
}

/// The distro's part of a rolling upgrade. The engine chooses the order, drains, and runs the new recipe.
#[async_trait]
pub trait NodeUpgrader: Send + Sync {
    /// Saves etcd, before the first node is upgraded.
    async fn back_up_etcd(&self) -> Result<()>;

    /// Returns whether `node` runs the layout's release.
    fn is_node_upgraded(&self, node: &Machine) -> Result<bool>;

    /// Adapts the new release's recipe to a node that still runs the old release.
    fn adapt_recipe(&self, _recipe: &mut Recipe) {}

    /// Upgrades a drained node, on which the new recipe has run.
    async fn upgrade_node(&self, node: &Machine) -> Result<()>;

    /// Runs once every node is upgraded.
    async fn finish_upgrade(&self) -> Result<()> {
        Ok(())
    }
}
