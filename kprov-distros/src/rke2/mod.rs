//! The distro `rke2`.

mod charts;
mod cluster;
mod config;
mod keys;
mod pki;
mod recipe;
mod removal;
mod service;
mod software;

use std::sync::Arc;

use async_trait::async_trait;
use kprov_addons::{cni, vsphere};
use kprov_core::{Error, Result};
use kprov_model::Bootstrapper;
use kprov_model::cache::ArtifactCache;
use kprov_model::context::{RenderContext, RuntimeContext};
use kprov_model::distro::{DistroCluster, DistroProfile, Sizing, SoftwareRequest, parse_cidrs};
use kprov_model::layout::{Layout, Machine, Role, Software};
use kprov_model::node_config::NodeConfig;
use kprov_model::recipe::Recipe;

/// Rancher's RKE2.
#[derive(Debug, Default)]
pub struct Rke2;

#[async_trait]
impl Bootstrapper for Rke2 {
    fn get_profile(&self) -> DistroProfile {
        DistroProfile {
            name: software::NAME,
            aliases: &["rke"],
            settings_schema: keys::build_schema(),
            pod_cidrs: parse_cidrs(&["10.42.0.0/16", "172.28.0.0/16", "100.72.0.0/16"]),
            service_cidrs: parse_cidrs(&["10.43.0.0/16", "172.29.0.0/16", "100.73.0.0/16"]),
            control_plane: Sizing::new(2, 4096, 30),
            worker: Sizing::new(2, 4096, 30),
            min_control_plane: Sizing::new(2, 2048, 15),
            min_worker: Sizing::new(1, 1024, 15),
            internal_ports: &[config::SUPERVISOR_PORT],
            node_units: &[config::SERVER_UNIT, config::AGENT_UNIT],
            self_managed_addons: &[cni::NAME, vsphere::NAME],
            supports_upgrade: true,
            ..DistroProfile::default()
        }
    }

    fn resolve_software(&self, request: &SoftwareRequest) -> Result<Software> {
        software::resolve_software(request)
    }

    async fn resolve_release(&self, software: &Software, cache: &dyn ArtifactCache) -> Result<String> {
        software::resolve_release(&software.version, cache).await
    }

    fn validate_layout(&self, layout: &Layout) -> Vec<Error> {
        [keys::validate_settings(layout), charts::validate_addons(layout)].concat()
    }

    /// Any other key takes effect through a restart of each node's service.
    fn validate_change(&self, current: &Layout, desired: &Layout) -> Vec<Error> {
        let mut errors = Vec::new();
        for key in keys::IMMUTABLE_KEYS {
            if current.distro_settings["server"][key] != desired.distro_settings["server"][key] {
                errors.push(Error::immutable_field().at(["rke2", "server", key]));
            }
        }
        // A node's cloud provider is set when the node registers.
        if charts::has_vsphere(current) != charts::has_vsphere(desired) {
            errors.push(Error::immutable_field().at(["addons", vsphere::NAME]));
        }
        errors
    }

    fn build_recipe(&self, layout: &Layout) -> Result<Recipe> {
        Ok(recipe::build_recipe(layout))
    }

    async fn render_node_config(&self, context: &dyn RenderContext, node: &Machine) -> Result<NodeConfig> {
        let mut files = config::render_startup_files(context, node).await?;
        files.push(config::render_taints_file(context.get_layout(), node));
        if node.role == Role::ControlPlane {
            files.extend(charts::render_manifests(context).await?);
        }
        Ok(NodeConfig::from_files(files))
    }

    fn open_cluster(&self, context: Arc<dyn RuntimeContext>) -> Box<dyn DistroCluster> {
        Box::new(cluster::Rke2Cluster::new(context))
    }
}
