//! Selects KVM or emulation. libvirt may offer a KVM that cannot run guests, so a small probe guest tests it.

use std::path::Path;
use std::time::{Duration, Instant};

use kprov_core::id::{ClusterId, sha256};
use kprov_core::xml::Element;
use kprov_core::{Result, fs};
use virt::domain::Domain;
use virt::sys;

use crate::connection::{Host, LibvirtResultExt, XmlResultExt};
use crate::hardware::{self, ARCHITECTURE};
use crate::identity;
use crate::settings::{Accelerator, AcceleratorSelection};

/// The BIOS needs a fraction of this CPU time, even emulated. A KVM that interprets guest instructions needs seconds,
/// and stops at the first unsupported one. CPU time, unlike wall-clock time, does not depend on the host's load.
const MAX_PROBE_CPU_TIME: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
const PROBE_INTERVAL: Duration = Duration::from_millis(25);
const PROBE_CACHE_TTL: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, PartialEq, Eq)]
enum ProbeResult {
    Passed,
    Failed(&'static str),
    NotStarted(String),
}

/// Selects the accelerator. The result is cached for the lifetime of the provider.
pub fn select_accelerator(host: &Host) -> Result<AcceleratorSelection> {
    let mut cached = host.selection.lock();
    if let Some(selection) = &*cached {
        return Ok(selection.clone());
    }
    let selection = match host.settings.accelerator {
        Some(accelerator) => AcceleratorSelection {
            accelerator,
            kvm_failure: None,
        },
        None => {
            let kvm_failure = probe_kvm(host)?;
            let accelerator = if kvm_failure.is_some() {
                Accelerator::Tcg
            } else {
                Accelerator::Kvm
            };
            AcceleratorSelection {
                accelerator,
                kvm_failure,
            }
        }
    };
    *cached = Some(selection.clone());
    Ok(selection)
}

/// Returns the reason why KVM is unusable, or `None` if it works.
fn probe_kvm(host: &Host) -> Result<Option<String>> {
    let capabilities = host.get_capabilities().parse_xml("the host's capabilities")?;
    let offers_kvm = |arch: &&Element| {
        arch.find_value("@name") == Some(ARCHITECTURE)
            && arch
                .find_all("domain")
                .iter()
                .any(|kind| kind.find_value("@type") == Some("kvm"))
    };
    if !capabilities.find_all("guest/arch").iter().any(offers_kvm) {
        return Ok(Some("libvirt does not offer the kvm domain type".to_owned()));
    }
    let version = host.get_hyp_version().with_operation("reading QEMU's version")?;
    let key = sha256(format!("{} {version}", identity::get_identity(host, &capabilities)?));
    let file = host.settings.cache_dir.join(format!("kvm-{key:.16}.json"));
    if let Some(failure) = read_cached_result(&file) {
        return Ok(failure);
    }
    let failure = match retry_probe(|| run_probe(host))? {
        ProbeResult::Passed => None,
        ProbeResult::Failed(reason) => Some(reason.to_owned()),
        // The cause may be transient, so it is not cached.
        ProbeResult::NotStarted(cause) => return Ok(Some(format!("the probe guest does not start: {cause}"))),
    };
    if let Err(error) = fs::write_private(&file, serde_json::Value::from(failure.clone()).to_string()) {
        tracing::debug!("cannot cache the result of the KVM probe: {error}");
    }
    Ok(failure)
}

/// Repeats a probe that does not pass, since a domain that is defined as emulated stays emulated.
fn retry_probe(mut run_attempt: impl FnMut() -> Result<ProbeResult>) -> Result<ProbeResult> {
    match run_attempt()? {
        ProbeResult::Passed => Ok(ProbeResult::Passed),
        ProbeResult::Failed(_) | ProbeResult::NotStarted(_) => run_attempt(),
    }
}

fn run_probe(host: &Host) -> Result<ProbeResult> {
    let probe = match Domain::create_xml(host, &build_probe_xml().to_string(), sys::VIR_DOMAIN_START_AUTODESTROY) {
        Err(error) if !host.is_lost() => return Ok(ProbeResult::NotStarted(error.message().trim().to_owned())),
        started => started.with_operation("probing KVM")?,
    };
    let failure = monitor_probe(&probe);
    probe.destroy().ok();
    Ok(failure?.map_or(ProbeResult::Passed, ProbeResult::Failed))
}

fn read_cached_result(file: &Path) -> Option<Option<String>> {
    let age = file.metadata().ok()?.modified().ok()?.elapsed().ok()?;
    serde_json::from_slice(&std::fs::read(file).ok()?)
        .ok()
        .filter(|_| age < PROBE_CACHE_TTL)
}

/// A guest without a boot device. Its BIOS runs to the end and reboots, which destroys the domain. Closing the
/// connection also destroys it, so it cannot leak.
fn build_probe_xml() -> Element {
    Element::new("domain")
        .with_attribute("type", Accelerator::Kvm.as_domain_type())
        .with_children([
            Element::new("name").with_text(format_args!("kprov-probe-{}", ClusterId::random().short())),
            Element::new("memory").with_attribute("unit", "MiB").with_text(32),
            hardware::build_os().with_child(Element::new("bios").with_attribute("rebootTimeout", 0)),
            Element::new("cpu").with_attribute("mode", "host-passthrough"),
            Element::new("on_reboot").with_text("destroy"),
            hardware::build_minimal_devices(),
        ])
}

fn monitor_probe(probe: &Domain) -> Result<Option<&'static str>> {
    let started = Instant::now();
    let mut cpu_at_start = None;
    let mut was_paused = false;
    while started.elapsed() < PROBE_TIMEOUT {
        let info = match probe.get_info() {
            Ok(info) if info.state != sys::VIR_DOMAIN_SHUTOFF => info,
            Ok(_) => return Ok(None),
            // Reading a domain that is shutting down fails with several error codes.
            Err(_) if probe.get_state().ignore_not_found("probing KVM")?.is_none() => return Ok(None),
            Err(_) => continue,
        };
        let cpu = info.cpu_time.saturating_sub(*cpu_at_start.get_or_insert(info.cpu_time));
        if Duration::from_nanos(cpu) > MAX_PROBE_CPU_TIME {
            return Ok(Some("KVM runs the probe guest more slowly than emulation does"));
        }
        // A guest that finishes normally is also paused briefly.
        let paused = info.state == sys::VIR_DOMAIN_PAUSED;
        if paused && was_paused {
            return Ok(Some("the probe guest stops with an error"));
        }
        was_paused = paused;
        std::thread::sleep(if paused { PROBE_INTERVAL * 40 } else { PROBE_INTERVAL });
    }
    Ok(Some("the probe guest hangs"))
}

#[cfg(test)]
mod tests {
    use super::ProbeResult::{Failed, NotStarted, Passed};
    use super::*;

    #[test]
    fn probe_is_repeated_once_after_a_failure() {
        let cases = [
            (vec![Passed], Passed),
            (vec![Failed("slow"), Passed], Passed),
            (vec![NotStarted("busy".to_owned()), Passed], Passed),
            (vec![Failed("slow"), Failed("hangs")], Failed("hangs")),
        ];
        for (attempts, expected) in cases {
            let mut attempts = attempts.into_iter();
            assert_eq!(retry_probe(|| Ok(attempts.next().unwrap())), Ok(expected));
        }
    }
}
