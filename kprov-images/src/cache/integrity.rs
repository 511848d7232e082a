//! Detects cache entries whose content changed after it was published.
//!
//! An entry records the digest, size and modification time of its content. The content is hashed again only when its
//! modification time differs. An entry without a record is checked against its own metadata, and then gets one.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use kprov_core::{Context, Error, Result, disk, fs};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::entry::{CONTENT_FILE, EntryKind, INTEGRITY_FILE};
use crate::checksum;

#[derive(Debug, Serialize, Deserialize)]
pub struct IntegrityRecord {
    /// XXH3 is many times faster than SHA-256 on a CPU without SHA instructions, and images have gigabytes.
    pub xxh3_128: String,
    bytes: u64,
    /// Seconds and nanoseconds.
    mtime: (i64, i64),
}

impl IntegrityRecord {
    /// Hashes the content of `entry`.
    pub fn compute(entry: &Path) -> Result<Self> {
        let content = entry.join(CONTENT_FILE);
        let metadata = content.metadata().context(content.display())?;
        let mut hasher = Xxh3::new();
        checksum::read_chunks(&content, |chunk| hasher.update(chunk)).context(content.display())?;
        Ok(Self {
            xxh3_128: format!("{:032x}", hasher.digest128()),
            bytes: metadata.len(),
            mtime: (metadata.mtime(), metadata.mtime_nsec()),
        })
    }

    pub fn read(entry: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(entry.join(INTEGRITY_FILE)).ok()?).ok()
    }

    pub fn write(&self, entry: &Path) -> Result<()> {
        fs::write_private(
            &entry.join(INTEGRITY_FILE),
            serde_json::to_vec(self).context("encoding an integrity record")?,
        )
    }
}

/// Describes the damage to the content of `entry`, if there is any. An I/O error is not evidence of damage.
pub fn find_damage(kind: EntryKind, entry: &Path) -> Result<Option<String>> {
    let content = entry.join(CONTENT_FILE);
    let metadata = File::open(&content)
        .and_then(|file| file.metadata())
        .context(content.display())?;
    let recorded = IntegrityRecord::read(entry);
    match &recorded {
        Some(record) if record.bytes != metadata.len() => {
            return Ok(Some(format!(
                "the file has {} bytes, expected {}",
                metadata.len(),
                record.bytes
            )));
        }
        Some(record) if record.mtime == (metadata.mtime(), metadata.mtime_nsec()) => return Ok(None),
        Some(_) => {}
        None => {
            if let Err(error) = check_structure(kind, &content) {
                return Ok(Some(error.message.clone()));
            }
            if rustix::fs::access(entry, rustix::fs::Access::WRITE_OK).is_err() {
                return Ok(None);
            }
        }
    }
    let actual = IntegrityRecord::compute(entry)?;
    if let Some(record) = recorded.filter(|record| record.xxh3_128 != actual.xxh3_128) {
        return Ok(Some(format!(
            "the file has the XXH3 digest {}, expected {}",
            actual.xxh3_128, record.xxh3_128
        )));
    }
    // A full or read-only cache stays usable, at the cost of hashing again.
    actual.write(entry).ok();
    Ok(None)
}

/// Checks `content` against its own metadata, for content whose original digest is unknown.
pub fn check_structure(kind: EntryKind, content: &Path) -> Result<()> {
    match kind {
        EntryKind::Baked | EntryKind::Base => {
            disk::inspect_image(content)?;
            Ok(())
        }
        _ if content.metadata().context(content.display())?.len() == 0 => Err(Error::failed("the file is empty")),
        _ => disk::check_length(content),
    }
}
