//! A machine's files, and the adaptations that an image needs in order to run on a shared kernel.
//!
//! Paths are relative to the machine's directory, which is the working directory.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use kprov_core::guest::GuestFile;
use kprov_core::provider::BootData;
use kprov_core::{Context, Error, Result, fs};

use crate::image::image_directory;
use crate::machine::Machine;
use crate::system::{create_directory, create_symlink, write_file};

/// Where a machine sees the read-only containerd directory of its image.
pub const IMAGE_CONTAINERD_DIRECTORY: &str = "/run/image-containerd";

/// These manage devices, modules, the clock or kernel-wide sysctls.
const MASKED_UNITS: [&str; 14] = [
    "kmod-static-nodes.service",
    "kprov-grow-root.service",
    "kprov-late.timer",
    "kprov-power-button.service",
    "open-vm-tools.service",
    "systemd-binfmt.service",
    "systemd-journald-audit.socket",
    "systemd-modules-load.service",
    "systemd-sysctl.service",
    "systemd-timesyncd.service",
    "systemd-udev-trigger.service",
    "systemd-udevd-control.socket",
    "systemd-udevd-kernel.socket",
    "systemd-udevd.service",
];

/// Without CAP_SYS_RESOURCE runc cannot lower `oom_score_adj`, and systemd manages cgroup v1 unreliably. The script
/// runs before each start of containerd, since an upgrade or a registry setting rewrites the files.
const ADAPT_CONTAINERD: &str = include_str!("scripts/adapt-containerd.sh");

/// Creates the overlay's layers, unless an earlier boot has.
pub fn create_file_system(machine: &Machine) -> Result<()> {
    if Path::new("root").exists() {
        return Ok(());
    }
    let BootData::CloudInit(boot_data) = &machine.spec.boot else {
        return Err(Error::unsupported("the native backend boots no Ignition guest"));
    };
    create_symlink(image_directory(&machine.host, machine.spec.image), "image")?;
    write_guest_files("upper", &boot_data.files)?;
    write_guest_files("adaptations", &list_adaptations())?;
    for unit in MASKED_UNITS {
        create_symlink("/dev/null", format!("adaptations/etc/systemd/system/{unit}"))?;
    }
    link_containerd_data(Path::new(""))?;
    for directory in ["work", "kubelet", "root"] {
        create_directory(directory)?;
    }
    Ok(())
}

fn list_adaptations() -> [GuestFile; 7] {
    [
        GuestFile::program("/usr/local/sbin/modprobe", "#!/bin/sh\n"),
        GuestFile::program("/usr/local/sbin/sysctl", "#!/bin/sh\n"),
        // kprov sets the clock after a pause, but the host's clock has not stopped.
        GuestFile::program(
            "/usr/local/sbin/date",
            "#!/bin/sh\n[ \"$1\" = -s ] || exec /usr/bin/date \"$@\"\n",
        ),
        GuestFile::program("/usr/local/sbin/adapt-containerd", ADAPT_CONTAINERD),
        GuestFile::new(
            "/etc/systemd/system/containerd.service.d/native.conf",
            "[Service]\nExecStartPre=/usr/local/sbin/adapt-containerd\n",
        ),
        GuestFile::new(
            "/etc/default/kubelet",
            "KUBELET_EXTRA_ARGS=--cgroup-driver=cgroupfs --fail-cgroupv1=false\n",
        ),
        // There is no kubepods.slice for `kprov stop` to kill, so systemd has to kill the pods when it shuts down.
        GuestFile::new(
            "/etc/systemd/system.conf.d/native.conf",
            "[Manager]\nDefaultTimeoutStopSec=5\n",
        ),
    ]
}

fn write_guest_files(layer: &str, files: &[GuestFile]) -> Result<()> {
    for file in files {
        let path = Path::new(layer).join(file.path.trim_start_matches('/'));
        if let Some(parent) = path.parent() {
            create_directory(parent)?;
        }
        write_file(&path, &file.content)?;
        std::fs::set_permissions(&path, Permissions::from_mode(file.mode))
            .context(format_args!("setting the mode of {}", file.path))?;
    }
    Ok(())
}

/// An overlay cannot be the upper layer of containerd's overlays, so containerd gets a directory of its own. Blobs and
/// committed snapshots are immutable, and become symlinks into the image. The other files are copied.
fn link_containerd_data(relative_directory: &Path) -> Result<()> {
    let destination = Path::new("containerd").join(relative_directory);
    create_directory(&destination)?;
    let is_immutable = relative_directory.ends_with("snapshots") || relative_directory.ends_with("blobs/sha256");
    for source in fs::entries(&Path::new("image/var/lib/containerd").join(relative_directory))? {
        let name = source.file_name().unwrap_or_default();
        if is_immutable {
            let target = Path::new(IMAGE_CONTAINERD_DIRECTORY)
                .join(relative_directory)
                .join(name);
            create_symlink(target, destination.join(name))?;
        } else if source.is_dir() {
            link_containerd_data(&relative_directory.join(name))?;
        } else {
            std::fs::copy(&source, destination.join(name)).context(format_args!("copying {}", source.display()))?;
        }
    }
    Ok(())
}
