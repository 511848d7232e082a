//! The distro `kubeadm`.

mod cluster;
mod config;
mod containerd;
mod crio;
mod dns;
mod etcd;
mod image_pins;
mod init;
mod install;
mod join;
mod node_logs;
mod packages;
mod paths;
mod pki;
mod pod_network;
mod recipe;
mod restart;
mod runtime;
mod software;
mod stack;
mod static_pods;
mod storage;
mod upgrade;
mod upstream;
mod versions;

use std::sync::Arc;

use async_trait::async_trait;
use kprov_addons::vsphere;
use kprov_core::guest::GuestFile;
use kprov_core::{Error, Result};
use kprov_model::Bootstrapper;
use kprov_model::cache::ArtifactCache;
use kprov_model::context::{RenderContext, RuntimeContext};
use kprov_model::distro::{DistroCluster, DistroProfile, SoftwareRequest};
use kprov_model::layout::{Layout, Machine, Role, Software};
use kprov_model::node_config::NodeConfig;
use kprov_model::recipe::Recipe;

/// Upstream Kubernetes, bootstrapped with kubeadm.
#[derive(Debug, Default)]
pub struct Kubeadm;

impl Kubeadm {
    /// Renders the configuration of the pod network on `node`, for a distro that reuses this distro's recipe.
    pub fn render_pod_network_config(context: &dyn RenderContext, node: &Machine) -> Result<NodeConfig> {
        pod_network::render_node_config(context, node)
    }
}

#[async_trait]
impl Bootstrapper for Kubeadm {
    fn get_profile(&self) -> DistroProfile {
        DistroProfile {
            name: software::NAME,
            settings_schema: schemars::schema_for!(config::Patches).to_value(),
            supports_upgrade: true,
            source_upgrades: &[(stack::PACKAGES, stack::UPSTREAM)],
            ..DistroProfile::default()
        }
    }

    fn resolve_software(&self, request: &SoftwareRequest) -> Result<Software> {
        software::resolve_software(request)
    }

    async fn resolve_release(&self, software: &Software, cache: &dyn ArtifactCache) -> Result<String> {
        upstream::resolve_release(&software.version, cache).await
    }

    fn validate_change(&self, current: &Layout, desired: &Layout) -> Vec<Error> {
        let mut errors = Vec::new();
        if current.distro_settings != desired.distro_settings {
            errors.push(Error::immutable_field().at([&desired.distro]));
        }
        if desired.addons.contains_key(vsphere::NAME) && !current.addons.contains_key(vsphere::NAME) {
            let message = "cannot be added to an existing cluster: a node's cloud provider is set when the node joins";
            let fix = "remove `addons.vsphere`, or run `kprov down` and then `kprov up`";
            errors.push(Error::bad_input(message).fix(fix).at(["addons", vsphere::NAME]));
        }
        if current.software.version != desired.software.version
            && let Err(error) = upstream::validate_registry_access(desired)
        {
            errors.push(error.at(["version"]));
        }
        errors
    }

    fn build_recipe(&self, layout: &Layout) -> Result<Recipe> {
        recipe::build_recipe(&layout.software)
    }

    async fn render_bake_files(&self, context: &dyn RenderContext) -> Result<Vec<GuestFile>> {
        runtime::render_bake_files(context).await
    }

    async fn render_node_config(&self, context: &dyn RenderContext, node: &Machine) -> Result<NodeConfig> {
        let mut files = config::render_files(context, node)?;
        files.extend(pki::render_files(context, node)?);
        if node.role == Role::ControlPlane {
            let stack = stack::Stack::from_software(&context.get_layout().software);
            files.push(storage::render_environment_file(stack.get_busybox_image()));
        }
        Ok(NodeConfig::from_iter([
            NodeConfig::from_files(files),
            runtime::render_node_config(context).await?,
            pod_network::render_node_config(context, node)?,
        ]))
    }

    fn open_cluster(&self, context: Arc<dyn RuntimeContext>) -> Box<dyn DistroCluster> {
        Box::new(cluster::KubeadmCluster::new(context))
    }
}
