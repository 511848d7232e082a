//! Starts a machine's systemd in new namespaces. Both stages run in the single-threaded `kprov-native` process.
//!
//! A machine has no block device, a read-only `/sys`, no writable sysctl outside its network namespace, and no
//! capability to set the clock, load modules or reboot.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use kprov_core::{Context, Result};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::{CapabilitySet, UnshareFlags, move_into_link_name_space, remove_capability_from_bounding_set};

use crate::cgroup::Cgroup;
use crate::machine::Machine;
use crate::system::{create_directory, create_symlink, read_file, run_command, write_file};
use crate::{guest, network};

/// The kubelet exits unless it reads these values, so each is a private file mounted over the host's sysctl.
const KUBELET_SYSCTLS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

/// Names with major and minor numbers. `kmsg` and `console` are the null device.
const DEVICES: [(&str, u32, u32); 8] = [
    ("null", 1, 3),
    ("kmsg", 1, 3),
    ("console", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
];

const DROPPED_CAPABILITIES: [CapabilitySet; 5] = [
    CapabilitySet::SYS_BOOT,
    CapabilitySet::SYS_MODULE,
    CapabilitySet::SYS_RAWIO,
    CapabilitySet::SYS_TIME,
    CapabilitySet::SYSLOG,
];

/// The first stage: creates the network and PID namespaces, and spawns the second stage as PID 1.
pub fn launch_machine(machine: &Machine) -> Result<()> {
    let open_namespace = || File::open("/proc/self/ns/net").context("opening the network namespace");
    let enter_namespace = |file: &File| move_into_link_name_space(file.as_fd(), None).context("entering a namespace");
    let host_namespace = open_namespace()?;
    unshare_namespaces(UnshareFlags::NEWNET)?;
    write_file("/proc/sys/net/ipv4/ip_forward", "1")?;
    let machine_namespace = open_namespace()?;

    enter_namespace(&host_namespace)?;
    let namespace_path = format!("/proc/{}/fd/{}", std::process::id(), machine_namespace.as_raw_fd());
    network::create_veth(&machine.spec.machine, machine.spec.mac, Path::new(&namespace_path))?;
    enter_namespace(&machine_namespace)?;

    unshare_namespaces(UnshareFlags::NEWPID)?;
    let mut second_stage = Command::new(machine.host.launcher_link());
    second_stage
        .arg("init")
        .arg(&machine.directory)
        .spawn()
        .context("starting the second stage")?;
    Ok(())
}

/// The second stage: mounts the root file system and executes systemd. It returns only on failure.
pub fn execute_init(machine: &Machine) -> Result<()> {
    rustix::process::setsid().context("creating a session")?;
    rustix::process::umask(Mode::from_raw_mode(0o022));
    machine.cgroup.join()?;
    unshare_namespaces(UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC | UnshareFlags::NEWCGROUP)?;
    set_propagation(MountPropagationFlags::PRIVATE)?;

    std::env::set_current_dir(&machine.directory).context("entering the machine's directory")?;
    guest::create_file_system(machine)?;
    mount_root()?;
    std::env::set_current_dir("root").context("entering the root file system")?;
    mount_proc()?;
    mount_sys(&machine.cgroup)?;
    mount_dev()?;
    rustix::process::pivot_root(".", ".").context("changing the root mount")?;
    mount::unmount(".", UnmountFlags::DETACH).context("unmounting the old root")?;
    std::env::set_current_dir("/").context("entering the new root")?;
    set_propagation(MountPropagationFlags::SHARED)?;

    for capability in DROPPED_CAPABILITIES {
        remove_capability_from_bounding_set(capability).context(format_args!("dropping {capability:?}"))?;
    }
    let mut systemd = Command::new("/usr/lib/systemd/systemd");
    if machine.cgroup.unified_directory().is_none() {
        systemd.args([
            "SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1",
            "systemd.unified_cgroup_hierarchy=0",
        ]);
    }
    systemd
        .env_clear()
        .env("container", "other")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    Err(systemd.exec()).context("executing systemd")
}

#[expect(unsafe_code, reason = "rustix has no safe form of unshare")]
fn unshare_namespaces(flags: UnshareFlags) -> Result<()> {
    // SAFETY: only `UnshareFlags::FILES` can invalidate file descriptors, and no caller passes it.
    unsafe { rustix::thread::unshare_unsafe(flags) }.context(format_args!("unsharing {flags:?}"))
}

fn set_propagation(propagation: MountPropagationFlags) -> Result<()> {
    mount::mount_change("/", propagation | MountPropagationFlags::REC).context("changing the mount propagation")
}

fn mount_file_system(file_system: &str, target: &str, flags: MountFlags, options: &str) -> Result<()> {
    create_directory(target)?;
    let options = CString::new(options).context("encoding mount options")?;
    mount::mount(file_system, target, file_system, flags, options.as_c_str())
        .context(format_args!("mounting {file_system} at {target}"))
}

fn mount_tmpfs(target: &str) -> Result<()> {
    mount_file_system("tmpfs", target, MountFlags::empty(), "mode=755")
}

fn mount_bind(source: &str, target: &str) -> Result<()> {
    mount::mount_bind(source, target).context(format_args!("bind-mounting {source} at {target}"))
}

fn remount_read_only(target: &str) -> Result<()> {
    mount::mount_remount(target, MountFlags::BIND | MountFlags::RDONLY, "")
        .context(format_args!("remounting {target} read-only"))
}

fn mount_root() -> Result<()> {
    mount_file_system(
        "overlay",
        "root",
        MountFlags::empty(),
        "lowerdir=adaptations:image,upperdir=upper,workdir=work",
    )?;
    for name in ["containerd", "kubelet"] {
        create_directory(format!("root/var/lib/{name}"))?;
        mount_bind(name, &format!("root/var/lib/{name}"))?;
    }
    mount_tmpfs("root/run")?;
    // The image's initramfs does this when a seed disk replaces cloud-init.
    run_command(Command::new("cp").args(["-a", "root/usr/lib/kprov/run-seeded/.", "root/run"]))?;
    if Path::new("image/var/lib/containerd").exists() {
        let target = format!("root{}", guest::IMAGE_CONTAINERD_DIRECTORY);
        create_directory(&target)?;
        mount_bind("image/var/lib/containerd", &target)?;
        remount_read_only(&target)?;
    }
    Ok(())
}

fn mount_proc() -> Result<()> {
    mount_file_system("proc", "proc", MountFlags::empty(), "")?;
    mount_bind("proc/sys", "proc/sys")?;
    mount_bind("proc/sys/net", "proc/sys/net")?;
    remount_read_only("proc/sys")?;
    let boot_id = read_file("proc/sys/kernel/random/uuid")?;
    for (index, (key, value)) in KUBELET_SYSCTLS
        .into_iter()
        .chain([("kernel/random/boot_id", boot_id.trim())])
        .enumerate()
    {
        let source = format!("run/sysctl-{index}");
        write_file(&source, format!("{value}\n"))?;
        mount_bind(&source, &format!("proc/sys/{key}"))?;
    }
    Ok(())
}

/// In the cgroup namespace, the root of each mount is the machine's own cgroup.
fn mount_sys(cgroup: &Cgroup) -> Result<()> {
    mount_file_system("sysfs", "sys", MountFlags::RDONLY, "")?;
    if cgroup.unified_directory().is_some() {
        return mount_file_system("cgroup2", "sys/fs/cgroup", MountFlags::empty(), "");
    }
    mount_tmpfs("sys/fs/cgroup")?;
    for controllers in cgroup.entries.iter().map(|entry| entry.controllers.as_str()) {
        let (file_system, name, options) = match controllers.strip_prefix("name=") {
            Some(name) => ("cgroup", name, format!("none,{controllers}")),
            None if controllers.is_empty() => ("cgroup2", "unified", String::new()),
            None => ("cgroup", controllers, controllers.to_owned()),
        };
        mount_file_system(
            file_system,
            &format!("sys/fs/cgroup/{name}"),
            MountFlags::empty(),
            &options,
        )?;
    }
    Ok(())
}

fn mount_dev() -> Result<()> {
    mount_tmpfs("dev")?;
    let umask = rustix::process::umask(Mode::empty());
    for (name, major, minor) in DEVICES {
        let path = format!("dev/{name}");
        let mode = Mode::from_raw_mode(0o666);
        mknodat(CWD, &path, FileType::CharacterDevice, mode, makedev(major, minor))
            .context(format_args!("creating {path}"))?;
    }
    rustix::process::umask(umask);
    mount_file_system("devpts", "dev/pts", MountFlags::empty(), "newinstance,ptmxmode=666")?;
    create_symlink("pts/ptmx", "dev/ptmx")?;
    mount_file_system("tmpfs", "dev/shm", MountFlags::empty(), "")
}
