//! CoreDNS's configuration and placement, and the pods that depend on the control plane endpoint.

use std::net::Ipv4Addr;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::ConfigMap;
use kprov_core::Result;
use kprov_core::id::sha256;
use kprov_kubernetes::{ClusterClient, api};
use kprov_model::context::RenderContext;
use kprov_model::layout::{Layout, Role, Service};
use kprov_model::step::{Step, StepId, StepStatus, Verb};
use kprov_model::template::render_template;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};

/// Has the digest of what kprov last wrote, so that a user's edits stay until kprov's own configuration changes.
const DIGEST_ANNOTATION: &str = "kprov/written";
const REQUIRED_TERMS: &str = "requiredDuringSchedulingIgnoredDuringExecution";

#[derive(Serialize)]
struct CorefileValues<'a> {
    api_address: Ipv4Addr,
    api_hostname: &'a str,
    zone: &'a str,
    dns_server: Option<Ipv4Addr>,
}

impl CorefileValues<'_> {
    fn render_corefile(&self) -> Result<String> {
        render_template(include_str!("templates/Corefile"), self)
    }
}

/// Builds a patch of CoreDNS's Deployment that sets its replicas, its anti-affinity and the fields of `pod_spec`.
pub fn build_deployment_patch(layout: &Layout, mut pod_spec: Value) -> Value {
    if let Some(affinity) = build_anti_affinity(layout) {
        pod_spec["affinity"] = affinity;
    }
    json!({ "spec": { "replicas": count_replicas(layout), "template": { "spec": pod_spec } } })
}

/// A second replica adds no availability to a cluster with one control plane.
fn count_replicas(layout: &Layout) -> usize {
    layout.list_by_role(Role::ControlPlane).count().min(2)
}

/// kubeadm's anti-affinity is only a preference, and kubeadm creates the pods while the first control plane is the only
/// node, so all replicas would run there.
fn build_anti_affinity(layout: &Layout) -> Option<Value> {
    if count_replicas(layout) < 2 {
        return None;
    }
    let term = json!({
        "labelSelector": { "matchLabels": { "k8s-app": "kube-dns" } },
        "topologyKey": "kubernetes.io/hostname",
    });
    Some(json!({ "podAntiAffinity": { REQUIRED_TERMS: [term] } }))
}

fn render_corefile(context: &dyn RenderContext) -> Result<String> {
    let layout = context.get_layout();
    let dns_host = layout.find_service_host(Service::Dns);
    let values = CorefileValues {
        api_address: context.get_endpoint_address()?,
        api_hostname: &layout.get_api_hostname(),
        zone: &layout.network.zone,
        dns_server: dns_host.map(|machine| context.get_address(machine)).transpose()?,
    };
    values.render_corefile()
}

fn compute_digest(layout: &Layout, corefile: &str) -> String {
    let affinity = build_anti_affinity(layout)
        .map(|affinity| affinity.to_string())
        .unwrap_or_default();
    sha256(format!("{corefile}{}{affinity}", count_replicas(layout)))
}

pub async fn apply_corefile(client: &ClusterClient) -> Result<()> {
    let context = client.get_context().as_ref();
    let corefile = render_corefile(context)?;
    let config_map = json!({
        "metadata": { "annotations": { DIGEST_ANNOTATION: compute_digest(context.get_layout(), &corefile) } },
        "data": { "Corefile": corefile },
    });
    let config_maps = api::get_system_api::<ConfigMap>(client.get_kube_client().await?);
    api::apply_object(&config_maps, "coredns", config_map).await
}

pub fn build_dns_step(client: &ClusterClient) -> Step<'_> {
    Step::lossless(
        StepId::new(Verb::Reconfigure, "dns"),
        "pods have to resolve the control plane endpoint",
        check_dns(client),
        reconfigure_dns(client),
    )
}

async fn check_dns(client: &ClusterClient) -> Result<StepStatus> {
    let context = client.get_context().as_ref();
    let config_maps = api::get_system_api::<ConfigMap>(client.get_kube_client().await?);
    let config_map = api::get_object(&config_maps, "coredns").await?;
    let applied_digest = config_map.and_then(|mut config_map| config_map.annotations_mut().remove(DIGEST_ANNOTATION));
    let desired_digest = compute_digest(context.get_layout(), &render_corefile(context)?);
    Ok(StepStatus::from_bool(
        applied_digest == Some(desired_digest),
        "CoreDNS's configuration is out of date",
    ))
}

async fn reconfigure_dns(client: &ClusterClient) -> Result<()> {
    let context = client.get_context();
    let kube_client = client.get_kube_client().await?;
    // kube-proxy's pods have a copy of the node's /etc/hosts from when they started, so a new endpoint restarts them.
    let annotations = json!({ "kprov/endpoint": context.get_endpoint_address()? });
    let patch = json!({ "spec": { "template": { "metadata": { "annotations": annotations } } } });
    api::patch_object(&api::get_system_api::<DaemonSet>(kube_client), "kube-proxy", patch).await?;

    let without_anti_affinity = json!({ "affinity": { "podAntiAffinity": { REQUIRED_TERMS: null } } });
    let patch = build_deployment_patch(context.get_layout(), without_anti_affinity);
    api::patch_object(&api::get_system_api::<Deployment>(kube_client), "coredns", patch).await?;
    apply_corefile(client).await
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A change of these bytes would overwrite the user's edits of the Corefile on every existing cluster.
    #[test]
    fn corefile_bytes_are_stable() {
        let mut values = CorefileValues {
            api_address: Ipv4Addr::new(10, 0, 0, 1),
            api_hostname: "api.lab.test",
            zone: "lab.test",
            dns_server: None,
        };
        let corefile = values.render_corefile().unwrap();
        assert_eq!(
            sha256(&corefile),
            "304f3ac0b4b2f9d743d94045acde581149f80b59c366bc5de03827caae9449cc"
        );

        values.dns_server = Some(Ipv4Addr::new(10, 0, 0, 2));
        let zone_block = "lab.test:53 {\n    errors\n    forward . 10.0.0.2\n    cache 30\n}\n";
        assert_eq!(values.render_corefile().unwrap(), corefile + zone_block);
    }
}
