//! Guests that cloud-init prepares for SSH. Everything else arrives over SSH.

use std::time::Duration;

use kprov_core::Result;
use kprov_core::guest::GuestFile;
use kprov_core::provider::{BootData, CloudInit};
use kprov_model::context::RenderContext;
use kprov_model::layout::Layout;
use kprov_model::template::render_template;
use serde_json::{Value, json};

use super::boot::{AUTHORIZED_KEYS_DIRECTORY, BootInputs, StaticAddress};
use super::provisioner::GuestProvisioner;

pub const NETWORK_FILE: &str = "/etc/systemd/network/10-kprov.network";
/// Higher than the default metrics of systemd-networkd (1024) and NetworkManager (100).
const ADDITIONAL_ROUTE_METRIC: u32 = 2000;
const BOOT_TIMEOUT: Duration = Duration::from_secs(150);

pub struct CloudInitProvisioner;

impl GuestProvisioner for CloudInitProvisioner {
    fn render_boot_data(&self, _context: &dyn RenderContext, inputs: &BootInputs<'_>) -> Result<BootData> {
        let machine_id = hex::encode(inputs.cluster.derive("machine-id", &inputs.machine.name));
        let sshd_config = GuestFile::new(
            "/etc/ssh/sshd_config.d/00-kprov.conf",
            render_template(
                include_str!("templates/sshd.conf"),
                json!({ "keys_directory": AUTHORIZED_KEYS_DIRECTORY }),
            )?,
        );
        Ok(BootData::CloudInit(CloudInit {
            hostname: inputs.machine.hostname.clone(),
            user_data: render_user_data(inputs, &sshd_config),
            network_config: build_network_config(inputs),
            files: render_files(inputs, &machine_id, sshd_config)?,
            instance_id: machine_id,
        }))
    }

    fn render_kernel_arguments(&self, _inputs: &BootInputs<'_>) -> Option<String> {
        None
    }

    fn get_ssh_user(&self) -> &'static str {
        "root"
    }

    fn get_login_user<'a>(&self, layout: &'a Layout) -> &'a str {
        &layout.login.user
    }

    fn get_boot_timeout(&self) -> Duration {
        BOOT_TIMEOUT
    }

    fn can_repeat_first_boot(&self) -> bool {
        true
    }

    fn needs_cluster_dns_at_boot(&self) -> bool {
        false
    }

    fn is_managed_over_ssh(&self) -> bool {
        true
    }
}

fn render_user_data(inputs: &BootInputs<'_>, sshd_config: &GuestFile) -> String {
    let user_data = json!({
        "hostname": inputs.machine.hostname,
        "prefer_fqdn_over_hostname": false,
        "manage_etc_hosts": false,
        "disable_root": false,
        "users": [{ "name": "root", "ssh_authorized_keys": [inputs.authorized_key] }],
        "ssh_deletekeys": true,
        "ssh_keys": { "ed25519_private": inputs.private_host_key, "ed25519_public": inputs.public_host_key },
        "write_files": [{ "path": sshd_config.path, "content": sshd_config.content }],
        // A template's root password may have expired, and sshd then refuses keys too.
        "bootcmd": [["chage", "--lastday", "-1", "--expiredate", "-1", "root"]],
    });
    format!("#cloud-config\n{user_data:#}\n")
}

/// The same settings as plain files, for the built-in OS, which has no cloud-init.
fn render_files(inputs: &BootInputs<'_>, machine_id: &str, sshd_config: GuestFile) -> Result<Vec<GuestFile>> {
    let primary = json!({ "mac": inputs.get_mac(), "static": inputs.get_static_address() });
    let mut files = vec![
        inputs.render_hostname_file(),
        GuestFile::new("/etc/machine-id", format!("{machine_id}\n")),
        GuestFile::new(
            NETWORK_FILE,
            render_template(include_str!("templates/primary.network"), primary)?,
        ),
    ];
    files.extend(inputs.render_host_key_files());
    files.push(GuestFile::secret(
        "/root/.ssh/authorized_keys",
        format!("{}\n", inputs.authorized_key),
    ));
    files.push(sshd_config);
    for (index, (_, mac)) in inputs.list_additional_networks().into_iter().enumerate() {
        let content = render_template(include_str!("templates/additional.network"), json!({ "mac": mac }))?;
        files.push(GuestFile::new(
            format!("/etc/systemd/network/11-kprov-{index}.network"),
            content,
        ));
    }
    Ok(files)
}

/// Interfaces are matched by MAC address and never renamed: a rename fails if the initramfs has brought the link up.
fn build_network_config(inputs: &BootInputs<'_>) -> Value {
    let mut primary = match inputs.get_static_address() {
        Some(StaticAddress {
            address,
            gateway,
            nameservers,
        }) => json!({
            "addresses": [address],
            "routes": [{ "to": "0.0.0.0/0", "via": gateway }],
            "nameservers": { "addresses": nameservers },
        }),
        None => json!({ "dhcp4": true, "dhcp-identifier": "mac" }),
    };
    primary["match"] = json!({ "macaddress": inputs.get_mac() });
    let mut config = json!({ "version": 2, "ethernets": { "eth0": primary } });
    for (index, (_, mac)) in inputs.list_additional_networks().into_iter().enumerate() {
        config["ethernets"][format!("eth{}", index + 1)] = json!({
            "match": { "macaddress": mac },
            "dhcp4": true,
            // For NetworkManager, cloud-init reads at most the metric. The machine's configuration sets the rest.
            "dhcp4-overrides": { "use-routes": false, "use-dns": false, "route-metric": ADDITIONAL_ROUTE_METRIC },
            "optional": true,
        });
    }
    config
}
