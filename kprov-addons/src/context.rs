//! The inputs from which add-ons render their resources. They include no API client.

use std::sync::Arc;

use kprov_core::secret::{MASK, Secret};
use kprov_core::{Error, Result};
use kprov_model::cache::ArtifactCache;
use kprov_model::context::RenderContext;
use kprov_model::layout::Layout;
use kprov_model::storage::ClusterStorage;
use parking_lot::Mutex;

pub struct AddonContext {
    storage: Arc<dyn ClusterStorage>,
    /// `None` for an external cluster.
    cluster: Option<Arc<dyn RenderContext>>,
    /// The values that [`AddonContext::mask_secrets`] removes from errors.
    secrets: Mutex<Vec<String>>,
}

impl AddonContext {
    pub fn for_cluster(cluster: Arc<dyn RenderContext>) -> Self {
        Self {
            storage: cluster.clone(),
            cluster: Some(cluster),
            secrets: Mutex::default(),
        }
    }

    pub fn for_external_cluster(storage: Arc<dyn ClusterStorage>) -> Self {
        Self {
            storage,
            cluster: None,
            secrets: Mutex::default(),
        }
    }

    pub fn get_storage(&self) -> &Arc<dyn ClusterStorage> {
        &self.storage
    }

    pub fn get_cache(&self) -> &dyn ArtifactCache {
        self.storage.get_cache()
    }

    /// Returns `None` for an external cluster.
    pub fn get_cluster(&self) -> Option<&dyn RenderContext> {
        self.cluster.as_deref()
    }

    /// Returns `None` for an external cluster.
    pub fn get_layout(&self) -> Option<&Layout> {
        self.get_cluster().map(RenderContext::get_layout)
    }

    /// Reads one of the user's secrets, and registers its value.
    pub async fn resolve_secret(&self, secret: &Secret) -> Result<String> {
        let value = self.storage.resolve_secret(secret).await?;
        self.register_secret(&value);
        Ok(value)
    }

    pub async fn resolve_optional_secret(&self, secret: Option<&Secret>) -> Result<Option<String>> {
        match secret {
            Some(secret) => Ok(Some(self.resolve_secret(secret).await?)),
            None => Ok(None),
        }
    }

    /// Makes [`AddonContext::mask_secrets`] remove `value`.
    pub fn register_secret(&self, value: &str) {
        if !value.is_empty() {
            self.secrets.lock().push(value.to_owned());
        }
    }

    /// Removes the registered secrets from `error`. Helm and the API server quote the values that they reject.
    pub fn mask_secrets(&self, error: Error) -> Error {
        let mut message = error.message.clone();
        let mut output = error.output.clone().unwrap_or_default();
        for secret in self.secrets.lock().iter() {
            for spelling in [secret, &secret.escape_debug().to_string()] {
                message = message.replace(spelling, MASK);
                output = output.replace(spelling, MASK);
            }
        }
        let masked = Error::new(error.kind, message).at(&error.key).output(&output);
        match &error.fix {
            Some(fix) => masked.fix(fix),
            None => masked,
        }
    }
}
