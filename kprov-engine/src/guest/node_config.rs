//! The configuration that the engine keeps up to date on each machine.

use std::time::Duration;

use kprov_core::guest::{GuestFile, archive, quote};
use kprov_core::id::sha256;
use kprov_core::{Error, Result};
use kprov_model::Bootstrapper;
use kprov_model::context::RenderContext;
use kprov_model::layout::{Machine, Service};
use kprov_model::node_config::NodeConfig;
use kprov_model::script::{Marker, Script, render_script};

use super::boot::AUTHORIZED_KEYS_DIRECTORY;
use super::firewall::render_firewall_config;
use super::trusted_cas::render_trust_config;
use crate::services::{self, ServiceContext};

/// Has the digest of the last configuration that was applied.
pub const CONFIGURED_MARKER: Marker = Marker::new("configured");
const COMMANDS_MARKER: Marker = Marker::new("commands");
const COMMANDS_TIMEOUT: Duration = Duration::from_mins(30);
const HOSTS_FILE: &str = "/etc/kprov/hosts";
const PASSWORD_FILE: &str = "/run/kprov-password";
/// Lists the paths that the last configuration wrote, so that the next can delete those that it omits.
const LISTING_FILE: &str = "/var/lib/kprov/files";

/// Renders `/etc/hosts`, the login user, the firewall's rules, the trusted CAs, the machine's services and the distro's files.
pub async fn render_machine_config(
    context: &ServiceContext<'_>,
    distro: &dyn Bootstrapper,
    machine: &Machine,
) -> Result<NodeConfig> {
    let mut configs = vec![
        render_hosts(context)?,
        render_login(context.render).await?,
        render_firewall_config(context, machine)?,
        render_trust_config(&context.render.get_layout().trusted_cas),
    ];
    if !machine.networks.is_empty() {
        let address = context.render.get_address(machine)?.to_string();
        let script = include_str!("scripts/demote-additional-networks.sh");
        configs.push(NodeConfig {
            files: Vec::new(),
            script: render_script(script, &[("ADDRESS", &address)]),
        });
    }
    configs.extend(services::render_configs(context, machine)?);
    if machine.is_node() {
        configs.push(distro.render_node_config(context.render, machine).await?);
    }
    Ok(configs.into_iter().collect())
}

/// Builds one script that carries the files, applies them, and records their digest.
///
/// `teardown` stops the services that `config` omits. It follows from `config`, so it is not part of the digest.
pub fn build_apply_script(mut config: NodeConfig, teardown: &str) -> Script {
    let paths: String = config.files.iter().map(|file| format!("{}\n", file.path)).collect();
    // As the archive's last entry, the listing also proves that all of it arrived.
    config.files.push(GuestFile::new(format!("{LISTING_FILE}.new"), paths));
    let unpack = render_script(include_str!("scripts/unpack-config.sh"), &[("LISTING", LISTING_FILE)]);
    let text = format!("{unpack}\n{}", config.script);
    let files = archive(&config.files);
    let digest = sha256([text.as_bytes(), &files].concat());
    Script::mutating(format!("{teardown}{text}"))
        .with_stdin(files)
        .with_completion_marker(CONFIGURED_MARKER, digest)
}

/// Builds the script that runs each of the user's commands in its own shell.
pub fn build_commands_script(commands: &[String]) -> Script {
    let lines: String = commands
        .iter()
        .map(|command| format!("sh -ec {} </dev/null\n", quote(command)))
        .collect();
    // On standard input, the commands stay out of the arguments of the host's processes.
    Script::mutating(include_str!("scripts/run-commands.sh"))
        .with_completion_marker(COMMANDS_MARKER, sha256(&lines))
        .with_stdin(lines)
        .with_timeout(COMMANDS_TIMEOUT)
}

fn render_hosts(context: &ServiceContext<'_>) -> Result<NodeConfig> {
    let render = context.render;
    let layout = render.get_layout();
    let mut lines = format!(
        "{} {} # kprov\n",
        render.get_endpoint_address()?,
        layout.get_api_hostname()
    );
    if let Some(registry) = layout.find_service_host(Service::Registry) {
        lines += &format!(
            "{} registry.{} # kprov\n",
            render.get_address(registry)?,
            layout.network.zone
        );
    }
    for machine in &context.members {
        let hostname = &machine.hostname;
        lines += &format!(
            "{} {hostname} {hostname}.{} # kprov\n",
            render.get_address(machine)?,
            layout.network.domain
        );
    }
    let script = render_script(include_str!("scripts/update-hosts.sh"), &[("HOSTS_FILE", HOSTS_FILE)]);
    Ok(NodeConfig {
        files: vec![GuestFile::new(HOSTS_FILE, lines)],
        script,
    })
}

async fn render_login(context: &dyn RenderContext) -> Result<NodeConfig> {
    let login = &context.get_layout().login;
    let keys: String = context
        .list_authorized_keys()
        .iter()
        .map(|key| format!("{key}\n"))
        .collect();
    let sudoers = GuestFile::new(
        "/etc/sudoers.d/kprov",
        format!("{} ALL=(ALL) NOPASSWD:ALL\n", login.user),
    );
    let mut files = vec![
        GuestFile::new(format!("{AUTHORIZED_KEYS_DIRECTORY}/{}", login.user), keys),
        GuestFile { mode: 0o440, ..sudoers },
    ];
    let mut password_file = "";
    if let Some(password) = &login.password {
        let password = context.resolve_secret(password).await?;
        if password.contains(['\n', '\0']) {
            return Err(Error::bad_input("a password must be one line").at(["login", "password"]));
        }
        files.push(GuestFile::secret(PASSWORD_FILE, format!("{}:{password}\n", login.user)));
        password_file = PASSWORD_FILE;
    }
    let variables = [("LOGIN_USER", login.user.as_str()), ("PASSWORD_FILE", password_file)];
    Ok(NodeConfig {
        files,
        script: render_script(include_str!("scripts/create-user.sh"), &variables),
    })
}
