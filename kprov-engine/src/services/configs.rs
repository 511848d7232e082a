//! Selects the services that a machine runs.

use kprov_core::Result;
use kprov_model::layout::{Layout, Machine, Service};
use kprov_model::node_config::NodeConfig;

use super::context::ServiceContext;
use super::daemon::{self, Daemon};
use super::{balancer, dns, file_server, overlay, registry, virtual_ip};

/// A daemon that a plain machine can run.
struct DaemonKind {
    /// Part of the names of its unit and its digest file on existing machines, so it must never change.
    name: &'static str,
    /// It runs on a machine that has any of these.
    services: &'static [Service],
    render: fn(&ServiceContext<'_>, &Machine) -> Result<Daemon>,
}

const DAEMON_KINDS: [DaemonKind; 4] = [
    DaemonKind {
        name: "balancer",
        services: &[Service::Balancer],
        render: |context, _| balancer::render_daemon(context),
    },
    DaemonKind {
        name: "names",
        services: &[Service::Dns, Service::Dhcp],
        render: dns::render_daemon,
    },
    DaemonKind {
        name: "registry",
        services: &[Service::Registry],
        render: |context, machine| registry::render_daemon(context.render, machine),
    },
    DaemonKind {
        name: "files",
        services: &[Service::Files],
        render: |context, _| file_server::render_daemon(context.render.get_layout()),
    },
];

/// Renders the configuration of each service on `machine`, in the order in which they are applied.
pub fn render_configs(context: &ServiceContext<'_>, machine: &Machine) -> Result<Vec<NodeConfig>> {
    let mut configs = Vec::new();
    if let Some(config) = overlay::render_config(context, machine)? {
        configs.push(config);
    }
    if let Some(config) = virtual_ip::render_config(context, machine)? {
        configs.push(config);
    }
    if machine.services.is_empty() {
        return Ok(configs);
    }
    for kind in DAEMON_KINDS {
        let is_enabled = kind.services.iter().any(|service| machine.services.contains(service));
        let enabled_daemon = if is_enabled {
            Some((kind.render)(context, machine)?)
        } else {
            None
        };
        configs.push(daemon::render_config(kind.name, enabled_daemon)?);
    }
    Ok(configs)
}

/// Renders a script that stops the services which [`render_configs`] omits. They start again if they are enabled later.
pub fn render_teardown(layout: &Layout, machine: &Machine) -> String {
    let mut script = String::new();
    if layout.network.overlay.is_none() {
        script.push_str(&overlay::render_teardown());
    }
    if machine.services.is_empty() {
        for kind in DAEMON_KINDS {
            script.push_str(&daemon::render_teardown(kind.name));
        }
    }
    script
}
