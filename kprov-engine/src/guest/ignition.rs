//! Guests that Ignition configures completely at their first boot.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_core::Result;
use kprov_core::guest::GuestFile;
use kprov_core::provider::BootData;
use kprov_model::context::RenderContext;
use kprov_model::layout::{Layout, Machine};
use kprov_model::template::render_template;
use serde_json::{Value, json};

use super::boot::{BootInputs, StaticAddress};
use super::provisioner::GuestProvisioner;

/// The guest waits in its initramfs until the cluster serves the rest of its config.
const BOOT_TIMEOUT: Duration = Duration::from_mins(45);

pub struct IgnitionProvisioner {
    pub user: &'static str,
    pub render_config: fn(&dyn RenderContext, &Machine) -> Result<Value>,
}

impl GuestProvisioner for IgnitionProvisioner {
    /// Adds the machine's name, keys and address to the distro's config, by Ignition's specification 3.
    fn render_boot_data(&self, context: &dyn RenderContext, inputs: &BootInputs<'_>) -> Result<BootData> {
        let mut files = vec![inputs.render_hostname_file()];
        files.extend(inputs.render_host_key_files());
        if let Some(address) = inputs.get_static_address() {
            let values = json!({ "mac": inputs.get_mac(), "static": address });
            let profile = render_template(include_str!("templates/static.nmconnection"), values)?;
            files.push(GuestFile::secret(
                "/etc/NetworkManager/system-connections/kprov.nmconnection",
                profile,
            ));
        }
        let mut config = (self.render_config)(context, inputs.machine)?;
        let mut entries = config["storage"]["files"].as_array().cloned().unwrap_or_default();
        entries.extend(files.iter().map(build_file_entry));
        config["storage"]["files"] = entries.into();
        config["passwd"]["users"] = json!([{ "name": self.user, "sshAuthorizedKeys": [inputs.authorized_key] }]);
        Ok(BootData::Ignition {
            config: config.to_string(),
        })
    }

    /// Gives dracut the address with which it fetches the rest of the config.
    fn render_kernel_arguments(&self, inputs: &BootInputs<'_>) -> Option<String> {
        let StaticAddress {
            address,
            gateway,
            nameservers,
        } = inputs.get_static_address()?;
        let servers: String = nameservers
            .iter()
            .map(|server| format!(" nameserver={server}"))
            .collect();
        let hostname = &inputs.machine.hostname;
        Some(format!(
            "ip={}::{gateway}:{}:{hostname}::none{servers}",
            address.addr(),
            address.netmask()
        ))
    }

    fn get_ssh_user(&self) -> &'static str {
        self.user
    }

    fn get_login_user<'a>(&self, _layout: &'a Layout) -> &'a str {
        self.user
    }

    fn get_boot_timeout(&self) -> Duration {
        BOOT_TIMEOUT
    }

    fn can_repeat_first_boot(&self) -> bool {
        false
    }

    fn needs_cluster_dns_at_boot(&self) -> bool {
        true
    }

    fn is_managed_over_ssh(&self) -> bool {
        false
    }
}

fn build_file_entry(file: &GuestFile) -> Value {
    let source = format!("data:;base64,{}", STANDARD.encode(&file.content));
    json!({ "path": file.path, "mode": file.mode, "overwrite": true, "contents": { "source": source } })
}
