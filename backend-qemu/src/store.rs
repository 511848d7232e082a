//! The layout of a cluster's directory.
//!
//! ```text
//! <data>/<cluster id>/owner.json    the owner tag: written first, removed last
//!                     network/
//!                     machines/<name>/
//!                     sockets/
//! ```

use std::path::{Path, PathBuf};

use kprov_core::id::{ClusterId, Owner};
use kprov_core::{Result, fs};

use crate::filesystem::{get_file_name, is_temporary, read_json, remove_if_empty, write_json};
use crate::processes::{Process, Stdin};
use crate::sockets;

/// The directory of one cluster, which may not exist.
#[derive(Clone, Debug)]
pub struct ClusterDirectory {
    pub id: ClusterId,
    directory: PathBuf,
}

impl ClusterDirectory {
    pub fn new(data_dir: &Path, id: ClusterId) -> Self {
        Self {
            id,
            directory: data_dir.join(id.to_string()),
        }
    }

    pub fn list_all(data_dir: &Path) -> Result<Vec<Self>> {
        let ids = fs::entries(data_dir)?
            .into_iter()
            .filter_map(|directory| get_file_name(&directory)?.parse().ok());
        Ok(ids.map(|id| Self::new(data_dir, id)).collect())
    }

    fn get_owner_tag_path(&self) -> PathBuf {
        self.directory.join("owner.json")
    }

    pub fn get_network_directory(&self) -> PathBuf {
        self.directory.join("network")
    }

    pub fn get_machines_directory(&self) -> PathBuf {
        self.directory.join("machines")
    }

    pub fn get_socket_directory(&self) -> PathBuf {
        self.directory.join("sockets")
    }

    /// The path of one of the cluster's files relative to the data directory.
    pub fn get_relative_path(&self, file: &Path) -> PathBuf {
        Path::new(&self.id.to_string()).join(file.strip_prefix(&self.directory).unwrap_or(file))
    }

    /// The names of the machines that run from a deleted directory. They may have no directory here.
    pub fn list_orphaned_machines(&self) -> Result<Vec<String>> {
        let machines = self.get_relative_path(&self.get_machines_directory());
        let get_name = |process: Process| {
            let Stdin::Deleted(lock) = process.stdin else {
                return None;
            };
            let directory = lock.parent()?;
            if !directory.parent()?.ends_with(&machines) {
                return None;
            }
            get_file_name(directory).map(str::to_owned)
        };
        Ok(Process::list_all()?.into_iter().filter_map(get_name).collect())
    }

    /// Every copy of the cluster's directory shares the legacy socket directory, so it stays while any daemon runs.
    fn remove_legacy_sockets(&self) -> Result<()> {
        let Some(directory) = sockets::find_legacy_directory(self.id).filter(|directory| directory.exists()) else {
            return Ok(());
        };
        let id = self.id.to_string();
        let is_daemon =
            |process: &Process| matches!(&process.stdin, Stdin::Linked(lock) if lock.iter().any(|part| *part == *id));
        if !Process::list_all()?.iter().any(is_daemon) {
            fs::remove(&directory)?;
        }
        Ok(())
    }

    /// Reads the owner tag. Returns `None` if it is absent or has another cluster's id.
    pub fn read_owner(&self) -> Result<Option<Owner>> {
        Ok(read_json::<Owner>(&self.get_owner_tag_path())?.filter(|owner| owner.id == self.id))
    }

    /// Writes the owner tag unless it exists.
    pub fn write_owner_tag(&self, owner: &Owner) -> Result<()> {
        if self.read_owner()?.is_none() {
            write_json(&self.get_owner_tag_path(), owner)?;
        }
        Ok(())
    }

    /// Removes the remaining files after the machines and the network. A directory with a foreign file is kept.
    pub fn remove(&self) -> Result<()> {
        fs::remove(&self.get_socket_directory())?;
        self.remove_legacy_sockets()?;
        remove_if_empty(&self.get_machines_directory())?;
        for temporary_file in fs::entries(&self.directory)?
            .iter()
            .filter(|file| get_file_name(file).is_some_and(is_temporary))
        {
            fs::remove(temporary_file)?;
        }
        fs::remove(&self.get_owner_tag_path())?;
        remove_if_empty(&self.directory)
    }
}
