//! The private values that the host stores for one cluster.

use std::fmt;

use async_trait::async_trait;
use kprov_core::secret::Secret;
use kprov_core::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cache::ArtifactCache;

/// The subdirectory of a cluster's directory in which a distro keeps etcd backups.
pub const BACKUPS_DIRECTORY: &str = "backups";

/// A key-value store for one cluster, with the user's secrets and the cache. Access values through a [`StateKey`].
#[async_trait]
pub trait ClusterStorage: Send + Sync {
    /// Returns the download cache.
    fn get_cache(&self) -> &dyn ArtifactCache;

    /// Returns the stored text for `key`.
    fn get_value(&self, key: &str) -> Option<String>;

    /// Replaces or deletes the text for `key`. The change is durable when this returns.
    fn set_value(&self, key: &str, value: Option<String>) -> Result<()>;

    /// Reads one of the user's secrets. In a dry run, the result is a mask.
    async fn resolve_secret(&self, secret: &Secret) -> Result<String>;
}

/// The name and the encoding of a value in a [`ClusterStorage`]. Both are part of the state format.
pub struct StateKey<T> {
    name: String,
    encode: fn(&T) -> serde_json::Result<String>,
    decode: fn(&str) -> serde_json::Result<T>,
}

impl StateKey<String> {
    /// Creates the key of a string that is stored as it is.
    pub fn new_text(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            encode: |text| Ok(text.clone()),
            decode: |text| Ok(text.to_owned()),
        }
    }
}

impl<T: Serialize + DeserializeOwned> StateKey<T> {
    /// Creates the key of a value that is stored as JSON.
    pub fn new_json(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            encode: serde_json::to_string,
            decode: |text| serde_json::from_str(text),
        }
    }
}

impl<T> StateKey<T> {
    /// Returns the stored value.
    pub fn load(&self, storage: &dyn ClusterStorage) -> Result<Option<T>> {
        let value = storage.get_value(&self.name).map(|text| (self.decode)(&text));
        value
            .transpose()
            .context(format_args!("parsing the stored value `{}`", self.name))
    }

    /// Replaces the stored value.
    pub fn store(&self, storage: &dyn ClusterStorage, value: &T) -> Result<()> {
        let text = (self.encode)(value).context(format_args!("encoding the value `{}`", self.name))?;
        storage.set_value(&self.name, Some(text))
    }

    /// Deletes the stored value.
    pub fn delete(&self, storage: &dyn ClusterStorage) -> Result<()> {
        storage.set_value(&self.name, None)
    }

    /// Returns the stored value. If there is none, stores the result of `create` before it returns it.
    pub fn load_or_create(&self, storage: &dyn ClusterStorage, create: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(value) = self.load(storage)? {
            return Ok(value);
        }
        let value = create()?;
        self.store(storage, &value)?;
        Ok(value)
    }
}

impl<T> fmt::Debug for StateKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StateKey({})", self.name)
    }
}
