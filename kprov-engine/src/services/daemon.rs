//! Runs a foreground program as the systemd unit `kprov-<name>.service`.

use kprov_core::Result;
use kprov_core::guest::GuestFile;
use kprov_model::node_config::NodeConfig;
use kprov_model::script::render_script;
use kprov_model::template::render_template;
use serde_json::json;

/// A program that runs in the foreground.
pub(super) struct Daemon {
    pub files: Vec<GuestFile>,
    /// The lines that its unit adds to the `[Service]` section.
    pub service_directives: String,
    /// The unit of the OS package, which would bind the same port.
    pub conflicting_unit: Option<&'static str>,
}

/// Renders the configuration that runs `daemon` under `name`. With `None`, it stops the unit if that was started.
pub(super) fn render_config(name: &str, daemon: Option<Daemon>) -> Result<NodeConfig> {
    let unit = format_unit_name(name);
    let Some(daemon) = daemon else {
        let command = format!("systemctl stop {unit}");
        return Ok(NodeConfig::with_restart_on_change(name, Vec::new(), &command));
    };
    let values = json!({ "service_directives": daemon.service_directives.trim_end() });
    let unit_text = render_template(include_str!("templates/daemon.service.j2"), values)?;
    let mut files = daemon.files;
    files.push(GuestFile::new(format!("/etc/systemd/system/{unit}"), unit_text));
    let variables = [
        ("UNIT", unit.as_str()),
        ("CONFLICTING_UNIT", daemon.conflicting_unit.unwrap_or_default()),
    ];
    let command = render_script(include_str!("scripts/start-daemon.sh"), &variables);
    Ok(NodeConfig::with_restart_on_change(name, files, &command))
}

/// Renders a script that disables the daemon `name`, if it has been configured.
pub(super) fn render_teardown(name: &str) -> String {
    let command = format!("systemctl --quiet disable --now {} || true", format_unit_name(name));
    NodeConfig::render_teardown(name, &command)
}

fn format_unit_name(name: &str) -> String {
    format!("kprov-{name}.service")
}
