//! Storage volumes. Their content is transferred through libvirt streams, so a remote host needs no other access.

use std::io::{Read, Write};
use std::ops::Range;

use kprov_core::xml::Element;
use kprov_core::{Context, Error, Result};
use virt::error::ErrorNumber;
use virt::storage_pool::StoragePool;
use virt::storage_vol::StorageVol;
use virt::stream::Stream;
use virt::sys::VIR_STORAGE_VOL_GET_PHYSICAL;

use crate::connection::{Host, LibvirtResultExt};

/// The largest stream message that every libvirt version accepts.
const MESSAGE_BYTES: usize = 262_120;
/// An upload skips a block of zeros, and a download asks for one block at a time, since libvirt buffers all of it.
const BLOCK_BYTES: u64 = 16 << 20;

/// The backing file of an overlay.
#[derive(Clone, Debug)]
pub struct Backing {
    pub path: String,
    pub format: String,
}

/// Builds the XML of a sparse raw volume.
pub fn build_raw_xml(name: &str, bytes: u64) -> Element {
    build_sparse_xml(name)
        .with_field("capacity", bytes)
        .with_child(Element::new("target").with_child(Element::new("format").with_attribute("type", "raw")))
}

/// Builds the XML of a qcow2 volume. Without `bytes`, it has the capacity of its source or backing file.
pub fn build_qcow2_xml(name: &str, bytes: Option<u64>, backing: Option<&Backing>) -> Element {
    let backing = backing.map(|Backing { path, format }| {
        Element::new("backingStore").with_children([
            Element::new("path").with_text(path),
            Element::new("format").with_attribute("type", format),
        ])
    });
    build_sparse_xml(name)
        .with_fields("capacity", bytes)
        .with_child(Element::new("target").with_children([
            Element::new("format").with_attribute("type", "qcow2"),
            Element::new("compat").with_text("1.1"),
        ]))
        .with_children(backing)
}

fn build_sparse_xml(name: &str) -> Element {
    Element::new("volume").with_children([
        Element::new("name").with_text(name),
        Element::new("allocation").with_text(0),
    ])
}

pub fn create_volume(pool: &StoragePool, xml: &Element) -> Result<StorageVol> {
    let name = xml.get_text("name");
    StorageVol::create_xml(pool, &xml.to_string(), 0).with_operation(format_args!("creating the volume {name}"))
}

/// Creates a volume, after deleting any that has the same name.
pub fn replace_volume(pool: &StoragePool, xml: &Element) -> Result<StorageVol> {
    delete_by_name(pool, xml.get_text("name"))?;
    create_volume(pool, xml)
}

pub fn delete_by_name(pool: &StoragePool, name: &str) -> Result<()> {
    if let Some(volume) = find_volume(pool, name)? {
        delete_volume(&volume)?;
    }
    Ok(())
}

pub fn find_volume(pool: &StoragePool, name: &str) -> Result<Option<StorageVol>> {
    StorageVol::lookup_by_name(pool, name).ignore_not_found(format_args!("looking up the volume {name}"))
}

/// Lists the volumes with their names. A pool that was just stopped or deleted has none.
pub fn list_volumes(pool: &StoragePool) -> Result<Vec<(String, StorageVol)>> {
    let volumes = match pool.list_all_volumes(0) {
        Err(error) if error.code() == ErrorNumber::OperationInvalid => None,
        result => result.ignore_not_found("listing volumes")?,
    };
    volumes
        .into_iter()
        .flatten()
        .map(|volume| Ok((volume.get_name().with_operation("listing volumes")?, volume)))
        .collect()
}

pub fn delete_volume(volume: &StorageVol) -> Result<()> {
    let name = volume.get_name().with_operation("reading a volume's name")?;
    match volume.delete(0) {
        // libvirt is still running an operation for a client that was killed.
        Err(error) if error.code() == ErrorNumber::OperationInvalid => Err(Error::unavailable(error.message())),
        result => {
            result.ignore_not_found(format_args!("deleting the volume {name}"))?;
            Ok(())
        }
    }
}

/// The length of the volume's file, whatever its format.
pub fn get_file_size(volume: &StorageVol) -> Result<u64> {
    Ok(volume
        .get_info_flags(VIR_STORAGE_VOL_GET_PHYSICAL)
        .with_operation("reading a volume's size")?
        .allocation)
}

/// Fills a new [`build_raw_xml`] volume.
pub fn upload_content(host: &Host, volume: &StorageVol, mut source: impl Read) -> Result<()> {
    let zeros = vec![0; BLOCK_BYTES as usize];
    let mut block = Vec::new();
    let mut offset = 0;
    loop {
        block.clear();
        let length = source
            .by_ref()
            .take(BLOCK_BYTES)
            .read_to_end(&mut block)
            .context("reading an image")?;
        if length == 0 {
            return Ok(());
        }
        if block != zeros[..length] {
            run_with_stream(host, |stream| {
                volume
                    .upload(stream, offset, length as u64, 0)
                    .with_operation("starting an upload")?;
                let mut remaining = block.as_slice();
                while !remaining.is_empty() {
                    let message = &remaining[..remaining.len().min(MESSAGE_BYTES)];
                    let sent_bytes = stream.send(message).with_operation("uploading")?;
                    remaining = &remaining[sent_bytes..];
                }
                Ok(())
            })?;
        }
        offset += length as u64;
    }
}

pub fn download_range(host: &Host, volume: &StorageVol, range: Range<u64>, mut sink: impl Write) -> Result<()> {
    let mut message = vec![0; MESSAGE_BYTES];
    for offset in range.clone().step_by(BLOCK_BYTES as usize) {
        run_with_stream(host, |stream| {
            volume
                .download(stream, offset, BLOCK_BYTES.min(range.end - offset), 0)
                .with_operation("starting a download")?;
            loop {
                match stream.recv(&mut message).with_operation("downloading")? {
                    0 => return Ok(()),
                    length => sink.write_all(&message[..length]).context("saving a download")?,
                }
            }
        })?;
    }
    Ok(())
}

fn run_with_stream(host: &Host, transfer: impl FnOnce(&Stream) -> Result<()>) -> Result<()> {
    let stream = Stream::new(host, 0).with_operation("opening a stream")?;
    if let Err(error) = transfer(&stream) {
        stream.abort().ok();
        return Err(error);
    }
    stream.finish().with_operation("finishing a transfer")
}
