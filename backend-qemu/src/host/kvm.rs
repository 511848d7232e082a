//! Probes whether KVM can run a guest.
//!
//! Some nested and software-only KVM implementations open, create a VM and even run a BIOS, by interpreting its
//! instructions. They fail at the first unsupported instruction, early in any real kernel. So the probe guest enters
//! 64-bit mode and executes such instructions. It takes about 50 ms.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use kprov_core::id::ImageId;
use kprov_core::lock::DirectoryLock;
use kprov_core::{Context, Result, fs};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::filesystem::{read_json, write_json};
use crate::options::Arguments;

/// The result of the probe.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KvmStatus {
    #[serde(rename = "Works")]
    Usable,
    Absent,
    #[serde(rename = "Forbidden")]
    PermissionDenied,
    /// The probe guest failed, for the given reason.
    Broken(String),
}

#[derive(Serialize, Deserialize)]
struct CacheEntry {
    /// A digest of the inputs that the status depends on.
    #[serde(rename = "circumstances")]
    cache_key: ImageId,
    #[serde(rename = "verdict")]
    status: KvmStatus,
}

/// Returns the status of KVM, which is cached per boot of the host and build of QEMU.
pub async fn get_status(qemu: &Path, cache_dir: &Path) -> Result<KvmStatus> {
    match File::options().read(true).write(true).open("/dev/kvm") {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(KvmStatus::PermissionDenied),
        Err(_) => return Ok(KvmStatus::Absent),
        Ok(_) => {}
    }
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let qemu_ctime = qemu
        .metadata()
        .context(format_args!("inspecting {}", qemu.display()))?
        .ctime();
    let cache_key = ImageId::of(&(boot_id, qemu.to_string_lossy(), qemu_ctime, env!("CARGO_PKG_VERSION")));

    let directory = cache_dir.join("kvm");
    let _lock = DirectoryLock::create_and_acquire(&directory).await?;
    let cache_file = directory.join("verdict.json");
    if let Ok(Some(entry)) = read_json::<CacheEntry>(&cache_file)
        && entry.cache_key == cache_key
    {
        return Ok(entry.status);
    }
    let status = run_probe(qemu, &directory, "kvm", "host").await?;
    write_json(
        &cache_file,
        &CacheEntry {
            cache_key,
            status: status.clone(),
        },
    )?;
    Ok(status)
}

const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
/// `isa-debug-exit` makes QEMU exit with twice the value that the guest wrote, plus one.
const SUCCESS_EXIT_CODE: i32 = 2 * 0x2a + 1;

async fn run_probe(qemu: &Path, directory: &Path, accelerator: &'static str, cpu: &'static str) -> Result<KvmStatus> {
    let firmware = directory.join("trial.rom");
    fs::write_private(&firmware, build_probe_firmware())?;
    let mut arguments = Arguments::without_defaults();
    arguments
        .add("-machine", "q35")
        .add("-accel", accelerator)
        .add("-cpu", cpu)
        .add("-m", "16")
        .add_flag("-no-reboot");
    arguments
        .add_verbatim("-bios", firmware.display())
        .add("-device", "isa-debug-exit,iobase=0xf4");

    let mut command = Command::new(qemu);
    command
        .args(arguments.as_slice())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    // In kprov's process group, Ctrl-C would terminate the guest, and that result would be cached.
    command.process_group(0);
    let mut guest = kill_on_parent_exit(&mut command)
        .spawn()
        .context(format_args!("starting {}", qemu.display()))?;
    let mut stderr_lines = BufReader::new(guest.stderr.take().expect("stderr is piped")).lines();
    let wait_for_result = async {
        let mut last_message = "the guest crashed".to_owned();
        while let Ok(Some(line)) = stderr_lines.next_line().await {
            // After these errors, QEMU pauses the guest and does not exit.
            if line.starts_with("KVM") || line.starts_with("error: kvm run failed") {
                return KvmStatus::Broken(line);
            }
            last_message = line;
        }
        let is_success = guest
            .wait()
            .await
            .is_ok_and(|status| status.code() == Some(SUCCESS_EXIT_CODE));
        if is_success {
            KvmStatus::Usable
        } else {
            KvmStatus::Broken(last_message)
        }
    };
    let status = tokio::time::timeout(PROBE_TIMEOUT, wait_for_result).await;
    guest.kill().await.ok();
    Ok(status.unwrap_or_else(|_| KvmStatus::Broken("the guest hung".to_owned())))
}

/// A guest that KVM has stopped would never exit if kprov were killed during the probe.
#[expect(
    unsafe_code,
    reason = "the standard library has no safe way to set the parent-death signal"
)]
fn kill_on_parent_exit(command: &mut Command) -> &mut Command {
    let pre_exec_hook = || {
        Ok(rustix::process::set_parent_process_death_signal(Some(
            rustix::process::Signal::KILL,
        ))?)
    };
    // SAFETY: the closure makes one system call.
    unsafe { command.kill_on_drop(true).pre_exec(pre_exec_hook) }
}

/// Builds a 64 KiB ROM, which a PC maps at 0xf0000.
fn build_probe_firmware() -> Vec<u8> {
    let real_mode: &[&[u8]] = &[
        &[0xc7, 0x06, 0x00, 0x10, 0x03, 0x20], // mov word [0x1000], 0x2003: three levels of
        &[0xc7, 0x06, 0x00, 0x20, 0x03, 0x30], // mov word [0x2000], 0x3003: page tables, which
        &[0xc7, 0x06, 0x00, 0x30, 0x83, 0x00], // mov word [0x3000], 0x83: map the first 2 MiB
        &[0x66, 0xb8, 0x00, 0x10, 0x00, 0x00], // mov eax, 0x1000
        &[0x0f, 0x22, 0xd8],                   // mov cr3, eax
        &[0xb8, 0x20, 0x02],                   // mov ax, PAE | OSFXSR
        &[0x0f, 0x22, 0xe0],                   // mov cr4, eax
        &[0x66, 0xb9, 0x80, 0x00, 0x00, 0xc0], // mov ecx, EFER
        &[0x0f, 0x32],                         // rdmsr
        &[0x80, 0xcc, 0x01],                   // or ah, LME
        &[0x0f, 0x30],                         // wrmsr
        &[0x2e, 0x0f, 0x01, 0x16, 0x00, 0x01], // lgdt cs:[0x100]
        &[0x66, 0xb8, 0x03, 0x00, 0x00, 0x80], // mov eax, PG | MP | PE
        &[0x0f, 0x22, 0xc0],                   // mov cr0, eax
        &[0x66, 0xea, 0x80, 0x00, 0x0f, 0x00, 0x08, 0x00], // jmp 8:0xf0080
    ];
    let long_mode: &[&[u8]] = &[
        &[0xbf, 0x00, 0x40, 0x00, 0x00], // mov edi, 0x4000
        &[0xf0, 0x48, 0x0f, 0xc7, 0x0f], // lock cmpxchg16b [rdi]
        &[0xf3, 0x48, 0x0f, 0xb8, 0xc7], // popcnt rax, rdi
        &[0x66, 0x0f, 0xd4, 0xc1],       // paddq xmm0, xmm1
        &[0xb0, 0x2a],                   // mov al, 0x2a
        &[0xe6, 0xf4],                   // out 0xf4, al
    ];
    let descriptors: &[&[u8]] = &[
        &[0x0f, 0x00, 0x00, 0x01, 0x0f, 0x00, 0x00, 0x00], // the table's limit and address, in its unused first entry
        &[0x00, 0x00, 0x00, 0x00, 0x00, 0x9b, 0x20, 0x00], // a 64-bit code segment
    ];
    let reset: &[&[u8]] = &[&[0xea, 0x00, 0x00, 0x00, 0xf0]]; // jmp 0xf000:0

    let mut rom = Vec::new();
    for (offset, part) in [
        (0, real_mode),
        (0x80, long_mode),
        (0x100, descriptors),
        (0xfff0, reset),
        (0x10000, &[]),
    ] {
        rom.resize(offset, 0);
        rom.extend(part.concat());
    }
    rom
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    #[ignore = "needs QEMU"]
    async fn probe_fails_if_the_cpu_lacks_an_instruction() {
        let qemu = Path::new(crate::host::QEMU_PROGRAM);
        let directory = tempfile::tempdir().unwrap();
        assert_eq!(
            run_probe(qemu, directory.path(), "tcg", "Nehalem").await.unwrap(),
            KvmStatus::Usable
        );
        let status_without_cx16 = run_probe(qemu, directory.path(), "tcg", "Nehalem,-cx16").await.unwrap();
        assert_eq!(status_without_cx16, KvmStatus::Broken("the guest crashed".to_owned()));
    }
}
