//! Addresses for Services of type LoadBalancer, announced by ARP.

use std::time::Duration;

use async_trait::async_trait;
use kprov_core::net::AddressRange;
use kprov_core::{Error, Result};
use kprov_kubernetes::objects::build_object;
use kprov_model::addons::{AddonRequirements, LoadBalancerRequest};
use kprov_model::distro::ApiFlavor;
use kprov_model::layout::Layout;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::chart_options::ChartOptions;
use super::registration::{Registration, box_addons};
use crate::addon::{Addon, Phase};
use crate::context::AddonContext;
use crate::resource::AddonResource;

pub const NAME: &str = "metallb";
const NAMESPACE: &str = "metallb-system";

pub(super) const REGISTRATION: Registration =
    Registration::new(|input| Ok(box_addons(input.parse_settings::<Metallb>(NAME)?)))
        .with_flavor(ApiFlavor::Kubernetes)
        .with_key::<Metallb>(NAME, "Addresses for Services of type LoadBalancer, announced by ARP.");

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Metallb {
    /// Unused addresses on the nodes' network. By default the address plan reserves a range.
    addresses: Vec<AddressRange>,
    #[serde(flatten)]
    options: ChartOptions,
}

impl Metallb {
    fn get_ranges<'a>(&'a self, layout: Option<&'a Layout>) -> &'a [AddressRange] {
        layout.map_or(&self.addresses, |layout| &layout.network.load_balancers)
    }
}

#[async_trait]
impl Addon for Metallb {
    fn get_name(&self) -> &str {
        NAME
    }

    fn get_phase(&self) -> Phase {
        Phase::Base
    }

    fn get_requirements(&self) -> AddonRequirements {
        let request = LoadBalancerRequest {
            addon: NAME.to_owned(),
            addresses: self.addresses.clone(),
        };
        AddonRequirements {
            load_balancer: Some(request),
            ..AddonRequirements::default()
        }
    }

    fn validate(&self, layout: Option<&Layout>) -> Result<()> {
        if self.get_ranges(layout).is_empty() {
            let error = Error::bad_input("MetalLB has no address range on the cluster's network");
            return Err(error.fix("set `addresses`"));
        }
        Ok(())
    }

    async fn render_resources<'a>(&'a self, context: &'a AddonContext) -> Result<Vec<AddonResource<'a>>> {
        // Only BGP needs FRR. A label may exclude control planes from load balancers, even if they are the only nodes.
        let base_values = json!({ "frrk8s": { "enabled": false }, "speaker": { "ignoreExcludeLB": true } });
        let values = self.options.resolve_values(base_values, context).await?;
        let chart = self
            .options
            .select_chart("https://metallb.github.io/metallb", NAME, "0.16.1");
        let pool = json!({ "spec": { "addresses": self.get_ranges(context.get_layout()) } });
        let advertisement = json!({ "spec": { "ipAddressPools": ["kprov"] } });
        Ok(vec![
            AddonResource::new_privileged_namespace(NAMESPACE),
            chart.into_release(NAME, NAMESPACE, values),
            AddonResource::Objects(vec![
                build_object("metallb.io/v1beta1/IPAddressPool", NAMESPACE, "kprov", pool),
                build_object("metallb.io/v1beta1/L2Advertisement", NAMESPACE, "kprov", advertisement),
            ]),
        ])
    }

    fn get_timeout(&self) -> Option<Duration> {
        self.options.get_timeout()
    }

    fn describe_data_loss(&self) -> Option<&'static str> {
        None
    }
}
