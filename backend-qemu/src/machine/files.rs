//! The files in a machine's directory, and their ownership.

use std::fs::File;
use std::path::PathBuf;

use kprov_core::{Context, Result, fs};

use super::{Machine, MachineRecord};
use crate::filesystem::{get_file_name, is_temporary, remove_if_empty};

/// Written after all other files of a machine, and removed before them.
pub const RECORD_FILE: &str = "machine.json";
pub const SEED_FILE: &str = "seed.iso";
pub const IGNITION_FILE: &str = "config.ign";
pub const UEFI_VARIABLES_FILE: &str = "uefi-variables";
pub const CONSOLE_FILE: &str = "console.log";
pub const SNAPSHOTS_DIRECTORY: &str = "snapshots";
/// A snapshot's migration stream.
pub const MEMORY_FILE: &str = "memory";
/// Holds the copies of a snapshot's disks until all are complete.
pub const RESTORE_STAGING_DIRECTORY: &str = "restore.partial";
/// The file stem of the QEMU process's lock and log.
pub const QEMU_FILE_STEM: &str = "qemu";
/// The file name prefix of the first disk's backing image.
pub const BASE_IMAGE_PREFIX: &str = "base-";

/// The creation state of a machine's directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MachineState {
    Absent,
    /// The directory has files, but no owner tag for this machine.
    Foreign,
    Incomplete,
    Complete,
}

impl MachineRecord {
    /// The names of the files that the guest writes to.
    pub(super) fn list_writable_files(&self) -> Vec<String> {
        let mut names: Vec<String> = (0..self.disk_count).map(|index| format!("disk{index}.qcow2")).collect();
        if self.uefi.is_some() {
            names.push(UEFI_VARIABLES_FILE.to_owned());
        }
        names
    }
}

impl Machine {
    /// The names of the base image and the boot data.
    pub(super) fn list_read_only_files(&self) -> Result<Vec<String>> {
        let files = fs::entries(&self.directory)?;
        let names = files.iter().filter_map(|file| get_file_name(file));
        Ok(names
            .filter(|name| name.starts_with(BASE_IMAGE_PREFIX) || [SEED_FILE, IGNITION_FILE].contains(name))
            .map(str::to_owned)
            .collect())
    }

    pub(super) fn get_disk_path(&self, index: usize) -> PathBuf {
        self.directory.join(format!("disk{index}.qcow2"))
    }

    /// The owner tag is created first and removed last. The file is empty, so it cannot be partially written. Its name
    /// contains the machine's UUID, so a manually copied directory is foreign.
    fn get_owner_tag_path(&self) -> PathBuf {
        self.directory.join(format!("{}.stamp", self.reference.uuid()))
    }

    pub(super) fn read_state(&self) -> Result<MachineState> {
        if !self.directory.is_dir() {
            return Ok(if self.directory.exists() {
                MachineState::Foreign
            } else {
                MachineState::Absent
            });
        }
        let files = fs::entries(&self.directory)?;
        Ok(if !files.is_empty() && !files.contains(&self.get_owner_tag_path()) {
            MachineState::Foreign
        } else if files.contains(&self.directory.join(RECORD_FILE)) {
            MachineState::Complete
        } else {
            MachineState::Incomplete
        })
    }

    pub(super) fn write_owner_tag(&self) -> Result<()> {
        let file = self.get_owner_tag_path();
        File::create(&file).context(format_args!("creating {}", file.display()))?;
        Ok(())
    }

    /// Removes the files that kprov created, except the owner tag.
    pub(super) fn remove_files(&self) -> Result<()> {
        fs::remove(&self.directory.join(RECORD_FILE))?;
        for file in fs::entries(&self.directory)? {
            if get_file_name(&file).is_some_and(is_managed_file) {
                fs::remove(&file)?;
            }
        }
        Ok(())
    }

    /// Also removes the directory, unless it contains a foreign file.
    pub(super) fn remove_owner_tag(&self) -> Result<()> {
        fs::remove(&self.get_owner_tag_path())?;
        remove_if_empty(&self.directory)
    }
}

pub fn is_disk(name: &str) -> bool {
    name.strip_circumfix("disk", ".qcow2")
        .is_some_and(|index| index.parse::<usize>().is_ok())
}

fn is_managed_file(name: &str) -> bool {
    [
        SEED_FILE,
        IGNITION_FILE,
        UEFI_VARIABLES_FILE,
        CONSOLE_FILE,
        SNAPSHOTS_DIRECTORY,
        RESTORE_STAGING_DIRECTORY,
    ]
    .contains(&name)
        || is_disk(name)
        || matches!(name.split_once('.'), Some((QEMU_FILE_STEM, "lock" | "log")))
        || name.starts_with(BASE_IMAGE_PREFIX)
        || is_temporary(name)
}
