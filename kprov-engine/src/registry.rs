//! The available backends and distros.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kprov_config::Extensions;
use kprov_core::provider::{About, Config};
use kprov_core::{Backend, Error, Provider, Result, plugin};
use kprov_model::Bootstrapper;
use kprov_model::addons::AddonCatalog;
use parking_lot::Mutex;
use serde::Serialize;

/// An unresponsive hypervisor must not delay the exit.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// The linked-in backends and distros, and the plug-ins on the search path.
#[derive(Default)]
pub struct Registry {
    /// The linked-in backends. The first is the default.
    pub backends: Vec<Arc<dyn Backend>>,
    /// The distros. The first is the default.
    pub distros: Vec<Arc<dyn Bootstrapper>>,
    /// The directories that are searched for plug-ins.
    pub plugin_path: Vec<PathBuf>,
    /// How to install each plug-in that users may expect to have, by name.
    pub install_hints: BTreeMap<String, String>,
    loaded_plugins: Mutex<BTreeMap<String, Arc<dyn Backend>>>,
    open_providers: Mutex<Vec<Arc<dyn Provider>>>,
}

/// Where a backend comes from.
#[derive(Debug, Serialize)]
pub struct BackendSource {
    /// The backend's name.
    pub name: String,
    /// `None` for a plug-in that does not load.
    pub version: Option<String>,
    /// `built-in`, or a plug-in's path.
    pub source: String,
    /// Why the plug-in does not load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Registry {
    pub(crate) fn open_provider(&self, backend: &str, config: Config) -> Result<Arc<dyn Provider>> {
        let provider = self.load_backend(backend)?.configure(config)?;
        self.open_providers.lock().push(provider.clone());
        Ok(provider)
    }

    /// Closes the providers that commands have opened, whether or not those commands completed.
    pub async fn close_providers(&self) {
        let providers = std::mem::take(&mut *self.open_providers.lock());
        let closings = providers.iter().map(|provider| async {
            match tokio::time::timeout(CLOSE_TIMEOUT, provider.close()).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::debug!("closing a provider: {error}"),
                Err(_) => tracing::debug!("closing a provider timed out"),
            }
        });
        futures::future::join_all(closings).await;
    }

    /// Lists every backend. It loads each plug-in, to read its version.
    pub fn list_backend_sources(&self) -> Vec<BackendSource> {
        let describe = |(name, source): (String, String)| match self.load_backend(&name) {
            Ok(backend) => BackendSource {
                name,
                version: Some(backend.about().version),
                source,
                error: None,
            },
            Err(error) => BackendSource {
                name,
                version: None,
                source,
                error: Some(error.message.clone()),
            },
        };
        self.list_locations().into_iter().map(describe).collect()
    }

    /// Builds the cluster file's JSON Schema, with the keys of every distro and of every backend that loads.
    pub fn build_schema(&self) -> serde_json::Value {
        let backends: Vec<About> = self
            .list_locations()
            .keys()
            .filter_map(|name| self.get_backend(name).ok())
            .collect();
        kprov_config::build_schema(&backends, self)
    }

    /// Loads no plug-in but `name`.
    fn load_backend(&self, name: &str) -> Result<Arc<dyn Backend>> {
        let mut plugins = self.loaded_plugins.lock();
        if let Some(backend) = self
            .backends
            .iter()
            .find(|backend| backend.about().name == name)
            .or(plugins.get(name))
        {
            return Ok(backend.clone());
        }
        let path = plugin::find(name, &self.plugin_path).ok_or_else(|| self.build_missing_error(name))?;
        let backend = plugin::load(name, &path)?;
        plugins.insert(name.to_owned(), backend.clone());
        Ok(backend)
    }

    /// Returns each backend's [`BackendSource::source`], by name.
    fn list_locations(&self) -> BTreeMap<String, String> {
        let plugins = plugin::installed(&self.plugin_path).into_iter().rev();
        let linked = self
            .backends
            .iter()
            .map(|backend| (backend.about().name, "built-in".to_owned()));
        plugins
            .map(|(name, path)| (name, path.display().to_string()))
            .chain(linked)
            .collect()
    }

    fn build_missing_error(&self, name: &str) -> Error {
        if let Some(hint) = self.install_hints.get(name) {
            return Error::bad_input(format!("the {name} plug-in is not installed")).fix(hint);
        }
        let names: Vec<String> = self.list_locations().into_keys().collect();
        Error::bad_input(format!("there is no backend named `{name}`")).fix(format!(
            "use one of {}, or add its plug-in's directory to KPROV_PLUGIN_PATH",
            names.join(", ")
        ))
    }
}

impl Extensions for Registry {
    fn get_backend(&self, name: &str) -> Result<About> {
        Ok(self.load_backend(name)?.about())
    }

    fn get_default_backend(&self) -> Result<String> {
        let first = self
            .backends
            .first()
            .ok_or_else(|| Error::bad_input("name a backend with --backend"))?;
        Ok(first.about().name)
    }

    fn list_distros(&self) -> Vec<Arc<dyn Bootstrapper>> {
        self.distros.clone()
    }

    fn list_os_names(&self) -> Vec<String> {
        kprov_images::list_catalog_names()
            .into_iter()
            .map(str::to_owned)
            .collect()
    }

    fn get_addon_catalog(&self) -> Arc<dyn AddonCatalog> {
        Arc::new(kprov_addons::Catalog)
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.list_locations()).finish()
    }
}
