//! The directory layout of one test host.
//!
//! ```text
//! images/<image id>/                         an unpacked root file system, shared by all hosts
//! hosts/<host id>/cgroup.json                the parent of the host's node cgroups
//! hosts/<host id>/launcher                   a symlink to kprov-native
//! hosts/<host id>/scratch                    a symlink to the test's scratch directory
//! hosts/<host id>/staging/<image id>/        an image that is being unpacked
//! hosts/<host id>/clusters/                  a tmpfs in the host's mount namespace
//! hosts/<host id>/clusters/<cluster id>/network.json
//! hosts/<host id>/clusters/<cluster id>/machines/<name>/
//! ```

use std::path::PathBuf;

use kprov_core::id::ClusterId;
use kprov_core::{Error, Result, fs};

use crate::cgroup::Cgroup;
use crate::system::read_json;

#[derive(Clone, Debug)]
pub struct Host {
    pub directory: PathBuf,
}

impl Host {
    pub fn from_environment() -> Result<Self> {
        let directory = std::env::var_os("KPROV_NATIVE_HOST").ok_or_else(|| {
            Error::bad_input("KPROV_NATIVE_HOST is not set").fix("run kprov through kprov_test_harness::NativeCluster")
        })?;
        Ok(Self {
            directory: directory.into(),
        })
    }

    pub(crate) fn images_directory(&self) -> PathBuf {
        self.directory.join("../../images")
    }

    pub(crate) fn cgroup_file(&self) -> PathBuf {
        self.directory.join("cgroup.json")
    }

    pub(crate) fn launcher_link(&self) -> PathBuf {
        self.directory.join("launcher")
    }

    pub(crate) fn scratch_link(&self) -> PathBuf {
        self.directory.join("scratch")
    }

    pub(crate) fn clusters_directory(&self) -> PathBuf {
        self.directory.join("clusters")
    }

    pub(crate) fn cluster_directory(&self, cluster: ClusterId) -> PathBuf {
        self.clusters_directory().join(cluster.to_string())
    }

    pub(crate) fn read_cgroup(&self) -> Result<Cgroup> {
        read_json(&self.cgroup_file())?
            .ok_or_else(|| Error::failed(format!("{} does not exist", self.cgroup_file().display())))
    }

    /// The IDs of all clusters, or only `filter`.
    pub(crate) fn list_clusters(&self, filter: Option<ClusterId>) -> Result<Vec<ClusterId>> {
        let directories = fs::entries(&self.clusters_directory())?;
        let ids = directories
            .iter()
            .filter_map(|directory| directory.file_name()?.to_str()?.parse().ok());
        Ok(ids.filter(|id| filter.is_none_or(|filter| filter == *id)).collect())
    }
}
