//! An example kprov backend, to copy. Its machines are JSON files in a directory: **it boots nothing**, so it supports
//! only `kprov up --until machines --set bake=false`.

mod provider;
mod store;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use kprov_core::provider::{About, Config};
use kprov_core::{Backend, Error, Provider, Result};
use schemars::JsonSchema;
use serde::Deserialize;

kprov_core::export_backend!(Example);

/// The backend, which creates a provider for each entry of `hypervisors:` that names it.
#[derive(Debug)]
pub struct Example;

/// The keys of an entry of `hypervisors:`. kprov validates the cluster file against this type's schema.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The directory of the records. By default, the data directory that kprov assigns to this backend.
    #[schemars(extend("format" = "path"))]
    directory: Option<PathBuf>,
    /// The maximum CPU count of one machine.
    max_cpus: Option<NonZeroU32>,
}

impl Backend for Example {
    fn about(&self) -> About {
        About::new::<Settings>("example", env!("CARGO_PKG_VERSION"))
    }

    fn configure(&self, config: Config) -> Result<Arc<dyn Provider>> {
        let settings: Settings = config.settings()?;
        let root = settings.directory.unwrap_or(config.data_dir);
        if root.is_file() {
            // With `at`, kprov shows the line of the cluster file.
            return Err(Error::bad_input(format!("{} is a file", root.display()))
                .at(["directory"])
                .fix("set `directory` to a directory, which need not exist yet"));
        }
        Ok(Arc::new(provider::FileProvider {
            store: store::Store { root },
            max_cpus: settings.max_cpus,
        }))
    }
}
