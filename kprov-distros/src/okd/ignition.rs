//! A machine's Ignition config, and bootstrap.ign on the file server.

use k8s_openapi::jiff::Timestamp;
use kprov_core::{Context, Error, Result};
use kprov_model::context::{RenderContext, RuntimeContext};
use kprov_model::layout::{Machine, Role, Service};
use kprov_model::script::{Marker, Script};
use kprov_model::step::{Step, StepId, StepStatus, Verb};
use serde_json::{Value, json};

use super::assets::{self, Assets};

/// The port on which the machine config server serves the rest of each node's Ignition config.
pub const MACHINE_CONFIG_PORT: u16 = 22623;
/// Has the name under which the file server serves bootstrap.ign, or [`WITHDRAWN`].
const SERVED_MARKER: Marker = Marker::new("served");
const WITHDRAWN: &str = "nothing";

/// Before the installer has run, as in `kprov render`, the config lacks the CA and the checksum.
pub fn render_config(context: &dyn RenderContext, machine: &Machine) -> Result<Value> {
    let assets = Assets::get_state_key().load(context)?;
    // A CertificateSigningRequest that is older than this cannot be from this machine.
    assets::get_creation_time_key(machine).store(context, &Timestamp::now().as_second())?;
    let source = match (machine.role, assets) {
        (Role::Bootstrap, assets) => build_bootstrap_source(context, assets.as_ref())?,
        (Role::ControlPlane, Some(assets)) => return Ok(assets.control_plane_config),
        (_, Some(assets)) => return Ok(assets.worker_config),
        (role, None) => {
            let pool = if role == Role::ControlPlane { "master" } else { "worker" };
            let zone = &context.get_layout().network.zone;
            json!({ "source": format!("https://api-int.{zone}:{MACHINE_CONFIG_PORT}/config/{pool}") })
        }
    };
    Ok(json!({ "ignition": { "version": "3.2.0", "config": { "merge": [source] } } }))
}

fn build_bootstrap_source(context: &dyn RenderContext, assets: Option<&Assets>) -> Result<Value> {
    let server = context.get_layout().find_service_host(Service::Files);
    let server = server.ok_or_else(|| Error::failed("no machine has the service `files`"))?;
    let base_url = format!("http://{}:{}", context.get_address(server)?, Service::FILES_PORT);
    Ok(match assets {
        Some(assets) => json!({
            "source": format!("{base_url}/{}", assets.bootstrap_name),
            "verification": { "hash": format!("sha256-{}", assets.bootstrap_sha256) },
        }),
        None => json!({ "source": format!("{base_url}/bootstrap.ign") }),
    })
}

/// Builds the step that copies bootstrap.ign to the file server.
pub fn build_serve_step<'a>(context: &'a dyn RuntimeContext, server: &'a Machine) -> Step<'a> {
    let purpose = "the bootstrap machine fetches bootstrap.ign";
    let check = async move { check_marker(context, server, &Assets::load(context)?.bootstrap_name, purpose) };
    let run = async move {
        let file_name = Assets::load(context)?.bootstrap_name;
        let content = std::fs::read(assets::get_directory(context).join("bootstrap.ign"));
        let script = build_serve_script(&file_name)
            .with_stdin(content.context("reading bootstrap.ign")?)
            .with_completion_marker(SERVED_MARKER, file_name);
        context.run_script(server, script).await?;
        Ok(())
    };
    Step::lossless(StepId::new(Verb::Custom("serve"), "ignition"), purpose, check, run)
        .depends_on([StepId::configure(&server.name)])
}

/// Builds the step that deletes bootstrap.ign from the file server.
pub fn build_withdraw_step<'a>(context: &'a dyn RuntimeContext, server: &'a Machine) -> Step<'a> {
    let purpose = "bootstrap.ign contains the cluster's keys";
    let check = async move { check_marker(context, server, WITHDRAWN, purpose) };
    let run = async move {
        let script = build_serve_script("").with_completion_marker(SERVED_MARKER, WITHDRAWN);
        context.run_script(server, script).await?;
        Ok(())
    };
    Step::lossless(StepId::new(Verb::Custom("withdraw"), "ignition"), purpose, check, run)
        .depends_on([StepId::configure(&server.name)])
}

fn check_marker(context: &dyn RuntimeContext, server: &Machine, expected: &str, reason: &str) -> Result<StepStatus> {
    let is_done = context.get_guest_status(server)?.get_marker(SERVED_MARKER) == Some(expected);
    Ok(StepStatus::from_bool(is_done, reason))
}

fn build_serve_script(file_name: &str) -> Script {
    Script::mutating(include_str!("scripts/serve-ignition.sh"))
        .with_variable("FILES_DIRECTORY", Service::FILES_DIRECTORY)
        .with_variable("FILE_NAME", file_name)
}
