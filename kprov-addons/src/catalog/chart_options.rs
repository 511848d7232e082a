//! The keys that every add-on with a chart has.

use std::collections::BTreeMap;
use std::time::Duration;

use kprov_core::Result;
use kprov_core::secret::Secret;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::context::AddonContext;
use crate::resource::Chart;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ChartOptions {
    /// The chart's version.
    pub version: Option<String>,
    /// Additional Helm values, merged into kprov's.
    values: Map<String, Value>,
    /// Helm values that are secrets, by their dotted keys.
    secret_values: BTreeMap<String, Secret>,
    /// The readiness timeout of each resource, in seconds.
    #[schemars(range(min = 1, max = 86400))]
    timeout: Option<u64>,
}

impl ChartOptions {
    pub fn get_timeout(&self) -> Option<Duration> {
        self.timeout.map(Duration::from_secs)
    }

    /// Returns the chart `name` in the configured version, or else in `default_version`.
    pub fn select_chart(&self, repository: &str, name: &str, default_version: &str) -> Chart {
        Chart::from_repository(repository, name, self.version.as_deref().unwrap_or(default_version))
    }

    /// Returns the layers of values: `base_values`, the user's values, and each of the user's secret values.
    pub async fn resolve_values(&self, base_values: Value, context: &AddonContext) -> Result<Vec<Value>> {
        let mut layers = vec![base_values, json!(self.values)];
        for (dotted_key, secret) in &self.secret_values {
            let value = json!(context.resolve_secret(secret).await?);
            layers.push(dotted_key.rsplit('.').fold(value, |inner, key| json!({ key: inner })));
        }
        Ok(layers)
    }
}
