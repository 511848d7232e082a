//! Mirroring the release to the cluster's own registry, under the paths that it has at its source.

use std::net::SocketAddrV4;

use kprov_core::{Error, Result, fs, process};
use kprov_model::context::{RegistryScope, RuntimeContext};
use kprov_model::layout::{Machine, Service};
use kprov_model::script::{Marker, Script};
use kprov_model::step::{Step, StepId, StepStatus, Verb};
use tokio::process::Command;

use super::install_config;
use super::software::OPENSHIFT;
use super::tools::Tools;

/// Has the release that the registry contains.
const MIRRORED_MARKER: Marker = Marker::new("mirrored");

pub fn build_mirror_step<'a>(context: &'a dyn RuntimeContext, registry: &'a Machine) -> Step<'a> {
    let check = async move {
        let version = &context.get_layout().software.version;
        let is_mirrored = context.get_guest_status(registry)?.get_marker(MIRRORED_MARKER) == Some(version);
        Ok(StepStatus::from_bool(
            is_mirrored,
            format!("the registry lacks the release {version}"),
        ))
    };
    Step::lossless(
        StepId::new(Verb::Custom("mirror"), "release"),
        "nodes pull the release from the cluster's registry",
        check,
        mirror_release(context, registry),
    )
    .depends_on([StepId::configure(&registry.name)])
}

async fn mirror_release(context: &dyn RuntimeContext, registry: &Machine) -> Result<()> {
    let layout = context.get_layout();
    let version = &layout.software.version;
    let tools = Tools::new(layout, context.get_cache())?;
    let registry_host = format!("registry.{}:{}", layout.network.zone, Service::REGISTRY_PORT);
    let target = SocketAddrV4::new(context.get_address(registry)?, Service::REGISTRY_PORT);
    let forwarded_host = context.forward_port(registry, target).await?.to_string();

    let directory = context.get_directory().join("mirror");
    let auth_path = directory.join("auth.json");
    let mut pull_secret = install_config::build_pull_secret(context).await?;
    pull_secret["auths"][&forwarded_host] = pull_secret["auths"][&registry_host].clone();
    fs::write_private(&auth_path, pull_secret.to_string())?;
    let ca_path = directory.join("ca.crt");
    let access = context.get_registries(RegistryScope::All).await?.remove(&registry_host);
    fs::write_private(
        &ca_path,
        access.and_then(|access| access.ca_certificate).unwrap_or_default(),
    )?;

    let image = tools.query_release_image().await?;
    let repository = image
        .split_once('/')
        .and_then(|(_, path)| path.split(['@', ':']).next());
    let repository = repository.ok_or_else(|| Error::failed(format!("{image} is not an image reference")))?;
    let content_repository = if layout.software.source == OPENSHIFT {
        "openshift-release-dev/ocp-v4.0-art-dev"
    } else {
        "okd/scos-content"
    };
    let mut oc = Command::new(tools.fetch_client().await?);
    oc.args(["adm", "release", "mirror", "--registry-config"])
        .arg(auth_path)
        .arg(format!("--from={image}"))
        .arg(format!("--to={forwarded_host}/{content_repository}"))
        .arg(format!("--to-release-image={forwarded_host}/{repository}:{version}"));
    // Go reads this file in addition to the system's certificate directories.
    process::run(oc.env("SSL_CERT_FILE", ca_path)).await?;
    fs::remove(&directory)?;
    context
        .run_script(
            registry,
            Script::mutating("true").with_completion_marker(MIRRORED_MARKER, version),
        )
        .await?;
    Ok(())
}
