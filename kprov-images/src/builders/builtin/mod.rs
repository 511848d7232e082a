//! The built-in base image: Debian 13, configured to boot fast.
//!
//! The scripts in `guest/` run in the new system, with its own tools. Their bytes are inputs of the image's id.

use std::collections::BTreeSet;
use std::path::PathBuf;

use kprov_core::id::ImageId;
use kprov_core::provider::{EMULATED_SMBIOS_FAMILY, Finding};
use kprov_core::{Result, process, progress};
use kprov_model::layout::Mirrors;
use tokio::process::Command;

use crate::cache::StagingEntry;
use crate::sources::context::SourceContext;
use crate::sources::debian::build_directory::BuildDirectory;
use crate::sources::debian::mmdebstrap::SUITE;
use crate::sources::debian::{apt_sources, prerequisites, validation};

const PACKAGES: [&str; 27] = [
    // To boot, and to create the disk.
    "busybox-static",
    "e2fsprogs",
    "fdisk",
    "grub-efi-amd64-bin",
    "grub-pc-bin",
    "kmod",
    "linux-image-cloud-amd64",
    "mtools",
    "tiny-initramfs",
    "xz-utils",
    // The system.
    "dbus",
    "libnss-myhostname",
    "login",
    "openssh-server",
    "systemd-resolved",
    "systemd-sysv",
    "systemd-timesyncd",
    "udev",
    // For hypervisors without a seed disk.
    "cloud-init",
    "netplan.io",
    "open-vm-tools",
    // Tools that bake steps and users expect.
    "ca-certificates",
    "iproute2",
    "less",
    "linux-sysctl-defaults",
    "procps",
    "sudo",
];

const GUEST_FILES: [(&str, &str); 6] = [
    ("configure.sh", include_str!("guest/configure.sh")),
    ("disk.sh", include_str!("guest/disk.sh")),
    ("grow-root", include_str!("guest/grow-root")),
    ("grub.cfg", include_str!("guest/grub.cfg")),
    ("init", include_str!("guest/init")),
    ("kernel-hook", include_str!("guest/kernel-hook")),
];

const MMDEBSTRAP_OPTIONS: [&str; 6] = [
    "--variant=apt",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    r#"--customize-hook=cp -r "$1/../files" "$1/build" && chroot "$1" sh /build/configure.sh"#,
];

/// The apt sources are an input, because apt in the image continues to use them.
pub fn compute_id(mirrors: &Mirrors, extra_packages: &[String]) -> Result<ImageId> {
    let sources = apt_sources::list_sources(mirrors)?;
    let packages = list_packages(extra_packages)?;
    Ok(ImageId::of(&(
        SUITE,
        sources,
        packages,
        MMDEBSTRAP_OPTIONS,
        GUEST_FILES,
        EMULATED_SMBIOS_FAMILY,
    )))
}

pub fn check_qemu_img() -> Finding {
    Finding::program("qemu-img", "qemu-utils", "qemu-img")
}

pub async fn build_image(context: &SourceContext, extra_packages: &[String], staging: StagingEntry) -> Result<PathBuf> {
    prerequisites::require_no_problem(vec![check_qemu_img()])?;
    let mut build_directory = BuildDirectory::create(context).await?;
    for (name, text) in GUEST_FILES {
        build_directory.add_file(name, &text.replace("@EMULATED_SMBIOS_FAMILY@", EMULATED_SMBIOS_FAMILY))?;
    }
    build_directory
        .run_mmdebstrap("Debian 13", &list_packages(extra_packages)?, &MMDEBSTRAP_OPTIONS)
        .await?;
    progress::note("Debian 13: writing the disk");
    build_directory.run_in_chroot("/build/disk.sh").await?;
    let mut command = Command::new("qemu-img");
    command
        .args(["convert", "-f", "raw", "-O", "qcow2"])
        .arg(build_directory.get_root().join("build/disk.raw"))
        .arg(staging.get_content_path());
    process::run(&mut command).await?;
    staging
        .finish("builtin (Debian 13)", move |_| build_directory.remove())
        .await
}

/// Returns all packages of the image, sorted and without duplicates.
fn list_packages(extra_packages: &[String]) -> Result<Vec<&str>> {
    let mut packages = BTreeSet::from(PACKAGES);
    for package in extra_packages {
        validation::validate_package(package).map_err(|error| error.at(["packages"]))?;
        packages.insert(package);
    }
    Ok(packages.into_iter().collect())
}
