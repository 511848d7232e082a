//! A stable identity for a hypervisor.

use kprov_core::Result;
use kprov_core::xml::Element;

use crate::connection::{Host, LibvirtResultExt};

/// Uses the firmware's UUID, or else the host name: without a firmware UUID, libvirt generates one at each start.
pub fn get_identity(host: &Host, capabilities: &Element) -> Result<String> {
    let uri = &host.settings.uri;
    if uri.is_session() {
        let user = uri
            .user()
            .unwrap_or_else(|| rustix::process::geteuid().as_raw().to_string());
        return Ok(format!("libvirt session of {user} on {}", get_host_name(host)?));
    }
    let firmware = host.get_sys_info(0).unwrap_or_default().to_lowercase();
    match capabilities.find_value("host/uuid") {
        Some(uuid) if firmware.contains(uuid) => Ok(format!("libvirt on {uuid}")),
        _ => Ok(format!("libvirt on {}", get_host_name(host)?)),
    }
}

fn get_host_name(host: &Host) -> Result<String> {
    host.get_hostname().with_operation("reading the host name")
}
