//! BusyBox httpd, which serves boot data to the cluster's machines.

use std::net::Ipv4Addr;

use kprov_core::Result;
use kprov_core::guest::GuestFile;
use kprov_model::layout::{Layout, Service};
use kprov_model::template::render_template;
use serde_json::json;

use super::daemon::Daemon;

const CONFIG_FILE: &str = "/etc/kprov/httpd.conf";

/// Boot data contains credentials, so only the addresses in `layout` are allowed.
pub(super) fn render_daemon(layout: &Layout) -> Result<Daemon> {
    let allowed_addresses: Vec<Ipv4Addr> = layout.machines.iter().filter_map(|machine| machine.address).collect();
    let values = json!({
        "allowed_addresses": allowed_addresses,
        "config_file": CONFIG_FILE,
        "directory": Service::FILES_DIRECTORY,
        "port": Service::FILES_PORT,
    });
    let config = render_template(include_str!("templates/httpd.conf.j2"), &values)?;
    Ok(Daemon {
        files: vec![GuestFile::new(CONFIG_FILE, config)],
        service_directives: render_template(include_str!("templates/httpd.service.j2"), &values)?,
        conflicting_unit: None,
    })
}
