//! An image as an OVF package: an unmodified OVA, or a converted disk with a generated descriptor.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use kprov_core::provider::{DiskFormat, ImageSpec};
use kprov_core::{Context, Error, Result, fs, process, progress};
use tempfile::TempDir;
use tokio::process::Command;

use crate::vim::Package;

const MAX_DESCRIPTOR_BYTES: u64 = 4 << 20;

/// Also returns the temporary directory of a converted disk, which has to outlive the upload.
pub async fn build_package(image: &ImageSpec, temporary_dir: &Path) -> Result<(Package, Option<TempDir>)> {
    let format = match image.format {
        DiskFormat::Ova => return Ok((read_ova(&image.file)?, None)),
        DiskFormat::Qcow2 => "qcow2",
        DiskFormat::Raw => "raw",
    };
    progress::note("converting the image");
    fs::private_dir(temporary_dir)?;
    let dir = tempfile::tempdir_in(temporary_dir)
        .context(format_args!("creating a directory in {}", temporary_dir.display()))?;
    let file = dir.path().join("disk.vmdk");
    let options = [
        "convert",
        "-f",
        format,
        "-O",
        "vmdk",
        "-o",
        "subformat=streamOptimized,adapter_type=lsilogic",
    ];
    process::run(Command::new("qemu-img").args(options).arg(&image.file).arg(&file)).await?;
    let info = process::run(
        Command::new("qemu-img")
            .args(["info", "--output=json", "-f", "vmdk"])
            .arg(&file),
    )
    .await?;
    let capacity =
        serde_json::from_str::<serde_json::Value>(&info).context("reading the output of qemu-img")?["virtual-size"]
            .take();
    let bytes = file.metadata().context("measuring the converted image")?.len();
    let descriptor = include_str!("image.ovf")
        .replace("@BYTES@", &bytes.to_string())
        .replace("@CAPACITY@", &capacity.to_string());
    Ok((
        Package {
            descriptor,
            file,
            members: [("disk.vmdk".to_owned(), 0..bytes)].into(),
        },
        Some(dir),
    ))
}

fn read_ova(path: &Path) -> Result<Package> {
    let mut descriptor = String::new();
    let mut members = HashMap::new();
    let mut read_members = || -> std::io::Result<()> {
        for member in tar::Archive::new(File::open(path)?).entries_with_seek()? {
            let member = member?;
            let name = member.path()?.to_string_lossy().trim_start_matches("./").to_owned();
            members.insert(
                name.clone(),
                member.raw_file_position()..member.raw_file_position() + member.size(),
            );
            if name.to_ascii_lowercase().ends_with(".ovf") && descriptor.is_empty() {
                member.take(MAX_DESCRIPTOR_BYTES).read_to_string(&mut descriptor)?;
            }
        }
        Ok(())
    };
    read_members().context(format_args!("reading the OVA {}", path.display()))?;
    if descriptor.is_empty() {
        return Err(Error::bad_input(format!(
            "the OVA {} has no .ovf descriptor",
            path.display()
        )));
    }
    Ok(Package {
        descriptor,
        file: path.to_owned(),
        members,
    })
}
