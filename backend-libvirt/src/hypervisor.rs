//! Describes the hypervisor, and diagnoses the problems that would block a cluster.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use kprov_core::provider::{Demand, Finding, Hypervisor};
use kprov_core::xml::Element;
use kprov_core::{Error, Result};
use virt::error::ErrorNumber;
use virt::interface::Interface;

use crate::connection::{Host, LibvirtResultExt, XmlResultExt};
use crate::daemons::Daemons;
use crate::hardware::{ARCHITECTURE, MACHINE_TYPE};
use crate::pool::Pool;
use crate::settings::{Accelerator, Attachment};
use crate::{accelerator, docker, identity, masquerade, network, ranges};

/// 8.0.0, the first that sets the size of the emulator's code cache.
const MIN_LIBVIRT_VERSION: u32 = 8_000_000;
/// 11.2 and 11.3, which cannot revert to an internal snapshot.
const BROKEN_REVERT_VERSIONS: Range<u32> = 11_002_000..11_004_000;

pub fn describe_hypervisor(host: &Host) -> Result<Hypervisor> {
    let node = host.get_node_info().with_operation("reading the host's node info")?;
    let accelerator = accelerator::select_accelerator(host)?.accelerator;
    // `diagnose` reports a broken QEMU, which must not block `down`.
    let domain_capabilities = get_domain_capabilities(host, accelerator).unwrap_or_default();
    Ok(Hypervisor {
        identity: identity::get_identity(host, &host.get_capabilities().parse_xml("the host's capabilities")?)?,
        emulated: accelerator == Accelerator::Tcg,
        memory_mib: Some(node.memory / 1024),
        max_cpus: domain_capabilities.parse_value("vcpu@max"),
        taken_ranges: ranges::list_used_ranges(host)?,
        ..Hypervisor::default()
    })
}

fn get_domain_capabilities(host: &Host, accelerator: Accelerator) -> Result<Element> {
    let kind = Some(accelerator.as_domain_type());
    host.get_domain_capabilities(None, Some(ARCHITECTURE), Some(MACHINE_TYPE), kind, 0)
        .parse_xml("the domain capabilities")
}

pub fn diagnose_hypervisor(host: &Host, demand: &Demand) -> Result<Vec<Finding>> {
    let version = host.get_lib_version().with_operation("reading libvirt's version")?;
    let message = format!(
        "libvirt {}.{} is running at {}",
        version / 1_000_000,
        version / 1000 % 1000,
        host.settings.uri
    );
    let mut findings = vec![if version < MIN_LIBVIRT_VERSION {
        Finding::problem(message, "upgrade to libvirt 8.0 or later")
    } else {
        Finding::ok(message)
    }];
    if let Some(finding) = diagnose_snapshots(version) {
        findings.push(finding);
    }
    if let Some(finding) = diagnose_drivers(host) {
        // The remaining checks call these drivers.
        findings.push(finding);
        return Ok(findings);
    }
    findings.extend(diagnose_guests(host, demand)?);
    findings.extend(docker::diagnose_forwarding(&host.settings, version));
    findings.extend(masquerade::diagnose_masquerade(&host.settings));
    if let Some(finding) = diagnose_network(host) {
        findings.push(finding);
    }
    if let Some(finding) = diagnose_storage(host)? {
        findings.push(finding);
    }
    Ok(findings)
}

/// Converts `error` to a finding.
pub fn build_problem(error: &Error) -> Finding {
    Finding {
        fix: error.fix.clone(),
        ..Finding::problem(&error.message, "")
    }
}

fn format_install_help(host: &Host, deb: &str, rpm: &str) -> String {
    match host.settings.uri.get_ssh_hop() {
        Some(hop) => format!(
            "install {deb} (Debian, Ubuntu) or {rpm} (Fedora, RHEL) on {}",
            hop.destination
        ),
        None => kprov_core::process::install_command(deb, rpm),
    }
}

/// A warning, since the version does not show whether a distribution has backported the fix.
fn diagnose_snapshots(version: u32) -> Option<Finding> {
    if !BROKEN_REVERT_VERSIONS.contains(&version) {
        return None;
    }
    Some(Finding::warning(
        "libvirt 11.2 and 11.3 cannot restore snapshots, unless the distribution has backported the fix from 11.4",
        "upgrade to libvirt 11.4 or later, or to the distribution's latest libvirt package",
    ))
}

/// With modular daemons, virtqemud accepts a connection even if the sockets of the other drivers do not exist.
fn diagnose_drivers(host: &Host) -> Option<Finding> {
    let mut errors = vec![host.num_of_storage_pools().err()];
    if !matches!(host.settings.attachment, Attachment::Bridge(_)) {
        errors.push(host.num_of_networks().err());
        errors.push(host.num_of_nw_filters().err());
    }
    let error = errors
        .into_iter()
        .flatten()
        .find(|error| error.code() == ErrorNumber::SystemError && !host.is_lost())?;
    Some(Finding::problem(
        format!("a modular libvirt daemon is unreachable: {}", error.message().trim()),
        format!("on the hypervisor: {}", Daemons::Modular.get_start_command()),
    ))
}

/// A session's daemon runs as the current user, so that user needs access to /dev/kvm.
fn get_kvm_help(host: &Host) -> &'static str {
    let uri = &host.settings.uri;
    let is_local_session = uri.is_session() && !uri.is_remote();
    match File::options().read(true).write(true).open("/dev/kvm") {
        Err(error) if is_local_session && error.kind() == ErrorKind::PermissionDenied => {
            "sudo usermod -aG kvm \"$USER\", and log in again"
        }
        _ => "enable virtualisation in the hypervisor's firmware, or nested virtualisation if the hypervisor is a VM",
    }
}

fn diagnose_guests(host: &Host, demand: &Demand) -> Result<Vec<Finding>> {
    let selection = accelerator::select_accelerator(host)?;
    let capabilities = match get_domain_capabilities(host, selection.accelerator) {
        Ok(capabilities) => capabilities,
        Err(error) => {
            return Ok(vec![Finding::problem(
                &error.message,
                format_install_help(host, "qemu-system-x86", "qemu-kvm"),
            )]);
        }
    };
    let mut findings = vec![match (selection.kvm_failure, selection.accelerator) {
        (Some(reason), _) => Finding::warning(
            format!("guests are emulated, which is slow. KVM is not used, since {reason}"),
            get_kvm_help(host),
        ),
        (None, Accelerator::Tcg) => Finding::ok("guests are emulated, since `accelerator` is tcg"),
        (None, Accelerator::Kvm) => Finding::ok("guests run on KVM"),
    }];
    if demand.uefi
        && !capabilities
            .find_all("os/enum/value")
            .iter()
            .any(|value| value.text == "efi")
    {
        findings.push(Finding::problem(
            "libvirt finds no UEFI firmware",
            format_install_help(host, "ovmf", "edk2-ovmf"),
        ));
    }
    Ok(findings)
}

fn diagnose_network(host: &Host) -> Option<Finding> {
    match &host.settings.attachment {
        Attachment::Managed(_) if host.settings.uri.is_remote() => None,
        Attachment::Managed(_) => Some(Finding::program("dnsmasq", "dnsmasq-base", "dnsmasq")),
        Attachment::Network(_) => network::validate_external_network(host)
            .err()
            .as_ref()
            .map(build_problem),
        Attachment::Bridge(name) => {
            // Without its interface driver, libvirt returns another error and the bridge is not checked.
            match Interface::lookup_by_name(host, name) {
                Err(error) if error.code() == ErrorNumber::NoInterface => Some(Finding::warning(
                    format!("libvirt finds no bridge `{name}`"),
                    "set `bridge` to a name from `ip link show type bridge` on the hypervisor",
                )),
                _ => None,
            }
        }
    }
}

/// Finds an ancestor of the pool directory for which QEMU's user lacks search permission. An ACL or a supplementary
/// group may still grant it, so the finding is a warning.
fn diagnose_storage(host: &Host) -> Result<Option<Finding>> {
    let dir = match Pool::find_external(host) {
        Ok(existing) => existing.map_or_else(|| host.settings.pool_dir.clone(), |pool| pool.dir),
        Err(error) => return Ok(Some(build_problem(&error))),
    };
    let capabilities = host.get_capabilities().parse_xml("the host's capabilities")?;
    let account = capabilities
        .find_all("host/secmodel/baselabel")
        .into_iter()
        .find_map(|label| {
            let (user, group) = label.text.strip_prefix('+')?.split_once(":+")?;
            Some((user.parse::<u32>().ok()?, group.parse::<u32>().ok()?))
        });
    let Some((user, group)) = account.filter(|(user, _)| *user != 0 && !host.settings.uri.is_remote()) else {
        return Ok(None);
    };
    let is_inaccessible = |dir: &&Path| {
        let Ok(metadata) = dir.metadata() else { return false };
        let search_bit = if metadata.uid() == user {
            0o100
        } else if metadata.gid() == group {
            0o010
        } else {
            0o001
        };
        metadata.mode() & search_bit == 0
    };
    Ok(Path::new(&dir).ancestors().find(is_inaccessible).map(|ancestor| {
        let message = format!(
            "QEMU's user ({user}) lacks search permission on {}, an ancestor of the storage pools",
            ancestor.display()
        );
        Finding::warning(message, format!("sudo setfacl -m u:{user}:x {}", ancestor.display()))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_versions_with_the_revert_regression_get_a_warning() {
        let versions = [11_001_000, 11_002_000, 11_003_001, 11_004_000];
        assert_eq!(
            versions.map(|version| diagnose_snapshots(version).is_some()),
            [false, true, true, false]
        );
    }
}
