//! Images as unpacked root file systems. All hosts share them, and none is modified once it exists.

use std::path::{Path, PathBuf};
use std::process::Command;

use kprov_core::id::ImageId;
use kprov_core::provider::{ImageInfo, ImageSpec};
use kprov_core::{Context, Error, Result, fs};
use serde_json::Value;

use crate::host::Host;
use crate::machine::Machine;
use crate::system::{create_directory, lock_directory, run_command};

const SECTOR_BYTES: u64 = 512;

pub fn image_directory(host: &Host, image: ImageId) -> PathBuf {
    host.images_directory().join(image.to_string())
}

pub fn list_images(host: &Host) -> Result<Vec<ImageInfo>> {
    let directories = fs::entries(&host.images_directory())?;
    let ids = directories
        .iter()
        .filter_map(|directory| directory.file_name()?.to_str()?.parse().ok());
    Ok(ids.map(|id| ImageInfo { id, bytes: None }).collect())
}

/// Copies the largest partition of a disk image.
pub fn import_image(host: &Host, image: &ImageSpec) -> Result<()> {
    create_image(host, image.id, |staging| {
        let disk = staging.join("disk.raw");
        run_command(
            Command::new("qemu-img")
                .args(["convert", "-O", "raw"])
                .args([&image.file, &disk]),
        )?;
        let table = run_command(Command::new("sfdisk").arg("--json").arg(&disk))?;
        let table: Value = serde_json::from_str(&table).context("parsing the output of sfdisk")?;
        let partitions = table["partitiontable"]["partitions"].as_array().into_iter().flatten();
        let start_sector = partitions
            .max_by_key(|partition| partition["size"].as_u64())
            .and_then(|partition| partition["start"].as_u64())
            .ok_or_else(|| Error::failed(format!("{} has no partition", image.file.display())))?;
        let script = r#"mount -o "loop,offset=$1" disk.raw mount; cp -a mount root"#;
        run_in_mount_namespace(staging, script, (start_sector * SECTOR_BYTES).to_string())
    })
}

/// Copies the file system of a machine that is off, without the guest adaptations.
pub fn capture_image(host: &Host, machine: &Machine, image: ImageId) -> Result<()> {
    create_image(host, image, |staging| {
        let script = include_str!("scripts/capture-image.sh");
        run_in_mount_namespace(staging, script, &machine.directory)
    })
}

/// `populate` gets a staging directory with the mount point `mount`, and creates `root` there.
fn create_image(host: &Host, image: ImageId, populate: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let _lock = lock_directory(&host.images_directory())?;
    let destination = image_directory(host, image);
    let staging = host.directory.join("staging").join(image.to_string());
    if destination.exists() {
        return Ok(());
    }
    fs::remove(&staging)?;
    create_directory(staging.join("mount"))?;
    populate(&staging)?;
    std::fs::rename(staging.join("root"), &destination).context(format_args!("creating {}", destination.display()))?;
    fs::remove(&staging)
}

/// The script's mounts and loop devices are released when it exits.
fn run_in_mount_namespace(working_directory: &Path, script: &str, argument: impl AsRef<std::ffi::OsStr>) -> Result<()> {
    let mut command = Command::new("unshare");
    run_command(
        command
            .args(["--mount", "sh", "-ec", script, "sh"])
            .arg(argument)
            .current_dir(working_directory),
    )?;
    Ok(())
}
