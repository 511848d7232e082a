//! The user's Helm charts.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use kprov_core::id::sha256;
use kprov_core::{Error, Result};
use kprov_model::layout::Layout;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::chart_options::ChartOptions;
use super::registration::{AddonList, CatalogInput, Registration, box_addons};
use super::user_files::{list_files, read_file};
use crate::addon::{Addon, Phase};
use crate::context::AddonContext;
use crate::resource::{AddonResource, Chart, validate_repository_url};

const KEY: &str = "charts";

pub(super) const REGISTRATION: Registration =
    Registration::new(create_addons).with_map_key::<ChartSettings>(KEY, "Helm charts, by the release's name.");

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct ChartSettings {
    /// The URL of a chart repository, or an `oci://` URL.
    #[schemars(url)]
    repository: Option<String>,
    /// The chart's name in the repository. The default is the release's name.
    #[schemars(extend("format" = "keyword"))]
    chart: Option<String>,
    /// A chart directory or archive, instead of a repository.
    #[schemars(extend("format" = "path"))]
    path: Option<PathBuf>,
    /// The release's namespace. The default is the release's name.
    #[schemars(extend("format" = "dns-label"))]
    namespace: Option<String>,
    #[serde(flatten)]
    options: ChartOptions,
}

struct UserChart {
    name: String,
    settings: ChartSettings,
}

fn create_addons(input: &CatalogInput<'_>) -> Result<AddonList> {
    let entries = input.parse_named_settings(KEY)?.into_iter();
    Ok(box_addons(entries.map(|(name, settings)| UserChart { name, settings })))
}

impl UserChart {
    fn resolve_chart(&self) -> Result<Chart> {
        let settings = &self.settings;
        match (&settings.repository, &settings.options.version, &settings.path) {
            (Some(repository), Some(version), None) => {
                let name = settings.chart.as_ref().unwrap_or(&self.name);
                Ok(Chart::from_repository(repository, name, version))
            }
            (None, None, Some(path)) => Ok(Chart::Local {
                path: path.clone(),
                digest: hash_chart_files(path)?,
            }),
            _ => Err(Error::bad_input("a chart needs exactly one source")
                .fix("set `repository` and `version`, or only `path`")),
        }
    }
}

fn hash_chart_files(path: &Path) -> Result<String> {
    let mut checksums = String::new();
    for file in list_files(path).map_err(|error| error.at(["path"]))? {
        checksums += &format!("{} {}\n", file.display(), sha256(read_file(&file)?));
    }
    Ok(sha256(checksums))
}

#[async_trait]
impl Addon for UserChart {
    fn get_name(&self) -> &str {
        &self.name
    }

    fn get_phase(&self) -> Phase {
        Phase::User
    }

    fn get_key_path(&self) -> Vec<&str> {
        vec!["addons", KEY, &self.name]
    }

    fn validate(&self, _layout: Option<&Layout>) -> Result<()> {
        if let Chart::Remote { repository, .. } = self.resolve_chart()? {
            validate_repository_url(&repository).map_err(|error| error.at(["repository"]))?;
        }
        Ok(())
    }

    async fn render_resources<'a>(&'a self, context: &'a AddonContext) -> Result<Vec<AddonResource<'a>>> {
        let namespace = self.settings.namespace.as_ref().unwrap_or(&self.name);
        let values = self.settings.options.resolve_values(json!({}), context).await?;
        Ok(vec![
            AddonResource::new_namespace(namespace),
            self.resolve_chart()?.into_release(&self.name, namespace, values),
        ])
    }

    fn get_timeout(&self) -> Option<Duration> {
        self.settings.options.get_timeout()
    }

    fn describe_data_loss(&self) -> Option<&'static str> {
        None
    }

    fn is_user_chart(&self) -> bool {
        true
    }
}
