//! The minimum length of a file according to its own metadata. A shorter file is truncated.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;

const SECTOR_BYTES: u64 = 512;

/// Reads `length` bytes at `offset`, or returns `None` if the file ends before them.
fn read_range(file: &File, offset: u64, length: u64) -> io::Result<Option<Vec<u8>>> {
    if offset.saturating_add(length) > file.metadata()?.len() {
        return Ok(None);
    }
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(Some(bytes))
}

pub(super) fn decode_big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

fn decode_little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |value, byte| value << 8 | u64::from(*byte))
}

/// The end of the last cluster that a qcow2 file references, as in QEMU's `docs/interop/qcow2.rst`.
pub(super) fn measure_qcow2(file: &File, header: &[u8]) -> io::Result<u64> {
    const HEADER_BYTES: u64 = 72;
    const MAX_L1_BYTES: u64 = 32 << 20;
    const OFFSET_MASK: u64 = 0x00ff_ffff_ffff_fe00;
    const COMPRESSED: u64 = 1 << 62;
    const READS_AS_ZEROS: u64 = 1;
    const EXTENDED_L2: u8 = 1 << 4;

    let read_field = |offset: usize, length: usize| decode_big_endian(&header[offset..offset + length]);
    let cluster_bits = read_field(20, 4);
    let virtual_bytes = read_field(24, 8);
    let l1_offset = read_field(40, 8);
    let l1_bytes = read_field(36, 4) * 8;
    if l1_bytes == 0 {
        return Ok(HEADER_BYTES);
    }
    if !(9..=21).contains(&cluster_bits) || l1_bytes > MAX_L1_BYTES {
        return Err(io::Error::other(
            "the qcow2 header has an invalid cluster_bits or l1_size",
        ));
    }
    let cluster_bytes: u64 = 1 << cluster_bits;
    let has_subclusters = read_field(4, 4) == 3 && header[79] & EXTENDED_L2 != 0;
    let entry_bytes: u64 = if has_subclusters { 16 } else { 8 };
    let get_cluster_end = |entry: u64, guest_offset: u64| {
        if entry & COMPRESSED != 0 {
            // The data ends somewhere in its last sector.
            let offset_bits = 62 - (cluster_bits - 8);
            let offset = entry & ((1 << offset_bits) - 1);
            let additional_sectors = (entry & (COMPRESSED - 1)) >> offset_bits;
            offset.max((offset / SECTOR_BYTES + additional_sectors) * SECTOR_BYTES) + 1
        } else if entry & OFFSET_MASK == 0 || entry & READS_AS_ZEROS != 0 {
            0
        } else if has_subclusters {
            entry & OFFSET_MASK
        } else {
            (entry & OFFSET_MASK) + cluster_bytes.min(virtual_bytes.saturating_sub(guest_offset))
        }
    };

    let Some(l1_table) = read_range(file, l1_offset, l1_bytes)? else {
        return Ok(l1_offset.saturating_add(l1_bytes));
    };
    let refcount_table_offset = read_field(48, 8);
    let mut end = refcount_table_offset.saturating_add(8);
    for (l1_index, l1_entry) in (0_u64..).zip(l1_table.as_chunks::<8>().0) {
        let l2_offset = u64::from_be_bytes(*l1_entry) & OFFSET_MASK;
        if l2_offset == 0 {
            continue;
        }
        let Some(l2_table) = read_range(file, l2_offset, cluster_bytes)? else {
            return Ok(end.max(l2_offset + cluster_bytes));
        };
        let entries = l2_table.as_chunks::<8>().0.iter().step_by(entry_bytes as usize / 8);
        for (cluster_index, entry) in (l1_index * (cluster_bytes / entry_bytes)..).zip(entries) {
            end = end.max(get_cluster_end(
                u64::from_be_bytes(*entry),
                cluster_index << cluster_bits,
            ));
        }
    }
    Ok(end)
}

/// The end of the last partition in a raw disk's GPT, or else in its MBR.
pub(super) fn measure_raw(file: &File, header: &[u8]) -> io::Result<u64> {
    const MAX_GPT_TABLE_BYTES: u64 = 1 << 20;
    const GPT_PROTECTIVE_TYPE: u8 = 0xee;

    let gpt = &header[SECTOR_BYTES as usize..];
    if !gpt.starts_with(b"EFI PART") {
        let entries = header[446..510].as_chunks::<16>().0.iter();
        let partitions = entries.filter(|entry| entry[0] & 0x7f == 0 && ![0, GPT_PROTECTIVE_TYPE].contains(&entry[4]));
        let ends = partitions.map(|entry| decode_little_endian(&entry[8..12]) + decode_little_endian(&entry[12..]));
        return Ok(ends.max().unwrap_or_default() * SECTOR_BYTES);
    }
    let table_offset = decode_little_endian(&gpt[72..80]).saturating_mul(SECTOR_BYTES);
    let entry_bytes = decode_little_endian(&gpt[84..88]).max(128);
    let table_bytes = (decode_little_endian(&gpt[80..84]) * entry_bytes).min(MAX_GPT_TABLE_BYTES);
    let Some(table) = read_range(file, table_offset, table_bytes)? else {
        return Ok(table_offset.saturating_add(table_bytes));
    };
    let partitions = table
        .chunks_exact(entry_bytes as usize)
        .filter(|entry| entry[..16] != [0; 16]);
    let last_sector = partitions
        .map(|entry| decode_little_endian(&entry[40..48]))
        .max()
        .unwrap_or_default();
    Ok(last_sector.saturating_add(1).saturating_mul(SECTOR_BYTES))
}

/// The end of the last member of a tar archive.
pub(super) fn measure_tar(mut file: &File) -> io::Result<u64> {
    file.rewind()?;
    let mut end = 0;
    for member in tar::Archive::new(file).entries_with_seek()? {
        let member = member?;
        end = member.raw_file_position().saturating_add(member.size());
    }
    Ok(end)
}

/// The end of the section header table or the last segment of a 64-bit little-endian ELF file.
pub(super) fn measure_elf(file: &File, header: &[u8]) -> io::Result<u64> {
    const PROGRAM_HEADER_BYTES: usize = 56;

    let read_field = |offset: usize, length: usize| decode_little_endian(&header[offset..offset + length]);
    let sections_end = read_field(40, 8).saturating_add(read_field(58, 2) * read_field(60, 2));
    let table_offset = read_field(32, 8);
    let table_bytes = read_field(56, 2) * PROGRAM_HEADER_BYTES as u64;
    let Some(table) = read_range(file, table_offset, table_bytes)? else {
        return Ok(table_offset.saturating_add(table_bytes));
    };
    let segments = table.as_chunks::<PROGRAM_HEADER_BYTES>().0.iter();
    let ends =
        segments.map(|entry| decode_little_endian(&entry[8..16]).saturating_add(decode_little_endian(&entry[32..40])));
    Ok(ends.fold(sections_end, u64::max))
}
