//! The Kubernetes Metrics Server.

use std::time::Duration;

use async_trait::async_trait;
use kprov_core::Result;
use kprov_model::distro::ApiFlavor;
use serde_json::json;

use super::chart_options::ChartOptions;
use super::registration::Registration;
use crate::addon::{Addon, Phase};
use crate::context::AddonContext;
use crate::resource::AddonResource;

/// The add-on's name, and its key under `addons`.
pub const NAME: &str = "metrics-server";
const REPOSITORY: &str = "https://kubernetes-sigs.github.io/metrics-server";

pub(super) const REGISTRATION: Registration =
    Registration::new(|input| input.create_if_configured(NAME, MetricsServer))
        .with_flavor(ApiFlavor::Kubernetes)
        .with_key::<ChartOptions>(NAME, "The Metrics API, for `kubectl top` and autoscaling.");

struct MetricsServer(ChartOptions);

#[async_trait]
impl Addon for MetricsServer {
    fn get_name(&self) -> &str {
        NAME
    }

    fn get_phase(&self) -> Phase {
        Phase::Base
    }

    async fn render_resources<'a>(&'a self, context: &'a AddonContext) -> Result<Vec<AddonResource<'a>>> {
        let chart = self.0.select_chart(REPOSITORY, NAME, "3.13.1");
        let values = self.0.resolve_values(json!({}), context).await?;
        Ok(vec![chart.into_release(NAME, "kube-system", values)])
    }

    fn get_timeout(&self) -> Option<Duration> {
        self.0.get_timeout()
    }

    fn describe_data_loss(&self) -> Option<&'static str> {
        None
    }
}
