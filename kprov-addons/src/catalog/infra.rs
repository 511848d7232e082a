//! Moves OpenShift's router, image registry and monitoring to the pool `infra`.

use std::time::Duration;

use async_trait::async_trait;
use kprov_core::{Error, Result};
use kprov_kubernetes::objects::{ObjectRef, build_object};
use kprov_model::distro::ApiFlavor;
use kprov_model::layout::Layout;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::node_pool::{NodePool, build_placement, find_node_pool};
use super::registration::{AddonList, CatalogInput, Registration, box_addons};
use crate::addon::{Addon, Phase};
use crate::context::AddonContext;
use crate::merge_strategy::MergeStrategy;
use crate::resource::AddonResource;

const NAME: &str = "infra";
pub const POOL: &str = "infra";
const INGRESS_CONTROLLER: &str = "operator.openshift.io/v1/IngressController";
const REGISTRY_CONFIG: &str = "imageregistry.operator.openshift.io/v1/Config";
/// The monitoring operator rejects an unknown key.
const MONITORING_COMPONENTS: [&str; 10] = [
    "alertmanagerMain",
    "kubeStateMetrics",
    "metricsServer",
    "monitoringPlugin",
    "openshiftStateMetrics",
    "prometheusK8s",
    "prometheusOperator",
    "prometheusOperatorAdmissionWebhook",
    "telemeterClient",
    "thanosQuerier",
];

pub(super) const REGISTRATION: Registration = Registration::new(create_addons)
    .with_flavor(ApiFlavor::OpenShift)
    .with_key::<InfraSettings>(
    NAME,
    "The routers, the image registry and monitoring, on the pool `infra`.",
);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct InfraSettings {
    /// The retention period of Prometheus, such as `15d`.
    #[schemars(extend("format" = "keyword"))]
    retention: Option<String>,
    /// The number of router replicas. The default is one for each node of the pool.
    #[schemars(range(min = 1, max = 100))]
    routers: Option<u32>,
    /// The timeout of the routers' rollout, in seconds.
    #[schemars(range(min = 1, max = 86400))]
    timeout: Option<u64>,
}

struct Infra {
    settings: InfraSettings,
    pool: Option<NodePool>,
}

fn create_addons(input: &CatalogInput<'_>) -> Result<AddonList> {
    let pool = find_node_pool(input, POOL);
    let mut settings = input.parse_settings(NAME)?;
    if pool.is_some() {
        settings.get_or_insert_default();
    }
    Ok(box_addons(settings.map(|settings| Infra { settings, pool })))
}

#[async_trait]
impl Addon for Infra {
    fn get_name(&self) -> &str {
        NAME
    }

    fn get_phase(&self) -> Phase {
        Phase::Platform
    }

    fn validate(&self, layout: Option<&Layout>) -> Result<()> {
        if layout.is_some() && self.pool.is_none() {
            let error = Error::bad_input("the cluster has no nodes in a pool named `infra`");
            return Err(error.fix("add a pool named `infra`, or remove `addons.infra`"));
        }
        Ok(())
    }

    async fn render_resources<'a>(&'a self, _context: &'a AddonContext) -> Result<Vec<AddonResource<'a>>> {
        let placement = build_placement(POOL, self.pool.as_ref());
        let node_count = self.pool.as_ref().map(|pool| pool.node_count);
        let router = json!({ "spec": {
            "replicas": self.settings.routers.or(node_count).unwrap_or(2),
            "nodePlacement": {
                "nodeSelector": { "matchLabels": placement["nodeSelector"] },
                "tolerations": placement["tolerations"],
            },
        } });
        let mut monitoring: Value = MONITORING_COMPONENTS
            .into_iter()
            .map(|component| (component, placement.clone()))
            .collect();
        if let Some(retention) = &self.settings.retention {
            monitoring["prometheusK8s"]["retention"] = retention.as_str().into();
        }
        Ok(vec![
            AddonResource::Objects(vec![
                build_object(INGRESS_CONTROLLER, "openshift-ingress-operator", "default", router),
                build_object(REGISTRY_CONFIG, "", "cluster", json!({ "spec": placement })),
            ]),
            AddonResource::SharedObjectPatch {
                reference: ObjectRef::new("v1/ConfigMap", "openshift-monitoring", "cluster-monitoring-config"),
                strategy: MergeStrategy::Yaml("data".to_owned(), "config.yaml".to_owned()),
                patch: monitoring,
            },
        ])
    }

    fn get_timeout(&self) -> Option<Duration> {
        self.settings.timeout.map(Duration::from_secs)
    }

    fn describe_data_loss(&self) -> Option<&'static str> {
        None
    }
}
