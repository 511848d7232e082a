//! The store of base images, and `qemu-img` operations on disks.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use kprov_core::disk::check_length;
use kprov_core::id::ImageId;
use kprov_core::lock::DirectoryLock;
use kprov_core::provider::{DiskFormat, ImageInfo, ImageSpec};
use kprov_core::{Context, Error, Result, fs, process};
use serde_json::{Value, json};
use tokio::process::Command;

const FORMATS: [&str; 2] = ["qcow2", "raw"];

/// A disk file. Its format is always explicit, never probed from content that a guest may have written.
#[derive(Clone, Debug)]
pub struct Disk {
    pub file: PathBuf,
    pub format: &'static str,
}

fn build_qemu_img_command(subcommand: &str) -> Command {
    let mut command = Command::new("qemu-img");
    command.arg(subcommand);
    command
}

impl Disk {
    pub fn qcow2(file: PathBuf) -> Self {
        Self { file, format: "qcow2" }
    }

    async fn query_info(&self) -> Result<Value> {
        let json = process::run(
            build_qemu_img_command("info")
                .args(["--output=json", "-f", self.format])
                .arg(&self.file),
        )
        .await?;
        serde_json::from_str(&json).context("reading the output of qemu-img")
    }

    /// Fails if the qcow2 metadata is corrupt or refers past the end of the file. Returns the backing file's name.
    pub async fn check_metadata(&self) -> Result<Option<String>> {
        let info = self
            .query_info()
            .await
            .context(format_args!("reading {}", self.file.display()))?;
        let options = json!({ "driver": self.format, "backing": null, "file": { "filename": self.file } });
        let mut check = build_qemu_img_command("check");
        let output = check.arg(format!("json:{options}")).kill_on_drop(true).output().await;
        let output = output.context("starting qemu-img")?;
        // Status 3 reports leaked clusters, which lose no data.
        if !matches!(output.status.code(), Some(0 | 3)) {
            let error = Error::failed(format!("`qemu-img check` found errors in {}", self.file.display()));
            return Err(error.output(&String::from_utf8_lossy(&output.stderr)));
        }
        Ok(info["backing-filename"].as_str().map(str::to_owned))
    }

    /// Creates a qcow2 disk that is blank, or an overlay of `base`. `base` is in the same directory, and is the minimum
    /// size.
    pub async fn create(file: &Path, gib: u64, base: Option<&Self>) -> Result<()> {
        let mut command = build_qemu_img_command("create");
        let mut bytes = gib.saturating_mul(1 << 30);
        if let Some(base) = base {
            bytes = bytes.max(base.query_info().await?["virtual-size"].as_u64().unwrap_or_default());
            // The backing file's path is relative, so that the directory can be moved.
            command.args(["-F", base.format, "-b"]).args(base.file.file_name());
        }
        process::run(command.args(["-f", "qcow2"]).arg(file).arg(bytes.to_string())).await?;
        Ok(())
    }

    /// Grows the disk to `gib` GiB, unless it is at least that large.
    pub async fn grow(&self, gib: u64) -> Result<()> {
        if self.query_info().await?["virtual-size"].as_u64() < Some(gib << 30) {
            process::run(
                build_qemu_img_command("resize")
                    .args(["-f", self.format])
                    .arg(&self.file)
                    .arg(format!("{gib}G")),
            )
            .await?;
        }
        Ok(())
    }

    /// Hard-links the disk to `target`, or writes a sparse copy if `target` is on another file system.
    pub async fn link_or_copy(&self, target: &Path) -> Result<()> {
        let partial = reset_partial_file(target)?;
        if std::fs::hard_link(&self.file, &partial).is_err() {
            self.convert(&partial, self.format).await?;
        }
        commit_file(&partial, target)
    }

    /// Writes a standalone copy to `target`.
    async fn convert(&self, target: &Path, format: &str) -> Result<()> {
        process::run(
            build_qemu_img_command("convert")
                .args(["-f", self.format, "-O", format])
                .arg(&self.file)
                .arg(target),
        )
        .await?;
        Ok(())
    }
}

/// Removes and returns the temporary path of `file`. A writer that outlived a killed run keeps only an unlinked file.
fn reset_partial_file(file: &Path) -> Result<PathBuf> {
    let partial = file.with_added_extension("partial");
    fs::remove(&partial)?;
    Ok(partial)
}

fn commit_file(partial: &Path, file: &Path) -> Result<()> {
    let result = File::open(partial)
        .and_then(|opened| opened.sync_all())
        .and_then(|()| std::fs::rename(partial, file));
    result.context(format_args!("writing {}", file.display()))?;
    // `rename` does nothing if both paths are hard links to one file.
    fs::remove(partial)
}

/// Base images, as `<id>.<format>`. Every machine has its own hard link, so an image can be deleted at any time.
#[derive(Debug)]
pub struct ImageStore {
    directory: PathBuf,
}

impl ImageStore {
    pub fn new(cache_dir: &Path) -> Self {
        Self {
            directory: cache_dir.join("images"),
        }
    }

    fn get_disk(&self, id: ImageId, format: &'static str) -> Disk {
        Disk {
            file: self.directory.join(format!("{id}.{format}")),
            format,
        }
    }

    /// A truncated image counts as absent, so it is replaced.
    pub fn find(&self, id: ImageId) -> Option<Disk> {
        FORMATS
            .into_iter()
            .map(|format| self.get_disk(id, format))
            .find(|disk| check_length(&disk.file).is_ok())
    }

    /// Lists the complete images.
    pub fn list(&self) -> Result<Vec<ImageInfo>> {
        let read_image_info = |file: &PathBuf| -> Option<ImageInfo> {
            file.extension()?.to_str().filter(|format| FORMATS.contains(format))?;
            let id = file.file_stem()?.to_str()?.parse().ok()?;
            check_length(file).ok()?;
            Some(ImageInfo {
                id,
                bytes: Some(file.metadata().ok()?.blocks() * 512),
            })
        };
        Ok(fs::entries(&self.directory)?
            .iter()
            .filter_map(read_image_info)
            .collect())
    }

    /// Imports `image` unless it exists.
    pub async fn ensure(&self, image: &ImageSpec) -> Result<()> {
        let format = match image.format {
            DiskFormat::Qcow2 => "qcow2",
            DiskFormat::Raw => "raw",
            DiskFormat::Ova => {
                return Err(Error::unsupported("QEMU cannot boot an OVA").fix("use a qcow2 or raw image"));
            }
        };
        let _lock = DirectoryLock::create_and_acquire(&self.directory).await?;
        if self.find(image.id).is_some() {
            return Ok(());
        }
        let file = image
            .file
            .canonicalize()
            .context(format_args!("opening {}", image.file.display()))?;
        let source = Disk { file, format };
        // An image with a backing or data file would expose that host file to the guest.
        let info = source.query_info().await?;
        if info
            .get("backing-filename")
            .or(info.pointer("/format-specific/data/data-file"))
            .is_some()
        {
            return Err(
                Error::bad_input(format!("{} depends on another file", image.file.display()))
                    .fix("convert the image to a standalone file with `qemu-img convert -O qcow2`"),
            );
        }
        source.link_or_copy(&self.get_disk(image.id, format).file).await
    }

    /// Stores a standalone copy of `disk` as the image `id`.
    pub async fn capture(&self, disk: &Disk, id: ImageId) -> Result<Disk> {
        let _lock = DirectoryLock::create_and_acquire(&self.directory).await?;
        let image = self.get_disk(id, "qcow2");
        write_standalone_copy(disk, &image.file).await?;
        Ok(image)
    }

    /// Writes `image` to `target` as qcow2.
    pub async fn export(&self, image: &Disk, target: &Path) -> Result<()> {
        let _lock = DirectoryLock::create_and_acquire(&self.directory).await?;
        if let Some(parent) = target.parent() {
            fs::private_dir(parent)?;
        }
        if image.format == "qcow2" {
            image.link_or_copy(target).await
        } else {
            write_standalone_copy(image, target).await
        }
    }

    pub async fn delete(&self, id: ImageId) -> Result<()> {
        let _lock = DirectoryLock::acquire(&self.directory).await?;
        for format in FORMATS {
            let file = self.get_disk(id, format).file;
            reset_partial_file(&file)?;
            fs::remove(&file)?;
        }
        Ok(())
    }
}

async fn write_standalone_copy(disk: &Disk, target: &Path) -> Result<()> {
    let partial = reset_partial_file(target)?;
    disk.convert(&partial, "qcow2").await?;
    commit_file(&partial, target)
}
