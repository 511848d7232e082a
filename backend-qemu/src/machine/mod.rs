//! A machine: a directory of disks, and a QEMU process while the machine is powered on.

mod command;
mod files;
mod integrity;
mod migration;
mod power;
mod snapshots;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use kprov_core::id::{ImageId, Owner};
use kprov_core::lock::DirectoryLock;
use kprov_core::net::Mac;
use kprov_core::provider::{BootData, Firmware, MachineInfo, MachineRef, MachineSize, MachineSpec, Power};
use kprov_core::{Context, Error, Result, fs, seed};
use serde::{Deserialize, Serialize};

use self::files::{
    BASE_IMAGE_PREFIX, CONSOLE_FILE, IGNITION_FILE, MachineState, QEMU_FILE_STEM, RECORD_FILE, SEED_FILE,
    UEFI_VARIABLES_FILE,
};
use crate::daemon::{Daemon, OPERATION_TIMEOUT, STATUS_TIMEOUT};
use crate::filesystem::{get_file_name, read_json, write_json};
use crate::host::{Host, firmware};
use crate::images::{Disk, ImageStore};
use crate::store::ClusterDirectory;

/// The content of `machine.json`.
#[derive(Debug, Serialize, Deserialize)]
struct MachineRecord {
    cpus: u32,
    memory_mib: u64,
    #[serde(rename = "disks")]
    disk_count: usize,
    mac: Mac,
    uefi: Option<firmware::Uefi>,
    ignition: bool,
    #[serde(default)]
    is_stock_image: bool,
    /// The versioned type to which QEMU resolved `q35` at the first start. It keeps the virtual hardware the same, and
    /// saved memory loadable, after an upgrade of QEMU.
    machine_type: Option<String>,
}

/// A handle to a machine, which may not exist.
#[derive(Debug)]
pub struct Machine {
    cluster: ClusterDirectory,
    reference: MachineRef,
    directory: PathBuf,
    qemu: Daemon,
}

impl Machine {
    pub fn new(cluster: ClusterDirectory, reference: MachineRef) -> Result<Self> {
        let name = &reference.name;
        if !(1..=63).contains(&name.len()) || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(Error::bad_input(format!("`{name}` is not a valid machine name"))
                .fix("use at most 63 letters, digits and hyphens"));
        }
        let directory = cluster.get_machines_directory().join(name);
        let qemu = Daemon::new(
            format!("the QEMU process of {name}"),
            &cluster,
            &directory.join(QEMU_FILE_STEM),
            reference.uuid().to_string(),
        );
        Ok(Self {
            cluster,
            reference,
            directory,
            qemu,
        })
    }

    /// Lists the cluster's machine directories, and the machines that run from a deleted directory.
    pub fn list_all(cluster: &ClusterDirectory, owner: &Owner) -> Result<Vec<Self>> {
        let directories = fs::entries(&cluster.get_machines_directory())?;
        let names = directories
            .iter()
            .filter_map(|directory| get_file_name(directory))
            .map(str::to_owned);
        let names: BTreeSet<String> = names.chain(cluster.list_orphaned_machines()?).collect();
        let references = names.into_iter().map(|name| MachineRef {
            owner: owner.clone(),
            name,
        });
        Ok(references
            .filter_map(|reference| Self::new(cluster.clone(), reference).ok())
            .collect())
    }

    fn name(&self) -> &str {
        &self.reference.name
    }

    fn read_record(&self) -> Result<MachineRecord> {
        let record = if self.read_state()? == MachineState::Complete {
            read_json(&self.directory.join(RECORD_FILE))?
        } else {
            None
        };
        record.ok_or_else(|| Error::not_found(format!("there is no machine {}", self.name())))
    }

    /// Also returns the cause if the power state is unknown. Such a machine has a QEMU process, and is listed as on.
    pub async fn observe(&self) -> Result<Option<(MachineInfo, Option<Error>)>> {
        let state = self.read_state()?;
        let power = self.query_power(STATUS_TIMEOUT).await;
        if state == MachineState::Foreign || (state == MachineState::Absent && power.is_ok()) {
            return Ok(None);
        }
        let info = self.build_info(state == MachineState::Complete, power.clone().unwrap_or(Power::On))?;
        Ok(Some((info, power.err())))
    }

    fn build_info(&self, complete: bool, power: Power) -> Result<MachineInfo> {
        Ok(MachineInfo {
            machine: self.reference.clone(),
            complete,
            power,
            address: None,
            snapshots: self.list_snapshots()?,
        })
    }

    /// Creates the machine unless it is complete.
    pub async fn ensure(&self, spec: &MachineSpec, host: &Host, images: &ImageStore) -> Result<MachineInfo> {
        if self.read_state()? != MachineState::Complete {
            self.create(spec, host, images).await?;
        }
        self.build_info(true, self.query_power(OPERATION_TIMEOUT).await?)
    }

    async fn create(&self, spec: &MachineSpec, host: &Host, images: &ImageStore) -> Result<()> {
        if spec.extra_disks_gib.len() >= command::MAX_DISKS {
            return Err(
                Error::bad_input(format!("{} has more than {} disks", self.name(), command::MAX_DISKS))
                    .fix("use fewer and larger disks"),
            );
        }
        let image = images
            .find(spec.image)
            .ok_or_else(|| Error::not_found(format!("there is no image {}", spec.image)))?;
        let uefi = match spec.firmware {
            Firmware::Bios => None,
            Firmware::Uefi => Some(firmware::find_uefi(&host.find_qemu()?)?),
        };
        let record = MachineRecord {
            cpus: spec.cpus,
            memory_mib: spec.memory_mib,
            disk_count: 1 + spec.extra_disks_gib.len(),
            mac: spec.mac,
            uefi,
            ignition: matches!(spec.boot, BootData::Ignition { .. }),
            is_stock_image: spec.is_stock_image,
            machine_type: None,
        };

        let Some(_lock) = self.begin_creation().await? else {
            return Ok(());
        };
        let base = self
            .link_base_image(&image, &format!("{BASE_IMAGE_PREFIX}{}.{}", spec.image, image.format))
            .await?;
        Disk::create(&self.get_disk_path(0), spec.disk_gib, Some(&base)).await?;
        for (index, &gib) in (1..).zip(&spec.extra_disks_gib) {
            Disk::create(&self.get_disk_path(index), gib, None).await?;
        }
        match &spec.boot {
            BootData::CloudInit(data) => fs::write_private(&self.directory.join(SEED_FILE), seed::iso(data)?)?,
            BootData::Ignition { config } => fs::write_private(&self.directory.join(IGNITION_FILE), config)?,
        }
        if let Some(template) = record.uefi.as_ref().map(|uefi| &uefi.nvram_template.filename) {
            let variables = std::fs::read(template).context(format_args!("reading {}", template.display()))?;
            fs::write_private(&self.directory.join(UEFI_VARIABLES_FILE), variables)?;
        }
        write_json(&self.directory.join(RECORD_FILE), &record)
    }

    /// Prepares a directory with only the owner tag, and returns its lock. Returns `None` if the machine is complete.
    async fn begin_creation(&self) -> Result<Option<DirectoryLock>> {
        self.qemu.require_no_other_instance()?;
        self.cluster.write_owner_tag(&self.reference.owner)?;
        let lock = DirectoryLock::create_and_acquire(&self.directory).await?;
        match self.read_state()? {
            MachineState::Complete => return Ok(None),
            MachineState::Foreign => {
                let message = format!(
                    "{} contains files that kprov did not create for this machine",
                    self.directory.display()
                );
                return Err(Error::conflict(message).fix("move the files out of the directory"));
            }
            MachineState::Absent | MachineState::Incomplete => self.write_owner_tag()?,
        }
        self.qemu.kill().await?;
        self.remove_files()?;
        Ok(Some(lock))
    }

    /// Changes the size of a powered-off machine.
    pub async fn resize(&self, size: MachineSize) -> Result<()> {
        let _lock = DirectoryLock::acquire(&self.directory).await?;
        let record = MachineRecord {
            cpus: size.cpus,
            memory_mib: size.memory_mib,
            ..self.read_record()?
        };
        if self.query_power(OPERATION_TIMEOUT).await? != Power::Off {
            return Err(Error::conflict(format!(
                "cannot resize {}: the machine is not powered off",
                self.name()
            )));
        }
        Disk::qcow2(self.get_disk_path(0)).grow(size.disk_gib).await?;
        write_json(&self.directory.join(RECORD_FILE), &record)
    }

    /// Hard-links the base image into the machine's directory. If the image store is on another file system, the
    /// cluster's first machine copies the image and the others link to that copy.
    async fn link_base_image(&self, image: &Disk, name: &str) -> Result<Disk> {
        let _lock = DirectoryLock::create_and_acquire(&self.cluster.get_machines_directory()).await?;
        let base = Disk {
            file: self.directory.join(name),
            format: image.format,
        };
        let siblings = fs::entries(&self.cluster.get_machines_directory())?;
        if !siblings
            .iter()
            .any(|sibling| std::fs::hard_link(sibling.join(name), &base.file).is_ok())
        {
            image.link_or_copy(&base.file).await?;
        }
        Ok(base)
    }

    /// Creates the image `id` from the first disk.
    pub async fn capture_image(&self, images: &ImageStore, id: ImageId) -> Result<Disk> {
        let _lock = DirectoryLock::acquire(&self.directory).await?;
        self.read_record()?;
        if self.query_power(OPERATION_TIMEOUT).await? != Power::Off {
            return Err(Error::conflict(format!(
                "cannot capture an image of {}: the machine is not powered off",
                self.name()
            )));
        }
        images.capture(&Disk::qcow2(self.get_disk_path(0)), id).await
    }

    /// Kills QEMU and deletes the machine's files. A foreign directory is left unchanged.
    pub async fn delete(&self) -> Result<()> {
        let _lock = DirectoryLock::acquire(&self.directory).await?;
        let state = self.read_state()?;
        if state == MachineState::Foreign {
            return Ok(());
        }
        self.qemu.kill().await?;
        if state == MachineState::Absent {
            return Ok(());
        }
        self.remove_sockets()?;
        self.remove_files()?;
        self.remove_owner_tag()
    }

    pub fn read_console(&self, max_bytes: u32) -> Result<String> {
        self.read_record()?;
        let read_tail = || -> std::io::Result<Vec<u8>> {
            let mut log = File::open(self.directory.join(CONSOLE_FILE))?;
            log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(max_bytes.into())))?;
            let mut tail = Vec::new();
            log.take(max_bytes.into()).read_to_end(&mut tail)?;
            Ok(tail)
        };
        let tail = fs::if_present(read_tail()).context(format_args!("reading the console of {}", self.name()))?;
        // Invalid UTF-8 is dropped, since replacement characters could exceed `max_bytes`.
        Ok(tail
            .unwrap_or_default()
            .utf8_chunks()
            .map(|chunk| chunk.valid())
            .collect())
    }
}
