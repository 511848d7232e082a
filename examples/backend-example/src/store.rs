//! The "hypervisor": a directory of records.
//!
//! ```text
//! images/<image id>.json
//! clusters/<cluster id>/network.json
//! clusters/<cluster id>/machines/<name>.json
//! ```
//!
//! The cluster id in a path is the owner tag. Records are written atomically, so no resource is ever incomplete.

use std::path::{Path, PathBuf};

use kprov_core::id::{ClusterId, ImageId};
use kprov_core::provider::MachineRef;
use kprov_core::{Context, Result, fs};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The paths of the records under `root`.
pub struct Store {
    pub root: PathBuf,
}

impl Store {
    pub fn get_images_directory(&self) -> PathBuf {
        self.root.join("images")
    }

    pub fn get_image_path(&self, id: ImageId) -> PathBuf {
        self.get_images_directory().join(format!("{id}.json"))
    }

    /// Returns the directory of the cluster `filter`, or those of all clusters if it is `None`.
    pub fn list_clusters(&self, filter: Option<ClusterId>) -> Result<Vec<ClusterDirectory>> {
        match filter {
            Some(id) => Ok(vec![self.get_cluster_directory(id)]),
            None => {
                let directories = fs::entries(&self.root.join("clusters"))?;
                let ids = directories
                    .iter()
                    .filter_map(|directory| directory.file_name()?.to_str()?.parse().ok());
                Ok(ids.map(|id| self.get_cluster_directory(id)).collect())
            }
        }
    }

    pub fn get_cluster_directory(&self, id: ClusterId) -> ClusterDirectory {
        ClusterDirectory(self.root.join("clusters").join(id.to_string()))
    }

    pub fn get_machine_path(&self, machine: &MachineRef) -> PathBuf {
        self.get_cluster_directory(machine.owner.id)
            .get_machines_directory()
            .join(format!("{}.json", machine.name))
    }
}

/// The directory of one cluster.
pub struct ClusterDirectory(pub PathBuf);

impl ClusterDirectory {
    pub fn get_network_path(&self) -> PathBuf {
        self.0.join("network.json")
    }

    pub fn get_machines_directory(&self) -> PathBuf {
        self.0.join("machines")
    }
}

/// Returns `None` only if the record does not exist. Any other failure is an error, since it does not prove absence.
pub fn read_record<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    let operation = format!("reading {}", file.display());
    let json = fs::if_present(std::fs::read(file)).context(&operation)?;
    json.map(|json| serde_json::from_slice(&json))
        .transpose()
        .context(&operation)
}

/// Reads every record in `directory`.
pub fn read_all_records<T: DeserializeOwned>(directory: &Path) -> Result<Vec<T>> {
    let records = fs::entries(directory)?
        .into_iter()
        .filter(|file| file.extension().is_some_and(|extension| extension == "json"));
    records.filter_map(|file| read_record(&file).transpose()).collect()
}

/// Replaces a record atomically.
pub fn write_record(file: &Path, record: &impl Serialize) -> Result<()> {
    tracing::debug!("writing {}", file.display());
    fs::write_private(file, serde_json::to_vec_pretty(record).context("encoding a record")?)
}
