//! Checks an internal snapshot in a qcow2 volume, by the format in QEMU's `docs/interop/qcow2`.
//!
//! qcow2 has no checksums. So this detects a missing snapshot and a truncated file, but not corrupted data.

use kprov_core::{Error, Result};
use virt::storage_vol::StorageVol;

use crate::connection::Host;
use crate::volume;

const MAGIC: &[u8] = b"QFI\xfb";
const HEADER_BYTES: u64 = 72;
const SNAPSHOT_HEADER_BYTES: u64 = 40;
const CLUSTER_BITS: std::ops::RangeInclusive<u64> = 9..=21;
/// QEMU's maximum size of an L1 table.
const MAX_READ_BYTES: u64 = 32 << 20;
/// The bits of an L1 or L2 entry that hold an offset in the file.
const OFFSET_MASK: u64 = 0x00ff_ffff_ffff_fe00;
const COMPRESSED_FLAG: u64 = 1 << 62;

struct VolumeReader<'a> {
    host: &'a Host,
    volume: &'a StorageVol,
    file_size: u64,
}

impl VolumeReader<'_> {
    fn require_range(&self, offset: u64, length: u64) -> Result<()> {
        if length > MAX_READ_BYTES || offset.saturating_add(length) > self.file_size {
            let size = self.file_size;
            return Err(Error::failed(format!(
                "the file has {size} bytes, but needs {length} bytes at offset {offset}"
            )));
        }
        Ok(())
    }

    fn read_bytes(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        self.require_range(offset, length)?;
        let mut bytes = Vec::new();
        volume::download_range(self.host, self.volume, offset..offset + length, &mut bytes)?;
        bytes.resize(length as usize, 0);
        Ok(bytes)
    }

    /// The offsets in an L1 or L2 table.
    fn read_offsets(&self, offset: u64, length: u64) -> Result<Vec<u64>> {
        let table = self.read_bytes(offset, length)?;
        let entries = table
            .chunks(8)
            .map(decode_big_endian)
            .filter(|entry| entry & COMPRESSED_FLAG == 0);
        Ok(entries
            .map(|entry| entry & OFFSET_MASK)
            .filter(|&offset| offset != 0)
            .collect())
    }

    /// The fixed part of the entry for `name` in the snapshot table.
    fn find_snapshot(&self, header: &[u8], name: &str) -> Result<Vec<u8>> {
        let mut offset = decode_big_endian(&header[64..72]);
        for _ in 0..decode_big_endian(&header[60..64]) {
            let entry = self.read_bytes(offset, SNAPSHOT_HEADER_BYTES)?;
            let [id_size, name_size, extra_size] =
                [12..14, 14..16, 36..40].map(|field| decode_big_endian(&entry[field]));
            let name_offset = offset + SNAPSHOT_HEADER_BYTES + extra_size + id_size;
            if self.read_bytes(name_offset, name_size)? == name.as_bytes() {
                return Ok(entry);
            }
            offset = (name_offset + name_size).next_multiple_of(8);
        }
        Err(Error::failed(format!("the file has no internal snapshot {name}")))
    }
}

fn decode_big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| (value << 8) | u64::from(byte))
}

/// Fails unless `volume` has the snapshot `name` and every cluster that the snapshot refers to.
pub fn verify_snapshot(host: &Host, volume: &StorageVol, name: &str) -> Result<()> {
    let reader = VolumeReader {
        host,
        volume,
        file_size: volume::get_file_size(volume)?,
    };
    let header = reader.read_bytes(0, HEADER_BYTES)?;
    let cluster_bits = decode_big_endian(&header[20..24]);
    if !header.starts_with(MAGIC) || !CLUSTER_BITS.contains(&cluster_bits) {
        return Err(Error::failed("the file has no valid qcow2 header"));
    }
    let entry = reader.find_snapshot(&header, name)?;
    for l2_offset in reader.read_offsets(decode_big_endian(&entry[0..8]), decode_big_endian(&entry[8..12]) * 8)? {
        let last_cluster = reader.read_offsets(l2_offset, 1 << cluster_bits)?.into_iter().max();
        // The last cluster of a file may be partly written.
        if let Some(offset) = last_cluster {
            reader.require_range(offset, 1)?;
        }
    }
    Ok(())
}
