//! The stored values of a cluster that kprov did not create.

use std::collections::BTreeMap;
use std::path::Path;

use async_trait::async_trait;
use kprov_core::secret::Secret;
use kprov_core::{Context, Result};
use kprov_images::Cache;
use kprov_model::cache::ArtifactCache;
use kprov_model::storage::ClusterStorage;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::cluster_state::set_optional_value;
use super::directory::ClusterDirectory;
use super::secret_cache::SecretCache;
use super::versioned::load_versioned;

const FORMAT: u64 = 1;
const NOTES_FILE: &str = "notes.json";

pub struct ExternalClusterStorage {
    directory: ClusterDirectory,
    file: Mutex<NotesFile>,
    cache: Cache,
    secrets: SecretCache,
}

#[derive(Serialize, Deserialize)]
struct NotesFile {
    format: u64,
    #[serde(default, rename = "notes")]
    values: BTreeMap<String, String>,
}

impl ExternalClusterStorage {
    /// Opens and locks the storage of the cluster whose `kube-system` namespace has `uid`.
    pub fn open(home: &Path, uid: &str, cache: Cache) -> Result<Self> {
        kprov_config::validate_name(uid).context("the cluster's UID")?;
        let directory = ClusterDirectory::lock_path(home.join("addons").join(uid), "this cluster's add-ons")?;
        let file = load_versioned(&directory.get_path().join(NOTES_FILE), FORMAT)?;
        let file = file.unwrap_or(NotesFile {
            format: FORMAT,
            values: BTreeMap::new(),
        });
        Ok(Self {
            directory,
            file: Mutex::new(file),
            cache,
            secrets: SecretCache::default(),
        })
    }

    pub fn get_directory(&self) -> &Path {
        self.directory.get_path()
    }
}

#[async_trait]
impl ClusterStorage for ExternalClusterStorage {
    fn get_cache(&self) -> &dyn ArtifactCache {
        &self.cache
    }

    fn get_value(&self, key: &str) -> Option<String> {
        self.file.lock().values.get(key).cloned()
    }

    fn set_value(&self, key: &str, value: Option<String>) -> Result<()> {
        let mut file = self.file.lock();
        set_optional_value(&mut file.values, key, value);
        let json = serde_json::to_string_pretty(&*file).context(format_args!("encoding {NOTES_FILE}"))?;
        self.directory.write_if_changed(NOTES_FILE, &json)?;
        Ok(())
    }

    async fn resolve_secret(&self, secret: &Secret) -> Result<String> {
        self.secrets.resolve(secret).await
    }
}
