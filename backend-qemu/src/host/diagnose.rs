//! The checks of `kprov doctor` for this host.

use std::path::Path;

use kprov_core::provider::{Demand, Finding, Severity};
use kprov_core::size::Size;
use kprov_core::{Error, Result, process};
use tokio::process::Command;

use super::kvm::KvmStatus;
use super::{Host, firmware, get_install_command, read_meminfo_mib, read_total_memory_mib};
use crate::settings::Accelerator;

/// The first version with the `stream` netdev.
const MIN_QEMU_VERSION: (u32, u32) = (7, 2);
/// The approximate amount that a node writes to its disk while its cluster is created.
const MIB_WRITTEN_PER_MACHINE: u64 = 512;

impl Host {
    /// Checks QEMU, KVM, firmware, memory and disk space against `demand`.
    pub async fn diagnose(&self, demand: &Demand, data_dir: &Path) -> Vec<Finding> {
        let mut findings = Vec::new();
        match self.find_qemu() {
            Ok(qemu) => {
                findings.push(check_qemu(&qemu).await.unwrap_or_else(convert_to_finding));
                findings.push(self.check_acceleration().await.unwrap_or_else(convert_to_finding));
                if demand.uefi {
                    findings.push(firmware::find_uefi(&qemu).map_or_else(convert_to_finding, |uefi| {
                        Finding::ok(format!("UEFI firmware is at {}", uefi.executable.filename.display()))
                    }));
                }
            }
            Err(error) => findings.push(convert_to_finding(error)),
        }
        findings.push(Finding::program("qemu-img", "qemu-utils", "qemu-img"));
        if let Some(finding) = check_memory(demand) {
            findings.push(finding);
        }
        if let Some(finding) = check_disk_space(demand, data_dir) {
            findings.push(finding);
        }
        findings
    }

    async fn check_acceleration(&self) -> Result<Finding> {
        if self.settings.accelerator == Some(Accelerator::Tcg) {
            return Ok(Finding::ok("guests are emulated, because `accelerator: tcg` is set"));
        }
        let enable_help = "enable virtualisation in the firmware, or nested virtualisation if this host is itself a VM";
        let (cause, fix) = match self.get_kvm_status().await? {
            KvmStatus::Usable => return Ok(Finding::ok("KVM runs guests")),
            KvmStatus::Absent => ("this host has no KVM".to_owned(), enable_help),
            KvmStatus::PermissionDenied => (
                "the current user has no permission to open /dev/kvm".to_owned(),
                "sudo usermod -aG kvm \"$USER\", and log in again",
            ),
            KvmStatus::Broken(failure) => (format!("KVM does not run a probe guest ({failure})"), enable_help),
        };
        Ok(match self.settings.accelerator {
            Some(_) => Finding::problem(format!("`accelerator: kvm` is set, but {cause}"), fix),
            None => Finding::warning(format!("guests are emulated, which is slow: {cause}"), fix),
        })
    }
}

fn convert_to_finding(error: Error) -> Finding {
    Finding {
        severity: Severity::Problem,
        message: error.message.clone(),
        fix: error.fix.clone(),
    }
}

async fn check_qemu(qemu: &Path) -> Result<Finding> {
    let run_qemu = async |args: &[&str]| {
        // In kprov's process group, Ctrl-C would terminate QEMU, which would be reported as a broken installation.
        process::run(Command::new(qemu).args(args).process_group(0))
            .await
            .map_err(|error| error.fix(get_install_command()))
    };
    let Some(version @ (major, minor)) = parse_version(&run_qemu(&["--version"]).await?) else {
        return Ok(Finding::problem(
            format!("{} is not QEMU", qemu.display()),
            get_install_command(),
        ));
    };
    if version < MIN_QEMU_VERSION {
        let help = format!("install QEMU {}.{} or later", MIN_QEMU_VERSION.0, MIN_QEMU_VERSION.1);
        return Ok(Finding::problem(format!("QEMU {major}.{minor} is too old"), help));
    }
    if !run_qemu(&["-machine", "none", "-netdev", "help"])
        .await?
        .lines()
        .any(|kind| kind == "user")
    {
        return Ok(Finding::problem(
            format!("{} was built without libslirp", qemu.display()),
            get_install_command(),
        ));
    }
    Ok(Finding::ok(format!("QEMU {major}.{minor} is at {}", qemu.display())))
}

fn parse_version(banner: &str) -> Option<(u32, u32)> {
    let mut numbers = banner
        .strip_prefix("QEMU emulator version ")?
        .split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn check_memory(demand: &Demand) -> Option<Finding> {
    let total = read_total_memory_mib()?;
    let [required, total, free] =
        [demand.memory_mib, total, read_meminfo_mib("MemAvailable:")?.min(total)].map(Size::from_mib);
    Some(if required > total {
        let message = format!("the machines need {required} of memory, and this host has {total}");
        Finding::problem(message, "configure fewer or smaller machines")
    } else if required > free {
        let message = format!("the machines can use {required} of memory, and {free} is free");
        Finding::warning(
            message,
            "stop other programs or clusters, or configure smaller machines",
        )
    } else {
        Finding::ok(format!("{free} of memory is free"))
    })
}

fn check_disk_space(demand: &Demand, data_dir: &Path) -> Option<Finding> {
    let directory = data_dir.ancestors().find(|directory| directory.exists())?;
    if rustix::fs::access(directory, rustix::fs::Access::WRITE_OK).is_err() {
        let message = format!("the current user cannot write to {}", directory.display());
        return Some(Finding::problem(message, "set KPROV_HOME to a writable directory"));
    }
    let statistics = rustix::fs::statvfs(directory).ok()?;
    let free_mib = statistics.f_bavail.saturating_mul(statistics.f_frsize) >> 20;
    let free = format!("{} GiB is free in {}", free_mib >> 10, directory.display());
    let fix = "free disk space, or set KPROV_HOME to a directory on a larger disk";
    Some(if free_mib < u64::from(demand.machines) * MIB_WRITTEN_PER_MACHINE {
        Finding::problem(
            format!("{free}, which is too little for {} machines", demand.machines),
            fix,
        )
    } else if free_mib >> 10 < demand.disk_gib {
        Finding::warning(
            format!("the machines' disks can grow to {} GiB, and {free}", demand.disk_gib),
            fix,
        )
    } else {
        Finding::ok(free)
    })
}
