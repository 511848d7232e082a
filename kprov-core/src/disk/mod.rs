//! Detects the format, size and truncation of a disk image from its content.

mod length;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use crate::provider::DiskFormat;
use crate::{Context, Error, ErrorKind, Result};

const QCOW2_MAGIC: &[u8] = b"QFI\xfb";

/// The number of bytes that includes the first volume descriptor of an ISO image.
const HEADER_BYTES: usize = 0x8006;

const UNPACK_HELP: &str = "unpack it, and name the disk image inside";
const CONVERT_HELP: &str = "convert it: qemu-img convert -O qcow2 FILE new.qcow2";
const CLOUD_IMAGE_HELP: &str = "use a cloud image: an installed system with cloud-init, as qcow2, raw or OVA";

/// Unsupported file formats: the offset and bytes of the magic number, a description, and the help text.
const UNSUPPORTED_FORMATS: [(usize, &[u8], &str, &str); 10] = [
    (0, b"\x1f\x8b", "compressed with gzip", UNPACK_HELP),
    (0, b"\xfd7zXZ", "compressed with xz", UNPACK_HELP),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd", UNPACK_HELP),
    (0, b"BZh", "compressed with bzip2", UNPACK_HELP),
    (0, b"PK\x03\x04", "a zip archive", UNPACK_HELP),
    (0, b"KDMV", "a VMDK disk", CONVERT_HELP),
    (0, b"vhdxfile", "a VHDX disk", CONVERT_HELP),
    (0, b"conectix", "a VHD disk", CONVERT_HELP),
    (0x40, b"\x7f\x10\xda\xbe", "a VirtualBox disk", CONVERT_HELP),
    (0x8001, b"CD001", "an ISO", CLOUD_IMAGE_HELP),
];

/// The properties of a disk image file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskImage {
    /// The file format.
    pub format: DiskFormat,
    /// The size of the disk that a guest sees. `None` for an OVA.
    pub virtual_bytes: Option<u64>,
}

/// Identifies a disk image. A file that is truncated, depends on another file or cannot boot is bad input.
pub fn inspect_image(path: &Path) -> Result<DiskImage> {
    let inspect = || {
        let (file, header) = read_header(path)?;
        let format = detect_format(&file, &header)?;
        check_file_length(&file, &header)?;
        let virtual_bytes = match format {
            DiskFormat::Qcow2 => Some(length::decode_big_endian(&header[24..32])),
            DiskFormat::Raw => Some(file.metadata().context("reading the image")?.len()),
            DiskFormat::Ova => None,
        };
        Ok(DiskImage { format, virtual_bytes })
    };
    inspect().map_err(|error: Error| error.with_kind(ErrorKind::BadInput))
}

/// Fails if a qcow2, tar, ELF or partitioned raw file is shorter than its own metadata requires. Other files pass.
pub fn check_length(path: &Path) -> Result<()> {
    let (file, header) = read_header(path)?;
    check_file_length(&file, &header)
}

fn check_file_length(file: &File, header: &[u8]) -> Result<()> {
    let required_bytes = if header.starts_with(QCOW2_MAGIC) {
        length::measure_qcow2(file, header)
    } else if header.starts_with(b"\x7fELF\x02\x01") {
        length::measure_elf(file, header)
    } else if is_tar(header) {
        length::measure_tar(file)
    } else if has_boot_signature(header) {
        length::measure_raw(file, header)
    } else {
        Ok(1)
    };
    let required_bytes = required_bytes.context("the file is truncated or corrupt")?;
    let actual_bytes = file.metadata().context("reading the file's size")?.len();
    if actual_bytes < required_bytes {
        let message = format!("the file is truncated: it has {actual_bytes} bytes, expected at least {required_bytes}");
        return Err(Error::bad_input(message).fix("copy or download the file again"));
    }
    Ok(())
}

/// Opens a file, and returns its first [`HEADER_BYTES`] bytes, padded with zeros.
fn read_header(path: &Path) -> Result<(File, Vec<u8>)> {
    let mut file = File::open(path).context("opening the image")?;
    let mut header = Vec::new();
    file.by_ref()
        .take(HEADER_BYTES as u64)
        .read_to_end(&mut header)
        .context("reading the image")?;
    header.resize(HEADER_BYTES, 0);
    Ok((file, header))
}

fn is_tar(header: &[u8]) -> bool {
    header[257..].starts_with(b"ustar")
}

fn has_boot_signature(header: &[u8]) -> bool {
    header[510..].starts_with(b"\x55\xaa")
}

fn detect_format(file: &File, header: &[u8]) -> Result<DiskFormat> {
    if header.starts_with(QCOW2_MAGIC) {
        check_qcow2(header)?;
        Ok(DiskFormat::Qcow2)
    } else if is_tar(header) {
        let has_descriptor = has_ovf(file).context("reading the image as a tar archive")?;
        if !has_descriptor {
            return Err(build_format_error("a tar archive with no .ovf file", UNPACK_HELP));
        }
        Ok(DiskFormat::Ova)
    } else if let Some((.., description, help)) = UNSUPPORTED_FORMATS
        .iter()
        .find(|(offset, magic, ..)| header[*offset..].starts_with(magic))
    {
        Err(build_format_error(description, help))
    } else if has_boot_signature(header) {
        Ok(DiskFormat::Raw)
    } else {
        Err(build_format_error(
            "neither qcow2, an OVA nor a raw disk with a partition table",
            CLOUD_IMAGE_HELP,
        ))
    }
}

/// Rejects a qcow2 file that references another file, which would expose that host file to the guest.
fn check_qcow2(header: &[u8]) -> Result<()> {
    const EXTERNAL_DATA: u8 = 1 << 2;
    let version = &header[4..8];
    let backing_file_offset = &header[8..16];
    let encryption = &header[32..36];
    // The low byte of the incompatible features, which version 2 lacks.
    let features = if version == [0, 0, 0, 2] { 0 } else { header[79] };
    let description = if !matches!(version, [0, 0, 0, 2 | 3]) {
        "of a qcow version other than 2 or 3"
    } else if backing_file_offset != [0; 8] {
        "a qcow2 file with a backing file"
    } else if features & EXTERNAL_DATA != 0 {
        "a qcow2 file with an external data file"
    } else if encryption != [0; 4] {
        "encrypted"
    } else {
        return Ok(());
    };
    Err(build_format_error(
        description,
        &format!("if you trust it, {CONVERT_HELP}"),
    ))
}

fn has_ovf(mut file: &File) -> io::Result<bool> {
    file.rewind()?;
    for member in tar::Archive::new(file).entries_with_seek()? {
        if member?
            .path()?
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("ovf"))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn build_format_error(description: &str, help: &str) -> Error {
    Error::bad_input(format!("the image is {description}")).fix(help)
}
