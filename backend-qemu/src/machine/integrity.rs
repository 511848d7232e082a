//! Detects damage to a snapshot before anything is replaced by it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kprov_core::provider::SnapshotIntegrity;
use kprov_core::{Context, Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::files::{MEMORY_FILE, UEFI_VARIABLES_FILE};
use super::{Machine, MachineRecord};
use crate::filesystem::{read_json, write_json};
use crate::images::Disk;

const MANIFEST_FILE: &str = "manifest.json";
/// Small enough to stay in the CPU cache between the read and the hash.
const READ_BUFFER_BYTES: usize = 256 << 10;
/// A file's ctime is coarse, so it identifies the content only once it is this old.
const CTIME_RESOLUTION: Duration = Duration::from_secs(2);
/// The magic number, version 3 and the type of the configuration section, which holds the machine type.
const STREAM_HEADER: &[u8] = b"QEVM\0\0\0\x03\x07";
/// The type of a migration stream's last section, a JSON description of the devices.
const DESCRIPTION_SECTION: u8 = 0x06;
const MAX_DESCRIPTION_BYTES: u64 = 16 << 20;

/// The device, inode, size and ctime of a file.
type FileVersion = (u64, u64, u64, i64, i64);

/// A restore verifies a snapshot twice, and its memory file has gigabytes.
static DIGEST_CACHE: Mutex<BTreeMap<FileVersion, String>> = Mutex::new(BTreeMap::new());

#[derive(Debug, Serialize, Deserialize)]
struct Manifest {
    files: BTreeMap<String, Checksum>,
    /// The sizes of the read-only files in the machine's directory that the snapshot needs.
    shared_file_sizes: BTreeMap<String, u64>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Checksum {
    size: u64,
    xxh3_128: String,
}

impl Machine {
    /// Records the size and digest of each file in `directory`.
    pub(super) async fn write_manifest(
        &self,
        directory: &Path,
        record: &MachineRecord,
        with_memory: bool,
    ) -> Result<()> {
        let mut manifest = Manifest {
            files: BTreeMap::new(),
            shared_file_sizes: BTreeMap::new(),
        };
        let mut names = record.list_writable_files();
        if with_memory {
            names.push(MEMORY_FILE.to_owned());
        }
        for name in names {
            let file = directory.join(&name);
            manifest.files.insert(
                name,
                Checksum {
                    size: get_size(&file)?,
                    xxh3_128: compute_digest(file).await?,
                },
            );
        }
        for name in self.list_read_only_files()? {
            let size = get_size(&self.directory.join(&name))?;
            manifest.shared_file_sizes.insert(name, size);
        }
        write_json(&directory.join(MANIFEST_FILE), &manifest)
    }

    /// Verifies the snapshot in `directory`. A damaged disk is an error.
    pub(super) async fn verify_files(&self, directory: &Path, record: &MachineRecord) -> Result<SnapshotIntegrity> {
        let memory = directory.join(MEMORY_FILE);
        let memory_check = match read_json::<Manifest>(&directory.join(MANIFEST_FILE))? {
            Some(manifest) => {
                for (name, &size) in &manifest.shared_file_sizes {
                    verify_size(&self.directory.join(name), size)?;
                }
                for (name, expected) in manifest.files.iter().filter(|(name, _)| *name != MEMORY_FILE) {
                    verify_checksum(directory.join(name), expected).await?;
                }
                match manifest.files.get(MEMORY_FILE) {
                    Some(expected) => verify_checksum(memory, expected).await,
                    None => Ok(()),
                }
            }
            None => {
                self.verify_disk_structure(directory, record).await?;
                if memory.exists() {
                    verify_stream_structure(&memory)
                } else {
                    Ok(())
                }
            }
        };
        Ok(match memory_check {
            Ok(()) => SnapshotIntegrity::Intact,
            Err(error) => SnapshotIntegrity::MemoryDamaged(error.message.clone()),
        })
    }

    /// Verifies a snapshot of kprov 0.1.0, which has no manifest.
    async fn verify_disk_structure(&self, directory: &Path, record: &MachineRecord) -> Result<()> {
        for name in record.list_writable_files() {
            let file = directory.join(&name);
            if name == UEFI_VARIABLES_FILE {
                verify_size(
                    &file,
                    get_size(&self.directory.join(&name)).or_else(|_| get_size(&file))?,
                )?;
            } else if let Some(base) = Disk::qcow2(file).check_metadata().await? {
                get_size(&self.directory.join(base))?;
            }
        }
        Ok(())
    }
}

fn get_size(file: &Path) -> Result<u64> {
    Ok(file
        .metadata()
        .context(format_args!("reading {}", file.display()))?
        .len())
}

fn verify_size(file: &Path, expected: u64) -> Result<()> {
    match get_size(file)? {
        size if size == expected => Ok(()),
        size => Err(Error::failed(format!(
            "{} has {size} bytes, expected {expected}",
            file.display()
        ))),
    }
}

async fn verify_checksum(file: PathBuf, expected: &Checksum) -> Result<()> {
    verify_size(&file, expected.size)?;
    let digest = compute_digest(file.clone()).await?;
    if digest != expected.xxh3_128 {
        return Err(Error::failed(format!(
            "{} has the digest {digest}, expected {}",
            file.display(),
            expected.xxh3_128
        )));
    }
    Ok(())
}

async fn compute_digest(path: PathBuf) -> Result<String> {
    let context = format!("reading {}", path.display());
    let compute = move || -> io::Result<String> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        let version = (
            metadata.dev(),
            metadata.ino(),
            metadata.len(),
            metadata.ctime(),
            metadata.ctime_nsec(),
        );
        if let Some(digest) = DIGEST_CACHE.lock().get(&version) {
            return Ok(digest.clone());
        }
        let change_time = std::time::UNIX_EPOCH + Duration::from_secs(metadata.ctime().unsigned_abs());
        let is_cacheable = change_time.elapsed().is_ok_and(|age| age > CTIME_RESOLUTION);
        let mut hasher = Xxh3::new();
        let mut buffer = vec![0; READ_BUFFER_BYTES];
        while let byte_count @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..byte_count]);
        }
        let digest = format!("{:032x}", hasher.digest128());
        if is_cacheable {
            DIGEST_CACHE.lock().insert(version, digest.clone());
        }
        Ok(digest)
    };
    tokio::task::spawn_blocking(compute)
        .await
        .context(&context)?
        .context(&context)
}

/// The machine type in the header of a migration stream.
pub(super) fn read_stream_machine_type(memory: &Path) -> Option<String> {
    let mut header = Vec::new();
    File::open(memory).ok()?.take(256).read_to_end(&mut header).ok()?;
    let (length, name) = header.strip_prefix(STREAM_HEADER)?.split_first_chunk()?;
    String::from_utf8(name.get(..u32::from_be_bytes(*length) as usize)?.to_vec()).ok()
}

/// Checks that a migration stream has its first section and all of its last one.
fn verify_stream_structure(memory: &Path) -> Result<()> {
    let size = get_size(memory)?;
    let tail_size = size.min(MAX_DESCRIPTION_BYTES);
    let mut tail = vec![0; tail_size as usize];
    let result = File::open(memory).and_then(|file| file.read_exact_at(&mut tail, size - tail_size));
    result.context(format_args!("reading {}", memory.display()))?;
    let has_description = tail
        .array_windows()
        .rev()
        .zip(0_u32..)
        .any(|(&[section, a, b, c, d], remaining_bytes)| {
            section == DESCRIPTION_SECTION && u32::from_be_bytes([a, b, c, d]) == remaining_bytes
        });
    if has_description && tail.ends_with(b"}") && read_stream_machine_type(memory).is_some() {
        return Ok(());
    }
    Err(Error::failed(format!(
        "{} is not a complete QEMU migration stream",
        memory.display()
    )))
}
