//! Loki in one pod with one volume, and Alloy on each node to send it the pods' logs.

use std::time::Duration;

use async_trait::async_trait;
use kprov_core::Result;
use kprov_core::size::Size;
use kprov_model::distro::ApiFlavor;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::chart_options::ChartOptions;
use super::registration::{Registration, box_addons};
use crate::addon::{Addon, Phase};
use crate::context::AddonContext;
use crate::resource::AddonResource;

const NAME: &str = "logging";
const NAMESPACE: &str = "logging";
const LOKI_REPOSITORY: &str = "https://grafana-community.github.io/helm-charts";
const ALLOY_REPOSITORY: &str = "https://grafana.github.io/helm-charts";

pub(super) const REGISTRATION: Registration =
    Registration::new(|input| Ok(box_addons(input.parse_settings::<Loki>(NAME)?)))
        .with_flavor(ApiFlavor::Kubernetes)
        .with_key::<Loki>(NAME, "Loki, and Alloy to collect the pods' logs.");

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Loki {
    /// The size of Loki's volume.
    size: Option<Size>,
    /// The StorageClass of Loki's volume.
    storage_class: Option<String>,
    /// The retention period of logs, in days.
    #[schemars(range(min = 1, max = 36500))]
    retention_days: Option<u32>,
    /// Alloy's chart.
    collector: ChartOptions,
    #[serde(flatten)]
    options: ChartOptions,
}

impl Loki {
    fn build_values(&self) -> Value {
        let schema = json!({
            "from": "2024-04-01",
            "store": "tsdb",
            "object_store": "filesystem",
            "schema": "v13",
            "index": { "prefix": "index_", "period": "24h" },
        });
        let volume_size = format!("{}Gi", self.size.map_or(10, Size::gib));
        let no_replicas = json!({ "replicas": 0 });
        let disabled = json!({ "enabled": false });
        json!({
            "deploymentMode": "Monolithic",
            "loki": {
                "auth_enabled": false,
                "analytics": { "reporting_enabled": false },
                "commonConfig": { "replication_factor": 1 },
                "storage": { "type": "filesystem" },
                "schemaConfig": { "configs": [schema] },
                "limits_config": { "retention_period": format!("{}h", self.retention_days.unwrap_or(7) * 24) },
                "compactor": { "retention_enabled": true, "delete_request_store": "filesystem" },
            },
            "singleBinary": {
                "replicas": 1,
                "persistence": { "size": volume_size, "storageClass": self.storage_class },
            },
            "read": no_replicas,
            "write": no_replicas,
            "backend": no_replicas,
            "gateway": disabled,
            "chunksCache": disabled,
            "resultsCache": disabled,
            "lokiCanary": disabled,
            "test": disabled,
        })
    }
}

#[async_trait]
impl Addon for Loki {
    fn get_name(&self) -> &str {
        NAME
    }

    fn get_phase(&self) -> Phase {
        Phase::Observability
    }

    async fn render_resources<'a>(&'a self, context: &'a AddonContext) -> Result<Vec<AddonResource<'a>>> {
        let loki_chart = self.options.select_chart(LOKI_REPOSITORY, "loki", "18.11.0");
        let loki_values = self.options.resolve_values(self.build_values(), context).await?;
        let alloy_chart = self.collector.select_chart(ALLOY_REPOSITORY, "alloy", "1.12.1");
        let alloy_values = json!({
            "alloy": { "enableReporting": false, "configMap": { "content": include_str!("templates/config.alloy") } },
            "controller": { "tolerations": [{ "operator": "Exists" }] },
        });
        let alloy_values = self.collector.resolve_values(alloy_values, context).await?;
        Ok(vec![
            AddonResource::new_namespace(NAMESPACE),
            loki_chart.into_release("loki", NAMESPACE, loki_values),
            alloy_chart.into_release("alloy", NAMESPACE, alloy_values),
        ])
    }

    fn get_timeout(&self) -> Option<Duration> {
        self.options.get_timeout()
    }

    /// The installer retains Loki's PersistentVolumeClaim.
    fn describe_data_loss(&self) -> Option<&'static str> {
        None
    }
}
