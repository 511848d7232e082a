//! Snapshots, and machines that are cloned from them.
//!
//! A snapshot is a directory with copies of the machine's qcow2 overlays, and its memory as a migration stream. So
//! nothing depends on a snapshot, and it can be copied elsewhere.

use std::fs::File;
use std::path::{Path, PathBuf};

use kprov_core::lock::DirectoryLock;
use kprov_core::provider::{Power, SnapshotIntegrity};
use kprov_core::{Context, Error, ErrorKind, Result, fs};
use serde_json::json;

use super::files::{MEMORY_FILE, MachineState, RECORD_FILE, RESTORE_STAGING_DIRECTORY, SNAPSHOTS_DIRECTORY};
use super::{Machine, MachineRecord, integrity, migration};
use crate::daemon::OPERATION_TIMEOUT;
use crate::filesystem::{get_file_name, read_json, write_json};
use crate::host::Host;
use crate::images::Disk;

/// The directory of a snapshot while it is created or deleted. No snapshot's directory name starts with a dot.
const PARTIAL_DIRECTORY: &str = ".partial";

impl Machine {
    fn get_snapshot_directory(&self, name: &str) -> PathBuf {
        self.directory.join(SNAPSHOTS_DIRECTORY).join(hex::encode(name))
    }

    pub(super) fn list_snapshots(&self) -> Result<Vec<String>> {
        let directories = fs::entries(&self.directory.join(SNAPSHOTS_DIRECTORY))?;
        Ok(directories
            .iter()
            .filter_map(|directory| String::from_utf8(hex::decode(get_file_name(directory)?).ok()?).ok())
            .collect())
    }

    /// Returns the snapshot's record. A damaged disk is an error, and so is damaged memory if `needs_memory`.
    async fn read_verified_record(&self, name: &str, needs_memory: bool) -> Result<(MachineRecord, SnapshotIntegrity)> {
        self.read_record()?;
        let directory = self.get_snapshot_directory(name);
        if !directory.exists() {
            return Err(Error::not_found(format!("{} has no snapshot {name}", self.name())));
        }
        let verify = async {
            let record = read_json::<MachineRecord>(&directory.join(RECORD_FILE))?;
            let mut record = record.ok_or_else(|| Error::failed(format!("{RECORD_FILE} is missing")))?;
            record.machine_type = record
                .machine_type
                .or_else(|| integrity::read_stream_machine_type(&directory.join(MEMORY_FILE)));
            match self.verify_files(&directory, &record).await? {
                SnapshotIntegrity::MemoryDamaged(cause) if needs_memory => Err(Error::failed(cause)),
                integrity => Ok((record, integrity)),
            }
        };
        let result = verify
            .await
            .context(format_args!("the snapshot {name} of {} is damaged", self.name()));
        result.map_err(|error| error.fix("use another snapshot, or restore the damaged file from a backup"))
    }

    /// Checks the snapshot's files, and changes nothing.
    pub async fn verify_snapshot(&self, name: &str) -> Result<SnapshotIntegrity> {
        let _lock = DirectoryLock::acquire(&self.directory).await?;
        Ok(self.read_verified_record(name, false).await?.1)
    }

    /// Saves the snapshot `name` unless it exists. A running guest is paused for the duration.
    pub async fn save_snapshot(&self, name: &str, with_memory: bool) -> Result<()> {
        let _lock = DirectoryLock::acquire(&self.directory).await?;
        let mut record = self.read_record()?;
        let directory = self.get_snapshot_directory(name);
        let partial = self.directory.join(SNAPSHOTS_DIRECTORY).join(PARTIAL_DIRECTORY);
        if directory.exists() {
            return Ok(());
        }
        let power = self.query_power(OPERATION_TIMEOUT).await?;
        fs::remove(&partial)?;
        fs::private_dir(&partial)?;
        let save = async {
            if power != Power::Off {
                let (mut qmp, status) = self.wait_for_monitor().await?;
                self.pin_machine_type(&mut record, &mut qmp).await?;
                // After a migration, QEMU accepts another only once the guest has run.
                if status == "postmigrate" {
                    qmp.execute("cont", json!({})).await?;
                }
                qmp.execute("stop", json!({})).await?;
                if with_memory {
                    let memory =
                        File::create(partial.join(MEMORY_FILE)).context("creating the snapshot's memory file")?;
                    migration::save_memory(&mut qmp, memory).await?;
                }
            }
            copy_writable_files(&record, &self.directory, &partial, true).await?;
            self.write_manifest(&partial, &record, with_memory && power != Power::Off)
                .await?;
            write_json(&partial.join(RECORD_FILE), &record)?;
            std::fs::rename(&partial, &directory).context("renaming the snapshot's directory")
        };
        let result = save.await;
        fs::remove(&partial)?;
        if power == Power::On {
            self.wait_for_monitor().await?.0.execute("cont", json!({})).await?;
        }
        result
    }

    /// The machine is unchanged until the snapshot is verified and all its disks are copied.
    pub async fn restore_snapshot(&self, name: &str, with_memory: bool, host: &Host) -> Result<()> {
        let _lock = DirectoryLock::acquire(&self.directory).await?;
        let (record, _) = self.read_verified_record(name, with_memory).await?;
        self.query_power(OPERATION_TIMEOUT).await?;
        let snapshot = self.get_snapshot_directory(name);
        self.replace_disks(&record, &snapshot).await?;
        write_json(&self.directory.join(RECORD_FILE), &record)?;
        if with_memory {
            self.load_memory(&record, &snapshot, host).await?;
        }
        Ok(())
    }

    /// Creates this machine from the snapshot `name` of `original`, unless it is complete.
    pub async fn clone_from(&self, original: &Self, name: &str, host: &Host) -> Result<()> {
        if self.read_state()? == MachineState::Complete {
            return Ok(());
        }
        let (record, _) = original.read_verified_record(name, true).await?;
        let Some(_lock) = self.begin_creation().await? else {
            return Ok(());
        };
        for name in original.list_read_only_files()? {
            let source = Disk {
                file: original.directory.join(&name),
                format: "raw",
            };
            source.link_or_copy(&self.directory.join(&name)).await?;
        }
        let snapshot = original.get_snapshot_directory(name);
        self.replace_disks(&record, &snapshot).await?;
        // The record completes the machine, so a clone that is interrupted while it loads is repeated.
        let load_result = self.load_memory(&record, &snapshot, host).await;
        write_json(&self.directory.join(RECORD_FILE), &record).and(load_result)
    }

    /// Copies the snapshot's disks, then kills QEMU and renames the copies over the machine's disks.
    async fn replace_disks(&self, record: &MachineRecord, snapshot: &Path) -> Result<()> {
        let staging = self.directory.join(RESTORE_STAGING_DIRECTORY);
        fs::remove(&staging)?;
        fs::private_dir(&staging)?;
        let replace = async {
            // The guest's next flush makes the copies durable. Until then, the snapshot can be restored again.
            copy_writable_files(record, snapshot, &staging, false).await?;
            self.qemu.kill().await?;
            for name in record.list_writable_files() {
                std::fs::rename(staging.join(&name), self.directory.join(&name))
                    .context(format_args!("replacing {name}"))?;
            }
            Ok(())
        };
        replace.await.and(fs::remove(&staging))
    }

    /// Starts QEMU paused with the snapshot's memory, if there is any. After an error the machine is off.
    async fn load_memory(&self, record: &MachineRecord, snapshot: &Path, host: &Host) -> Result<()> {
        let memory =
            fs::if_present(File::open(snapshot.join(MEMORY_FILE))).context("opening the snapshot's memory file")?;
        let Some(memory) = memory else { return Ok(()) };
        let load = async {
            self.launch(record, host, true).await?;
            migration::load_memory(&mut self.wait_for_monitor().await?.0, memory).await
        };
        let Err(error) = load.await else { return Ok(()) };
        self.qemu.kill().await?;
        let error = error.during(format_args!("loading the saved memory of {}", self.name()));
        Err(error
            .with_kind(ErrorKind::Failed)
            .fix("use the `accelerator`, `cpu` and `vga` settings that saved the snapshot"))
    }

    /// Deletes the snapshot `name` if it exists.
    pub async fn delete_snapshot(&self, name: &str) -> Result<()> {
        let _lock = DirectoryLock::acquire(&self.directory).await?;
        let partial = self.directory.join(SNAPSHOTS_DIRECTORY).join(PARTIAL_DIRECTORY);
        if self.read_state()? == MachineState::Complete {
            self.query_power(OPERATION_TIMEOUT).await?;
            fs::remove(&partial)?;
            fs::if_present(std::fs::rename(self.get_snapshot_directory(name), &partial))
                .context("removing a snapshot")?;
            fs::remove(&partial)?;
        }
        Ok(())
    }
}

/// Copies the files that a guest writes to.
async fn copy_writable_files(record: &MachineRecord, source: &Path, target: &Path, should_sync: bool) -> Result<()> {
    let names = record.list_writable_files().into_iter();
    let pairs: Vec<(PathBuf, PathBuf)> = names.map(|name| (source.join(&name), target.join(&name))).collect();
    let copy = move || -> std::io::Result<()> {
        for (source, target) in &pairs {
            std::fs::copy(source, target)?;
            if should_sync {
                File::open(target)?.sync_all()?;
            }
        }
        Ok(())
    };
    tokio::task::spawn_blocking(copy)
        .await
        .context("copying disks")?
        .context("copying disks")
}
