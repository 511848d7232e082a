//! Blank disks, written without any other program.

use crate::provider::DiskFormat;

const DISK_BYTES: usize = 1 << 20;
const CLUSTER_BITS: u32 = 16;
const CLUSTER_BYTES: usize = 1 << CLUSTER_BITS;
const QCOW2_MAGIC: &[u8] = b"QFI\xfb";

/// Returns the content of a blank disk image: qcow2 if `format` is qcow2, and otherwise raw.
pub(super) fn build_blank_disk(format: DiskFormat) -> Vec<u8> {
    if format == DiskFormat::Qcow2 {
        build_blank_qcow2()
    } else {
        vec![0; DISK_BYTES]
    }
}

/// Four clusters: the header, the refcount table, its one block, and an empty L1 table.
fn build_blank_qcow2() -> Vec<u8> {
    let mut file = vec![0; 4 * CLUSTER_BYTES];
    let mut write_at = |offset: usize, bytes: &[u8]| file[offset..offset + bytes.len()].copy_from_slice(bytes);
    let encode_cluster_offset = |index: u64| (index << CLUSTER_BITS).to_be_bytes();
    write_at(0, QCOW2_MAGIC);
    write_at(4, &3_u32.to_be_bytes()); // version
    write_at(20, &CLUSTER_BITS.to_be_bytes());
    write_at(24, &(DISK_BYTES as u64).to_be_bytes());
    write_at(36, &1_u32.to_be_bytes()); // l1_size
    write_at(40, &encode_cluster_offset(3)); // l1_table_offset
    write_at(48, &encode_cluster_offset(1)); // refcount_table_offset
    write_at(56, &1_u32.to_be_bytes()); // refcount_table_clusters
    write_at(96, &4_u32.to_be_bytes()); // refcount_order: 16 bits each
    write_at(100, &104_u32.to_be_bytes()); // header_length
    write_at(CLUSTER_BYTES, &encode_cluster_offset(2));
    write_at(2 * CLUSTER_BYTES, &1_u16.to_be_bytes().repeat(4));
    file
}

/// Whether a file that starts with `header` is qcow2, with a `backing_file_offset` of 0.
pub(super) fn is_standalone_qcow2(header: &[u8; 16]) -> bool {
    header.starts_with(QCOW2_MAGIC) && header[8..] == [0; 8]
}
