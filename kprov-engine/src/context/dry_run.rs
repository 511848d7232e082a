//! The context of `render`, which has no machines and no secrets.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use async_trait::async_trait;
use kprov_core::Result;
use kprov_core::secret::{MASK, Secret};
use kprov_images::Cache;
use kprov_model::cache::ArtifactCache;
use kprov_model::context::{Platform, RegistryAccess, RegistryScope, RenderContext};
use kprov_model::layout::{Layout, Machine};
use kprov_model::storage::ClusterStorage;
use parking_lot::Mutex;

use crate::services;
use crate::state::set_optional_value;

/// Keeps values in memory, and masks every secret.
pub struct DryRunContext {
    layout: Layout,
    cache: Cache,
    values: Mutex<BTreeMap<String, String>>,
}

impl DryRunContext {
    pub fn new(layout: Layout, cache: Cache) -> Self {
        Self {
            layout,
            cache,
            values: Mutex::default(),
        }
    }
}

#[async_trait]
impl ClusterStorage for DryRunContext {
    fn get_cache(&self) -> &dyn ArtifactCache {
        &self.cache
    }

    fn get_value(&self, key: &str) -> Option<String> {
        self.values.lock().get(key).cloned()
    }

    fn set_value(&self, key: &str, value: Option<String>) -> Result<()> {
        set_optional_value(&mut self.values.lock(), key, value);
        Ok(())
    }

    async fn resolve_secret(&self, _secret: &Secret) -> Result<String> {
        Ok(MASK.to_owned())
    }
}

#[async_trait]
impl RenderContext for DryRunContext {
    fn get_layout(&self) -> &Layout {
        &self.layout
    }

    fn get_address(&self, machine: &Machine) -> Result<Ipv4Addr> {
        Ok(machine.address.unwrap_or(Ipv4Addr::UNSPECIFIED))
    }

    async fn get_registries(&self, scope: RegistryScope) -> Result<BTreeMap<String, RegistryAccess>> {
        services::resolve_registries(self, scope).await
    }

    fn list_authorized_keys(&self) -> Vec<String> {
        [&[MASK.to_owned()][..], &self.layout.login.ssh_keys].concat()
    }

    async fn get_platform(&self) -> Result<Option<Platform>> {
        Ok(None)
    }

    fn is_emulated(&self) -> bool {
        false
    }
}
