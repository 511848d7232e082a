//! Detects the conflict between Docker and libvirt's nftables firewall backend.
//!
//! Docker sets the policy of iptables' `FORWARD` chain to `DROP`. libvirt's iptables backend accepts the guests'
//! packets in that chain. Its nftables backend accepts them in another table, which does not override the policy.

use kprov_core::provider::Finding;

use crate::daemons::Daemons;
use crate::settings::{Attachment, Mode, Settings};

const NETWORK_CONFIG_PATH: &str = "/etc/libvirt/network.conf";
/// 10.4.0, the first with the nftables backend.
const MIN_NFTABLES_VERSION: u32 = 10_004_000;
const SELECT_IPTABLES_SCRIPT: &str = r#"s/^#?firewall_backend *=.*/firewall_backend = "iptables"/"#;

/// The finding is a warning, since only root can read the policy itself.
pub fn diagnose_forwarding(settings: &Settings, version: u32) -> Option<Finding> {
    if settings.uri.is_remote() || !matches!(settings.attachment, Attachment::Managed(Mode::Nat | Mode::Routed)) {
        return None;
    }
    let interfaces = std::fs::read_to_string("/proc/thread-self/net/dev").ok()?;
    let network_config = std::fs::read_to_string(NETWORK_CONFIG_PATH).ok();
    find_conflict(version, &interfaces, network_config.as_deref(), Daemons::detect())
}

/// `interfaces` is the content of /proc/net/dev. `network_config` is `None` if the file is unreadable.
fn find_conflict(version: u32, interfaces: &str, network_config: Option<&str>, daemons: Daemons) -> Option<Finding> {
    let has_docker = interfaces.lines().any(|line| line.trim_start().starts_with("docker0:"));
    if version < MIN_NFTABLES_VERSION || !has_docker {
        return None;
    }
    let condition = match network_config.and_then(parse_firewall_backend) {
        Some("nftables") => "since libvirt's `firewall_backend` is nftables".to_owned(),
        Some(_) => return None,
        None => format!("unless `firewall_backend` is iptables in {NETWORK_CONFIG_PATH}"),
    };
    Some(Finding::warning(
        format!("Docker's FORWARD policy can drop the guests' egress, {condition}"),
        format!(
            "sudo sed -i -E '{SELECT_IPTABLES_SCRIPT}' {NETWORK_CONFIG_PATH} && sudo systemctl restart {}",
            daemons.get_network_service()
        ),
    ))
}

/// Returns the configured backend, or else the build's default, which the packaged file has as a commented-out setting.
fn parse_firewall_backend(network_config: &str) -> Option<&str> {
    ["firewall_backend", "#firewall_backend"].into_iter().find_map(|key| {
        network_config.lines().find_map(|line| {
            let value = line.trim_start().strip_prefix(key)?.trim_start().strip_prefix('=')?;
            value.split(['"', '\'']).nth(1)
        })
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const WITH_DOCKER: &str = "    lo: 0 0\ndocker0: 0 0\n";
    const DEFAULT_NFTABLES: &str = "# firewall_backend:\n#firewall_backend = \"nftables\"\n";
    const EXPLICIT_NFTABLES: &str = "#firewall_backend = \"iptables\"\nfirewall_backend=\"nftables\"\n";

    fn has_conflict(version: u32, interfaces: &str, network_config: Option<&str>) -> bool {
        find_conflict(version, interfaces, network_config, Daemons::Modular).is_some()
    }

    #[test]
    fn conflict_needs_docker_and_a_backend_that_may_be_nftables() {
        assert!(has_conflict(11_000_000, WITH_DOCKER, None));
        assert!(!has_conflict(10_003_000, WITH_DOCKER, None));
        assert!(!has_conflict(11_000_000, "    lo: 0 0\n", Some(DEFAULT_NFTABLES)));
        assert!(!has_conflict(
            11_000_000,
            WITH_DOCKER,
            Some("#firewall_backend = \"iptables\"\n")
        ));
    }

    #[test]
    fn suggested_command_resolves_the_conflict() {
        for network_config in [DEFAULT_NFTABLES, EXPLICIT_NFTABLES] {
            assert!(has_conflict(11_000_000, WITH_DOCKER, Some(network_config)));
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, network_config).unwrap();
            let mut sed = Command::new("sed");
            let output = sed.args(["-E", SELECT_IPTABLES_SCRIPT]).arg(file.path()).output();
            let edited_config = String::from_utf8(output.unwrap().stdout).unwrap();
            assert!(!has_conflict(11_000_000, WITH_DOCKER, Some(&edited_config)));
        }
    }
}
