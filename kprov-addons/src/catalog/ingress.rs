//! An ingress controller on ports 80 and 443 of each worker, which are the backends of the cluster's load balancer.

use std::time::Duration;

use async_trait::async_trait;
use kprov_core::{Error, Result};
use kprov_model::addons::AddonRequirements;
use kprov_model::distro::{ApiFlavor, select_supported_value};
use kprov_model::layout::{Layout, Service};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::chart_options::ChartOptions;
use super::metallb;
use super::registration::{AddonList, CatalogInput, Registration};
use crate::addon::{Addon, Phase};
use crate::context::AddonContext;
use crate::resource::{AddonResource, Chart};

/// The add-on's name, and its key under `addons`.
pub const NAME: &str = "ingress";
const NAMESPACE: &str = "ingress";
const CONTROLLERS: [&str; 3] = ["traefik", "haproxy", "contour"];

pub(super) const REGISTRATION: Registration =
    Registration::new(create_addons)
        .with_flavor(ApiFlavor::Kubernetes)
        .with_key::<IngressSettings>(NAME, "An ingress controller on ports 80 and 443 of each worker.");

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct IngressSettings {
    /// `traefik`, `haproxy` or `contour`.
    #[schemars(extend("format" = "keyword"))]
    controller: Option<String>,
    #[serde(flatten)]
    options: ChartOptions,
}

struct Ingress {
    settings: IngressSettings,
    has_metallb: bool,
}

fn create_addons(input: &CatalogInput<'_>) -> Result<AddonList> {
    let has_metallb = input.config.addons.get(metallb::NAME).is_some_and(Value::is_object);
    input.create_if_configured(NAME, |settings| Ingress { settings, has_metallb })
}

impl Ingress {
    fn select_controller(&self) -> Result<String> {
        let requested = self.settings.controller.as_deref();
        select_supported_value("the ingress controller", "controller", requested, &CONTROLLERS)
    }

    /// Returns the chart of `controller` and kprov's values for it.
    fn select_chart(&self, controller: &str) -> (Chart, Value) {
        let options = &self.settings.options;
        // Without MetalLB, a Service of type LoadBalancer would never get an address.
        let service_type = if self.has_metallb { "LoadBalancer" } else { "ClusterIP" };
        match controller {
            "traefik" => (
                options.select_chart("https://traefik.github.io/charts", "traefik", "41.3.0"),
                json!({
                    "deployment": { "kind": "DaemonSet" },
                    // A second pod on a node could not bind the host ports.
                    "updateStrategy": { "rollingUpdate": { "maxSurge": 0, "maxUnavailable": 1 } },
                    "ports": { "web": { "hostPort": 80 }, "websecure": { "hostPort": 443 } },
                    "service": { "spec": { "type": service_type } },
                }),
            ),
            "haproxy" => (
                options.select_chart(
                    "https://haproxytech.github.io/helm-charts",
                    "kubernetes-ingress",
                    "1.52.1",
                ),
                json!({ "controller": {
                    "kind": "DaemonSet",
                    "daemonset": { "useHostPort": true },
                    "service": { "type": service_type },
                    "ingressClassResource": { "default": true },
                } }),
            ),
            _ => (
                options.select_chart("https://projectcontour.github.io/helm-charts", "contour", "0.7.0"),
                json!({ "envoy": {
                    "useHostPort": { "http": true, "https": true },
                    "service": { "type": service_type },
                } }),
            ),
        }
    }
}

#[async_trait]
impl Addon for Ingress {
    fn get_name(&self) -> &str {
        NAME
    }

    fn get_phase(&self) -> Phase {
        Phase::Platform
    }

    /// Clients reach the controller through the cluster's load balancer, by a wildcard DNS name.
    fn get_requirements(&self) -> AddonRequirements {
        AddonRequirements {
            services: vec![Service::Balancer, Service::Dns],
            ..AddonRequirements::default()
        }
    }

    fn validate(&self, _layout: Option<&Layout>) -> Result<()> {
        if self
            .settings
            .controller
            .as_deref()
            .is_some_and(|name| name.contains("nginx"))
        {
            let error = Error::bad_input("ingress-nginx was retired in March 2026, and gets no more security fixes");
            return Err(error
                .fix("use traefik, which can read most of its annotations; or haproxy or contour")
                .at(["controller"]));
        }
        self.select_controller()?;
        Ok(())
    }

    async fn render_resources<'a>(&'a self, context: &'a AddonContext) -> Result<Vec<AddonResource<'a>>> {
        let controller = self.select_controller()?;
        let (chart, base_values) = self.select_chart(&controller);
        let values = self.settings.options.resolve_values(base_values, context).await?;
        Ok(vec![
            AddonResource::new_privileged_namespace(NAMESPACE),
            chart.into_release(&controller, NAMESPACE, values),
        ])
    }

    fn get_timeout(&self) -> Option<Duration> {
        self.settings.options.get_timeout()
    }

    fn describe_data_loss(&self) -> Option<&'static str> {
        None
    }
}
