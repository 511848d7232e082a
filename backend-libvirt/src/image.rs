//! Base images.
//!
//! libvirt cannot rename a volume. So each attempt writes its data to a uniquely named volume, and then creates the
//! image's link: an empty overlay that points at the data and records its format. Volume creation is exclusive, so one
//! attempt wins, and an image is either complete or absent.

use std::fs::File;
use std::path::Path;

use kprov_core::id::ImageId;
use kprov_core::provider::{Capture, DiskFormat, ImageInfo, ImageSpec, Power};
use kprov_core::{Context, Error, Result};
use virt::storage_vol::StorageVol;

use crate::connection::{Host, LibvirtResultExt, XmlResultExt};
use crate::domain::Machine;
use crate::names::{self, VolumeRole};
use crate::pool::{self, Pool};
use crate::volume::{self, Backing};

#[derive(Debug)]
pub struct Image {
    pub backing: Backing,
    /// The size of the disk that a guest sees.
    pub capacity: u64,
    data: StorageVol,
}

impl Image {
    pub fn get(host: &Host, id: ImageId) -> Result<Self> {
        let image = Pool::find_for_images(host)?
            .map(|pool| Self::find(&pool, id))
            .transpose()?;
        image
            .flatten()
            .ok_or_else(|| Error::not_found(format!("the image {id} is not on {}", host.settings.uri)))
    }

    fn find(pool: &Pool, id: ImageId) -> Result<Option<Self>> {
        let Some(link) = volume::find_volume(&pool.handle, &names::format_image_link_name(id))? else {
            return Ok(None);
        };
        let Some(xml) = link.get_xml_desc(0).parse_xml_if_found("an image's link")? else {
            return Ok(None);
        };
        let (Some(path), Some(format)) = (
            xml.find_value("backingStore/path"),
            xml.find_value("backingStore/format@type"),
        ) else {
            return Ok(None);
        };
        let name = path.rsplit('/').next().unwrap_or_default();
        let backing = Backing {
            path: pool.get_volume_path(name),
            format: format.to_owned(),
        };
        let capacity = xml.get_text("capacity").parse().context("reading an image's size")?;
        Ok(volume::find_volume(&pool.handle, name)?.map(|data| Self {
            backing,
            capacity,
            data,
        }))
    }

    /// Waits up to 5 s for a link that another process is creating, which is listed before it has a backing file.
    fn wait_for_link(pool: &Pool, id: ImageId) -> Result<Option<Self>> {
        for _ in 0..50 {
            let image = Self::find(pool, id)?;
            if image.is_some() || volume::find_volume(&pool.handle, &names::format_image_link_name(id))?.is_none() {
                return Ok(image);
            }
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        Ok(None)
    }

    fn export_to_file(&self, host: &Host, destination: &Path) -> Result<()> {
        let context = format!("saving {}", destination.display());
        let dir = destination.parent().unwrap_or(destination);
        kprov_core::fs::private_dir(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir).context(&context)?;
        volume::download_range(host, &self.data, 0..volume::get_file_size(&self.data)?, &mut file)?;
        file.as_file().sync_all().context(&context)?;
        file.persist(destination).context(&context)?;
        Ok(())
    }
}

pub fn list_images(host: &Host) -> Result<Vec<ImageInfo>> {
    let Some(pool) = Pool::find_for_images(host)? else {
        return Ok(Vec::new());
    };
    let mut images = Vec::new();
    for id in volume::list_volumes(&pool.handle)?
        .iter()
        .filter_map(|(name, _)| names::parse_image_link_name(name))
    {
        if let Some(image) = Image::find(&pool, id)?
            && let Some(info) = image.data.get_info().ignore_not_found("reading an image's size")?
        {
            images.push(ImageInfo {
                id,
                bytes: Some(info.allocation),
            });
        }
    }
    Ok(images)
}

pub fn upload_image(host: &Host, spec: &ImageSpec) -> Result<()> {
    let format = match spec.format {
        DiskFormat::Qcow2 => "qcow2",
        DiskFormat::Raw => "raw",
        DiskFormat::Ova => {
            return Err(Error::unsupported("libvirt cannot boot an OVA").fix("set `os` to a qcow2 or raw image"));
        }
    };
    let write_volume = |pool: &Pool, name: &str| {
        let context = format!("reading {}", spec.file.display());
        let file = File::open(&spec.file).context(&context)?;
        let data = volume::create_volume(
            &pool.handle,
            &volume::build_raw_xml(name, file.metadata().context(&context)?.len()),
        )?;
        volume::upload_content(host, &data, file)
    };
    ensure_image(host, spec.id, format, write_volume)?;
    Ok(())
}

pub fn capture_image(host: &Host, capture: &Capture) -> Result<()> {
    let flatten_disk = |pool: &Pool, name: &str| {
        let machine = &capture.machine;
        if Machine::get(host, machine)?.get_power()? != Power::Off {
            return Err(Error::conflict(format!(
                "cannot capture an image from domain {}: the domain is not shut off",
                machine.name
            )));
        }
        let disk = volume::find_volume(
            &Pool::ensure_for_disks(host, &machine.owner)?.handle,
            &VolumeRole::Disk(0).format_volume_name(machine),
        )?;
        let disk =
            disk.ok_or_else(|| Error::not_found(format!("the system disk of domain {} does not exist", machine.name)))?;
        let xml = volume::build_qcow2_xml(name, None, None).to_string();
        StorageVol::create_xml_from(&pool.handle, &xml, &disk, 0)
            .with_operation(format_args!("copying the disk of domain {}", machine.name))?;
        Ok(())
    };
    let image = ensure_image(host, capture.image, "qcow2", flatten_disk)?;
    if let Some(file) = &capture.export_to {
        image.export_to_file(host, file)?;
    }
    Ok(())
}

/// Unless the image exists, calls `write` with the pool and the name of the data volume to create.
fn ensure_image(
    host: &Host,
    id: ImageId,
    format: &str,
    write_volume: impl FnOnce(&Pool, &str) -> Result<()>,
) -> Result<Image> {
    let pool = Pool::ensure_for_images(host)?;
    let link = names::format_image_link_name(id);
    let stale_link = volume::find_volume(&pool.handle, &link)?;
    let image = match Image::wait_for_link(&pool, id)? {
        Some(image) => image,
        None => {
            if let Some(stale_link) = &stale_link {
                volume::delete_volume(stale_link)?;
            }
            let data = names::generate_image_data_name(id);
            let backing = Backing {
                path: pool.get_volume_path(&data),
                format: format.to_owned(),
            };
            let attempt = write_volume(&pool, &data).and_then(|()| {
                volume::create_volume(&pool.handle, &volume::build_qcow2_xml(&link, None, Some(&backing)))
            });
            // An attempt also fails when a concurrent one has created the link.
            let Some(image) = Image::wait_for_link(&pool, id)? else {
                if let Some(partial) = volume::find_volume(&pool.handle, &data)? {
                    volume::delete_volume(&partial).ok();
                }
                attempt?;
                return Err(Error::unavailable(format!("volume {link} was deleted concurrently")));
            };
            image
        }
    };
    for (_, unused_volume) in list_data_volumes(&pool, id)?
        .iter()
        .filter(|(name, _)| pool.get_volume_path(name) != image.backing.path)
    {
        // If the volume is still being written, this fails and its writer deletes it.
        volume::delete_volume(unused_volume).ok();
    }
    Ok(image)
}

fn list_data_volumes(pool: &Pool, id: ImageId) -> Result<Vec<(String, StorageVol)>> {
    Ok(volume::list_volumes(&pool.handle)?
        .into_iter()
        .filter(|(name, _)| names::parse_image_data_name(name) == Some(id))
        .collect())
}

pub fn delete_image(host: &Host, id: ImageId) -> Result<()> {
    let Some(pool) = Pool::find_for_images(host)? else {
        return Ok(());
    };
    let link = names::format_image_link_name(id);
    let image = Image::find(&pool, id)?;
    let require_unused =
        |image: &Image| match find_dependent(host, &[&image.backing.path, &pool.get_volume_path(&link)], id)? {
            Some(dependent) => Err(Error::conflict(format!(
                "{dependent} depends on the image {}",
                id.short()
            ))),
            None => Ok(()),
        };
    if let Some(image) = &image {
        require_unused(image)?;
    }
    volume::delete_by_name(&pool.handle, &link)?;
    // Another process may have defined a domain since the first check.
    if let Some(image) = &image
        && let Err(error) = require_unused(image)
    {
        volume::create_volume(
            &pool.handle,
            &volume::build_qcow2_xml(&link, None, Some(&image.backing)),
        )?;
        return Err(error);
    }
    for (_, data) in list_data_volumes(&pool, id)? {
        volume::delete_volume(&data)?;
    }
    Ok(())
}

/// Returns the name of a domain or overlay, foreign ones included, that uses one of `files`.
fn find_dependent(host: &Host, files: &[&str], id: ImageId) -> Result<Option<String>> {
    let mut definitions = Vec::new();
    for domain in host.list_all_domains(0).with_operation("listing domains")? {
        if let Some(xml) = domain.get_xml_desc(0).parse_xml_if_found("a domain")? {
            definitions.push(xml);
        }
    }
    for pool in pool::list_active_pools(host)? {
        for (name, volume) in volume::list_volumes(&pool)? {
            if names::parse_image_link_name(&name).or(names::parse_image_data_name(&name)) != Some(id) {
                // libvirt cannot describe every file in a foreign pool.
                if let Ok(xml) = volume.get_xml_desc(0).parse_xml("a volume") {
                    definitions.push(xml);
                }
            }
        }
    }
    let dependent = definitions
        .iter()
        .find(|xml| files.iter().any(|file| xml.contains_value(file)));
    Ok(dependent.and_then(|xml| xml.find_value("name")).map(str::to_owned))
}
