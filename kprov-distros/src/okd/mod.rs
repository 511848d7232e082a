//! The distro `okd`.

mod assets;
mod bootstrap;
mod cluster;
mod csr;
mod ignition;
mod install_config;
mod mirror;
mod nodes;
mod operators;
mod scheduler;
mod settings;
mod software;
mod tools;
mod validation;

use std::sync::Arc;

use async_trait::async_trait;
use kprov_core::guest::GuestFile;
use kprov_core::secret::MASK;
use kprov_core::{Error, Result};
use kprov_model::Bootstrapper;
use kprov_model::cache::ArtifactCache;
use kprov_model::context::{RenderContext, RuntimeContext};
use kprov_model::distro::{
    ApiFlavor, DistroCluster, DistroProfile, Provisioning, Sizing, SoftwareRequest, parse_cidrs,
};
use kprov_model::layout::{Layout, Os, Service, Software};
use kprov_model::recipe::Recipe;

use self::tools::Tools;

/// OKD and OpenShift, on user-provisioned infrastructure.
#[derive(Debug, Default)]
pub struct Okd;

#[async_trait]
impl Bootstrapper for Okd {
    fn get_profile(&self) -> DistroProfile {
        let control_plane = Sizing::new(4, 16_384, 100);
        DistroProfile {
            name: software::NAME,
            settings_schema: schemars::schema_for!(settings::Settings).to_value(),
            os: Os::Distro,
            pod_cidrs: parse_cidrs(&["10.128.0.0/14", "172.24.0.0/14", "100.72.0.0/14"]),
            service_cidrs: parse_cidrs(&["172.30.0.0/16", "10.132.0.0/16", "100.76.0.0/16"]),
            control_plane,
            worker: Sizing::new(2, 8192, 100),
            // Test clusters work with less than upstream's minimum.
            min_control_plane: Sizing::new(2, 4096, 30),
            min_worker: Sizing::new(1, 2048, 30),
            bootstrap: Some(control_plane),
            provisioning: Provisioning::Ignition {
                user: "core",
                render_config: ignition::render_config,
            },
            required_services: &[Service::Balancer, Service::Dns, Service::Files],
            internal_ports: &[ignition::MACHINE_CONFIG_PORT],
            flavor: ApiFlavor::OpenShift,
            supports_upgrade: true,
            ..DistroProfile::default()
        }
    }

    fn resolve_software(&self, request: &SoftwareRequest) -> Result<Software> {
        software::resolve_software(request)
    }

    async fn resolve_os_image(&self, layout: &Layout, platform: Option<&str>, cache: &dyn ArtifactCache) -> Result<Os> {
        Tools::new(layout, cache)?.resolve_boot_image(platform).await
    }

    fn validate_layout(&self, layout: &Layout) -> Vec<Error> {
        validation::validate_layout(layout)
    }

    fn validate_change(&self, current: &Layout, desired: &Layout) -> Vec<Error> {
        validation::validate_change(current, desired)
    }

    fn build_recipe(&self, layout: &Layout) -> Result<Recipe> {
        Ok(Recipe {
            title: format!("CoreOS for {}", layout.software.version),
            ..Recipe::default()
        })
    }

    async fn prefetch_artifacts(&self, layout: &Layout, cache: &dyn ArtifactCache) -> Result<()> {
        let tools = Tools::new(layout, cache)?;
        let platform = layout.hypervisors[&layout.get_first_control_plane().hypervisor]
            .platform
            .as_deref();
        tokio::try_join!(
            tools.fetch_installer(),
            tools.fetch_client(),
            tools.resolve_boot_image(platform)
        )?;
        Ok(())
    }

    async fn render_host_files(&self, context: &dyn RenderContext) -> Result<Vec<GuestFile>> {
        let mut config = install_config::build_install_config(context).await?;
        config["pullSecret"] = MASK.into();
        if let Some(bundle) = config.get_mut("additionalTrustBundle") {
            *bundle = MASK.into();
        }
        Ok(vec![GuestFile::new("install-config.yaml", format!("{config:#}\n"))])
    }

    fn open_cluster(&self, context: Arc<dyn RuntimeContext>) -> Box<dyn DistroCluster> {
        Box::new(cluster::OkdCluster::new(context))
    }
}
