//! The distro `minimal`: plain `kubeadm init` and `kubeadm join`, with one control plane.
//!
//! It reuses the node image of the distro `kubeadm`. The engine labels and drains its nodes, runs the smoke test and
//! installs add-ons.

mod cluster;
mod credentials;

use std::sync::Arc;

use kprov_core::guest::GuestFile;
use kprov_core::{Error, Result, async_trait};
use kprov_distros::Kubeadm;
use kprov_model::Bootstrapper;
use kprov_model::context::{RenderContext, RuntimeContext};
use kprov_model::distro::{DistroCluster, DistroProfile, SoftwareRequest, select_supported_value};
use kprov_model::layout::{Layout, Machine, Role, Software};
use kprov_model::node_config::NodeConfig;
use kprov_model::recipe::Recipe;
use kprov_model::template::render_template;
use serde_json::json;

const NAME: &str = "minimal";

/// The distro `minimal`.
#[derive(Debug)]
pub struct Minimal;

#[async_trait]
impl Bootstrapper for Minimal {
    fn get_profile(&self) -> DistroProfile {
        DistroProfile {
            name: NAME,
            ..DistroProfile::default()
        }
    }

    fn resolve_software(&self, request: &SoftwareRequest) -> Result<Software> {
        let source = select_supported_value(NAME, "source", request.source.as_deref(), &["packages"])?;
        Kubeadm.resolve_software(&SoftwareRequest {
            source: Some(source),
            ..request.clone()
        })
    }

    fn validate_layout(&self, layout: &Layout) -> Vec<Error> {
        let mut errors = Vec::new();
        if layout.list_by_role(Role::ControlPlane).count() > 1 {
            errors.push(Error::bad_input("the distro minimal supports only one control plane").at(["pools"]));
        }
        if !layout.registries.is_empty() {
            errors.push(Error::bad_input("the distro minimal does not support `registries`").at(["registries"]));
        }
        if layout.proxy.is_some() {
            errors.push(Error::bad_input("the distro minimal does not support `proxy`").at(["proxy"]));
        }
        errors
    }

    fn build_recipe(&self, layout: &Layout) -> Result<Recipe> {
        Kubeadm.build_recipe(layout)
    }

    async fn render_node_config(&self, context: &dyn RenderContext, node: &Machine) -> Result<NodeConfig> {
        let layout = context.get_layout();
        let values = json!({
            "is_control_plane": node.role == Role::ControlPlane,
            "hostname": node.hostname,
            "address": context.get_address(node)?,
            "api_hostname": layout.get_api_hostname(),
            "certificate_names_json": json!(layout.certificate_names).to_string(),
            "version": layout.software.version,
            "network": layout.network,
        });
        let kubeadm_config = render_template(include_str!("templates/kubeadm.yaml"), values)?;
        let mut files = vec![GuestFile::new(cluster::CONFIG_FILE, kubeadm_config)];
        if node.role == Role::ControlPlane {
            // kubeadm uses an existing CA, so the host can issue its own client certificates.
            files.extend(credentials::load_ca(context)?.to_files("/etc/kubernetes/pki/ca"));
        }
        let pod_network = Kubeadm::render_pod_network_config(context, node)?;
        Ok(NodeConfig::from_iter([NodeConfig::from_files(files), pod_network]))
    }

    fn open_cluster(&self, context: Arc<dyn RuntimeContext>) -> Box<dyn DistroCluster> {
        Box::new(cluster::MinimalCluster::new(context))
    }
}
