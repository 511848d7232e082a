//! The pod networks that are installed as charts.

use std::time::Duration;

use async_trait::async_trait;
use kprov_core::{Error, Result};
use kprov_kubernetes::objects::is_condition_true;
use kprov_kubernetes::version::get_minor_version;
use kprov_model::distro::ApiFlavor;
use kprov_model::layout::{Layout, Overlay};
use serde_json::{Value, json};

use super::chart_options::ChartOptions;
use super::registration::{AddonList, CatalogInput, Registration, box_addons};
use crate::addon::{Addon, Phase};
use crate::context::AddonContext;
use crate::resource::AddonResource;

/// The add-on's name, and its key under `addons`.
pub const NAME: &str = "cni";
/// The values of `network.cni` for which the add-on has a chart.
pub const CHARTS: [&str; 3] = ["calico", "cilium", "flannel"];
const VXLAN_OVERHEAD_BYTES: u32 = 50;
const CALICO_REPOSITORY: &str = "https://docs.tigera.io/calico/charts";

pub(super) const REGISTRATION: Registration = Registration::new(create_addons)
    .with_flavor(ApiFlavor::Kubernetes)
    .with_key::<ChartOptions>(NAME, "The chart of `network.cni`.")
    .with_readiness(check_readiness);

fn create_addons(input: &CatalogInput<'_>) -> Result<AddonList> {
    let mut options = input.parse_settings(NAME)?;
    if input.layout.is_some_and(has_chart) {
        options.get_or_insert_default();
    }
    Ok(box_addons(options.map(Cni)))
}

fn has_chart(layout: &Layout) -> bool {
    CHARTS.contains(&layout.software.cni.as_str())
}

fn check_readiness(object: &Value) -> Option<bool> {
    match object["kind"].as_str()? {
        // Calico's operator reconciles this kind.
        "Installation" => Some(is_condition_true(object, "Ready")),
        _ => None,
    }
}

/// Builds the Helm values that set the pod range, the nodes' addresses and the MTU for `network.cni`. A distro's own
/// charts take the same values. Without an overlay, each plug-in reads the MTU from the interface.
pub fn build_values(layout: &Layout) -> Value {
    let pod_cidr = layout.network.pod_cidr;
    let link_mtu = layout.network.overlay.as_ref().map(|_| Overlay::MTU);
    let pod_mtu = link_mtu.map(|mtu| mtu - VXLAN_OVERHEAD_BYTES);
    let values = match layout.software.cni.as_str() {
        "calico" => json!({ "installation": { "calicoNetwork": {
            "bgp": "Disabled",
            "mtu": pod_mtu,
            "nodeAddressAutodetectionV4": { "kubernetes": "NodeInternalIP" },
            "ipPools": [{ "cidr": pod_cidr, "encapsulation": "VXLAN", "natOutgoing": "Enabled" }],
        } } }),
        // Cilium reads each node's range and address from the Node.
        "cilium" => json!({
            "ipam": { "mode": "kubernetes" },
            "MTU": link_mtu,
            "operator": { "replicas": layout.list_nodes().count().min(2) },
        }),
        // flannel uses the interface of the default route, which is the primary one.
        "flannel" => json!({ "podCidr": pod_cidr, "flannel": { "mtu": link_mtu } }),
        // Canal combines flannel and Calico.
        _ => json!({ "flannel": { "mtu": link_mtu }, "calico": { "vethuMTU": pod_mtu } }),
    };
    let mut values_without_nulls = json!({});
    json_patch::merge(&mut values_without_nulls, &values);
    values_without_nulls
}

struct Cni(ChartOptions);

impl Cni {
    async fn render_calico<'a>(&self, mut values: Value, context: &AddonContext) -> Result<Vec<AddonResource<'a>>> {
        let options = &self.0;
        let select_chart = |name: &str| options.select_chart(CALICO_REPOSITORY, name, "v3.32.1");
        // On a small cluster, the flow logs and their viewer would use more resources than the network does.
        let disabled_components = json!({ "goldmane": { "enabled": false }, "whisker": { "enabled": false } });
        json_patch::merge(&mut values, &disabled_components);
        let values = options.resolve_values(values, context).await?;
        let has_crd_chart = options
            .version
            .as_deref()
            .is_none_or(|version| get_minor_version(version.trim_start_matches('v')) >= 32);
        let mut resources = Vec::new();
        if has_crd_chart {
            resources.push(AddonResource::CrdChart(select_chart("crd.projectcalico.org.v1")));
        }
        resources.push(AddonResource::new_privileged_namespace("tigera-operator"));
        resources.push(select_chart("tigera-operator").into_release("calico", "tigera-operator", values));
        Ok(resources)
    }
}

#[async_trait]
impl Addon for Cni {
    fn get_name(&self) -> &str {
        NAME
    }

    fn get_phase(&self) -> Phase {
        Phase::PodNetwork
    }

    fn validate(&self, layout: Option<&Layout>) -> Result<()> {
        let Some(layout) = layout else {
            return Err(Error::bad_input("an external cluster has its own pod network").fix("remove `addons.cni`"));
        };
        if !has_chart(layout) {
            let error = Error::bad_input(format!("`{}` has no chart", layout.software.cni));
            return Err(error.fix(format!("set `network.cni` to one of {}", CHARTS.join(", "))));
        }
        Ok(())
    }

    async fn render_resources<'a>(&'a self, context: &'a AddonContext) -> Result<Vec<AddonResource<'a>>> {
        let Some(layout) = context.get_layout() else {
            return Ok(Vec::new());
        };
        let options = &self.0;
        let base_values = build_values(layout);
        match layout.software.cni.as_str() {
            "calico" => self.render_calico(base_values, context).await,
            "cilium" => {
                let chart = options.select_chart("https://helm.cilium.io", "cilium", "1.20.0");
                let values = options.resolve_values(base_values, context).await?;
                Ok(vec![chart.into_release("cilium", "kube-system", values)])
            }
            _ => {
                let chart = options.select_chart("https://flannel-io.github.io/flannel", "flannel", "v0.28.9");
                let values = options.resolve_values(base_values, context).await?;
                Ok(vec![
                    AddonResource::new_privileged_namespace("kube-flannel"),
                    chart.into_release("flannel", "kube-flannel", values),
                ])
            }
        }
    }

    fn get_timeout(&self) -> Option<Duration> {
        self.0.get_timeout()
    }

    fn describe_data_loss(&self) -> Option<&'static str> {
        None
    }
}
