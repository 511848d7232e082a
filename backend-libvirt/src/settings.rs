//! The keys of a `hypervisors:` entry.

use std::path::PathBuf;

use kprov_core::provider::Config;
use kprov_core::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::names;
use crate::uri::Uri;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RawSettings {
    /// The libvirt connection URI. The default is `LIBVIRT_DEFAULT_URI`, or else `qemu:///system`.
    uri: Option<String>,
    /// An existing storage pool for disks and images, instead of a pool per cluster. It is never deleted.
    pool: Option<String>,
    /// The directory on the hypervisor in which storage pools are created. The default is `/var/lib/libvirt/images`.
    pool_dir: Option<String>,
    /// The forward mode of a cluster's managed network. The default is `nat`.
    mode: Option<Mode>,
    /// An existing libvirt network, instead of a network per cluster. It is never changed.
    network: Option<String>,
    /// An existing bridge on the hypervisor, instead of a network per cluster.
    bridge: Option<String>,
    /// Whether to use a remote hypervisor as the SSH jump host for its guests. The default is true, except with
    /// `bridge`.
    jump: Option<bool>,
    /// The address at which other hypervisors' guests reach this host, for an overlay. The default is the host in
    /// `uri`.
    public_address: Option<String>,
    /// Whether the cluster starts when the hypervisor boots.
    autostart: bool,
    /// The default is `kvm` if a probe guest runs on it, and otherwise `tcg` (emulation).
    accelerator: Option<Accelerator>,
    /// The guests' CPU model. The default is host passthrough with KVM, and under emulation `Haswell-noTSX`, or
    /// `Nehalem` for the built-in OS.
    cpu: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Nat,
    Routed,
    Isolated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Accelerator {
    Kvm,
    Tcg,
}

/// The accelerator that guests use.
#[derive(Clone, Debug)]
pub struct AcceleratorSelection {
    pub accelerator: Accelerator,
    /// Why KVM is unusable. `None` if it works, or if the settings name the accelerator.
    pub kvm_failure: Option<String>,
}

/// The network that machines are attached to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attachment {
    Managed(Mode),
    Network(String),
    Bridge(String),
}

/// The validated settings, with defaults applied.
#[derive(Debug)]
pub struct Settings {
    pub uri: Uri,
    pub external_pool: Option<String>,
    pub pool_dir: String,
    pub consoles_dir: String,
    /// The name of the image pool, unless `external_pool` is set.
    pub images_pool: String,
    pub attachment: Attachment,
    pub jump: bool,
    pub public_address: Option<String>,
    pub autostart: bool,
    pub accelerator: Option<Accelerator>,
    pub cpu: Option<String>,
    pub cache_dir: PathBuf,
}

impl Settings {
    pub fn new(config: Config) -> Result<Self> {
        let raw: RawSettings = config.settings()?;
        raw.validate_text()?;
        let uri = raw.parse_uri()?;
        let attachment = raw.resolve_attachment(&uri)?;
        let pool_dir = raw.resolve_pool_dir(&uri)?;
        Ok(Self {
            // SELinux lets virtlogd write under /var/lib/libvirt, but not in the images directory.
            consoles_dir: if uri.is_session() {
                pool_dir.clone()
            } else {
                "/var/lib/libvirt".to_owned()
            },
            images_pool: names::format_images_pool_name(raw.pool_dir.as_ref().map(|_| pool_dir.as_str())),
            jump: raw.jump.unwrap_or(!matches!(attachment, Attachment::Bridge(_))),
            external_pool: raw.pool,
            public_address: raw.public_address,
            autostart: raw.autostart,
            accelerator: raw.accelerator,
            cpu: raw.cpu,
            cache_dir: config.cache_dir,
            uri,
            pool_dir,
            attachment,
        })
    }

    pub fn creates_networks(&self) -> bool {
        matches!(self.attachment, Attachment::Managed(_))
    }
}

fn build_setting_error(key: &str, message: &str, fix: &str) -> Error {
    Error::bad_input(message).at([key]).fix(fix)
}

impl RawSettings {
    fn validate_text(&self) -> Result<()> {
        let names = [
            ("pool", &self.pool),
            ("network", &self.network),
            ("bridge", &self.bridge),
            ("cpu", &self.cpu),
            ("pool_dir", &self.pool_dir),
        ];
        for (key, value) in names {
            if let Some(value) = value
                && (value.is_empty() || value.contains(char::is_control))
            {
                let message = format!("{value:?} is empty or contains a control character");
                return Err(build_setting_error(
                    key,
                    &message,
                    &format!("correct or remove `{key}`"),
                ));
            }
        }
        Ok(())
    }

    fn parse_uri(&self) -> Result<Uri> {
        match (&self.uri, std::env::var("LIBVIRT_DEFAULT_URI")) {
            (Some(uri), _) => Uri::parse(uri).map_err(|error| error.at(["uri"])),
            (None, Ok(uri)) if !uri.is_empty() => Uri::parse(&uri).map_err(|error| error.during("LIBVIRT_DEFAULT_URI")),
            (None, _) => Uri::parse("qemu:///system"),
        }
    }

    fn resolve_attachment(&self, uri: &Uri) -> Result<Attachment> {
        match (self.mode, &self.network, &self.bridge) {
            (None, None, Some(bridge)) if bridge.len() > 15 || bridge.contains(['/', ' ']) => Err(build_setting_error(
                "bridge",
                &format!("`{bridge}` is not an interface name: the limit is 15 bytes, with no slash or space"),
                "set `bridge` to a name from `ip link show type bridge`",
            )),
            (None, None, Some(bridge)) => Ok(Attachment::Bridge(bridge.clone())),
            (None, Some(network), None) => Ok(Attachment::Network(network.clone())),
            (_, None, None) if uri.is_session() => Err(build_setting_error(
                "uri",
                "a session daemon cannot create networks",
                "name an existing bridge, as in `bridge: virbr0`",
            )),
            (mode, None, None) => Ok(Attachment::Managed(mode.unwrap_or(Mode::Nat))),
            (mode, ..) => Err(build_setting_error(
                if mode.is_some() { "mode" } else { "bridge" },
                "`mode`, `network` and `bridge` are mutually exclusive",
                "keep `mode` for a network per cluster, or one of the others for an existing one",
            )),
        }
    }

    fn resolve_pool_dir(&self, uri: &Uri) -> Result<String> {
        let fix = "set `pool_dir` to an absolute path on the hypervisor";
        match &self.pool_dir {
            // libvirt passes the path of an Ignition file to QEMU without escaping these.
            Some(dir) if dir.contains([',', '&', '<', '>', '\'', '"']) => Err(build_setting_error(
                "pool_dir",
                "libvirt cannot use a path with any of , & < > ' \"",
                "choose another directory",
            )),
            Some(dir) if !dir.starts_with('/') => Err(build_setting_error(
                "pool_dir",
                &format!("`{dir}` is a relative path"),
                fix,
            )),
            Some(_) if self.pool.is_some() && !uri.is_session() => Err(build_setting_error(
                "pool_dir",
                "`pool` and `pool_dir` are mutually exclusive",
                "keep one of them",
            )),
            Some(dir) => Ok(dir.trim_end_matches('/').to_owned()),
            None if !uri.is_session() => Ok("/var/lib/libvirt/images".to_owned()),
            None => match std::env::home_dir().filter(|_| !uri.is_remote()) {
                Some(home) => Ok(format!("{}/.local/share/libvirt/images", home.display())),
                None => Err(build_setting_error(
                    "uri",
                    "the home directory of the session's user is unknown",
                    fix,
                )),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use kprov_core::ErrorKind;
    use serde_json::json;

    use super::*;

    #[test]
    fn invalid_setting_error_names_the_key() {
        for (mut settings, key) in [
            (json!({ "uri": "qemu://system" }), "uri"),
            (json!({ "uri": "qemu:///session" }), "uri"),
            (json!({ "uri": "qemu+ssh://rack1/session", "bridge": "br0" }), "uri"),
            (json!({ "bridge": "a-very-long-name" }), "bridge"),
            (json!({ "bridge": "br0", "network": "default" }), "bridge"),
            (json!({ "mode": "routed", "network": "default" }), "mode"),
            (json!({ "pool": "a\0b" }), "pool"),
            (json!({ "pool_dir": "pools" }), "pool_dir"),
            (json!({ "pool_dir": "/a,b" }), "pool_dir"),
            (json!({ "pool_dir": "/pools", "pool": "default" }), "pool_dir"),
        ] {
            settings
                .as_object_mut()
                .unwrap()
                .entry("uri")
                .or_insert("qemu:///system".into());
            let error = Settings::new(Config {
                settings,
                data_dir: "/d".into(),
                cache_dir: "/c".into(),
            })
            .unwrap_err();
            assert_eq!(
                (error.kind, error.key.join(".").as_str()),
                (ErrorKind::BadInput, key),
                "{error}"
            );
            assert!(error.fix.is_some());
        }
    }
}
