//! The ClusterAutoscaler, without which MachineAutoscalers have no effect. All pools share it.

use std::time::Duration;

use async_trait::async_trait;
use kprov_core::Result;
use kprov_kubernetes::objects::build_object;
use kprov_model::distro::ApiFlavor;
use serde_json::json;

use super::machine_sets::MACHINE_TIMEOUT;
use super::registration::{AddonList, CatalogInput, Registration};
use crate::addon::{Addon, Phase};
use crate::context::AddonContext;
use crate::resource::AddonResource;

pub(super) const REGISTRATION: Registration = Registration::new(create_addons).with_flavor(ApiFlavor::OpenShift);

struct Autoscaler;

fn create_addons(input: &CatalogInput<'_>) -> Result<AddonList> {
    if input
        .config
        .machine_set_pools
        .iter()
        .all(|pool| pool.autoscale.is_none())
    {
        return Ok(Vec::new());
    }
    Ok(vec![Box::new(Autoscaler)])
}

#[async_trait]
impl Addon for Autoscaler {
    fn get_name(&self) -> &str {
        "autoscaler"
    }

    fn get_phase(&self) -> Phase {
        Phase::Base
    }

    async fn render_resources<'a>(&'a self, _context: &'a AddonContext) -> Result<Vec<AddonResource<'a>>> {
        let fields = json!({ "spec": { "scaleDown": { "enabled": true } } });
        let autoscaler = build_object("autoscaling.openshift.io/v1/ClusterAutoscaler", "", "default", fields);
        Ok(vec![AddonResource::from_object(autoscaler)])
    }

    fn get_timeout(&self) -> Option<Duration> {
        Some(MACHINE_TIMEOUT)
    }

    fn describe_data_loss(&self) -> Option<&'static str> {
        None
    }
}
