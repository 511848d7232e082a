//! This host as a hypervisor.

mod diagnose;
pub mod firmware;
mod kvm;

use std::path::{Path, PathBuf};

use kprov_core::id::ImageId;
use kprov_core::{Error, Result, process};
use tokio::sync::OnceCell;

use crate::settings::{Accelerator, Settings};

const QEMU_PROGRAM: &str = "qemu-system-x86_64";
/// The path of QEMU on RHEL and its rebuilds.
const RHEL_QEMU_PATH: &str = "/usr/libexec/qemu-kvm";

/// This host's QEMU installation and the backend's settings.
#[derive(Debug)]
pub struct Host {
    pub settings: Settings,
    cache_dir: PathBuf,
    kvm: OnceCell<kvm::KvmStatus>,
}

impl Host {
    pub fn new(settings: Settings, cache_dir: &Path) -> Self {
        Self {
            settings,
            cache_dir: cache_dir.to_owned(),
            kvm: OnceCell::new(),
        }
    }

    /// Returns the path of the QEMU executable.
    pub fn find_qemu(&self) -> Result<PathBuf> {
        match &self.settings.program {
            Some(program) if program.is_file() => Ok(program.clone()),
            Some(program) => Err(Error::bad_input(format!("{} is not a program", program.display()))
                .at(["program"])
                .fix(format!(
                    "set `program` to the path of {QEMU_PROGRAM}, or remove the key"
                ))),
            None => process::find(QEMU_PROGRAM)
                .or_else(|| Some(PathBuf::from(RHEL_QEMU_PATH)).filter(|program| program.is_file()))
                .ok_or_else(|| Error::failed(format!("{QEMU_PROGRAM} is not installed")).fix(get_install_command())),
        }
    }

    async fn get_kvm_status(&self) -> Result<&kvm::KvmStatus> {
        self.kvm
            .get_or_try_init(|| async { kvm::get_status(&self.find_qemu()?, &self.cache_dir).await })
            .await
    }

    /// Returns the configured accelerator, or else KVM if it is usable.
    pub async fn select_accelerator(&self) -> Result<Accelerator> {
        Ok(match self.settings.accelerator {
            Some(forced) => forced,
            // A host without QEMU can still be described, diagnosed and cleaned up.
            None if self.find_qemu().is_ok() && *self.get_kvm_status().await? == kvm::KvmStatus::Usable => {
                Accelerator::Kvm
            }
            None => Accelerator::Tcg,
        })
    }
}

fn get_install_command() -> String {
    process::install_command("qemu-system-x86 qemu-utils", "qemu-kvm qemu-img")
}

/// Derives the identity from the machine id, which is stable across reboots and renames, and is hashed as machine-id(5)
/// requires. All hosts without one, such as containers, have the same identity.
pub fn get_identity() -> String {
    let machine_id = std::fs::read_to_string("/etc/machine-id").unwrap_or_default();
    format!("qemu:{}", ImageId::of(&("kprov", machine_id.trim())))
}

/// Returns the total memory, or the cgroup's memory limit if that is lower.
pub fn read_total_memory_mib() -> Option<u64> {
    let limit = std::fs::read_to_string("/sys/fs/cgroup/memory.max").unwrap_or_default();
    let limit_mib = limit.trim().parse().map_or(u64::MAX, |bytes: u64| bytes >> 20);
    Some(read_meminfo_mib("MemTotal:")?.min(limit_mib))
}

fn read_meminfo_mib(key: &str) -> Option<u64> {
    let meminfo = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kib: u64 = meminfo
        .lines()
        .find_map(|line| line.strip_prefix(key))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()?;
    Some(kib >> 10)
}
