//! install-config.yaml.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_addons::vsphere::VCenter;
use kprov_core::secret::MASK;
use kprov_core::{Error, Result};
use kprov_model::context::{RegistryScope, RenderContext};
use kprov_model::layout::Role;
use serde_json::{Value, json};

use super::settings::Settings;
use crate::proxy;

pub async fn build_install_config(context: &dyn RenderContext) -> Result<Value> {
    let layout = context.get_layout();
    let network = &layout.network;
    let settings = Settings::from_layout(layout)?;
    let machine_networks = match layout.get_subnet(layout.get_first_control_plane()) {
        Some(subnet) => json!([{ "cidr": subnet.cidr }]),
        None => json!([]),
    };
    let platform = if settings.uses_vsphere_platform(layout) {
        build_vsphere_platform(&VCenter::load(context).await?)?
    } else {
        json!({ "none": {} })
    };
    let control_plane_count = layout.list_by_role(Role::ControlPlane).count();
    let mut config = json!({
        "apiVersion": "v1",
        "baseDomain": network.domain,
        "metadata": { "name": network.zone.split('.').next() },
        "controlPlane": { "name": "master", "replicas": control_plane_count, "platform": {} },
        // The installer creates no workers. They join through their CertificateSigningRequests.
        "compute": [{ "name": "worker", "replicas": 0, "platform": {} }],
        "networking": {
            "networkType": "OVNKubernetes",
            "machineNetwork": machine_networks,
            "clusterNetwork": [{ "cidr": network.pod_cidr, "hostPrefix": 23 }],
            "serviceNetwork": [network.service_cidr],
        },
        "platform": platform,
        "pullSecret": build_pull_secret(context).await?.to_string(),
        "sshKey": context.list_authorized_keys().join("\n"),
    });
    add_registries(context, &mut config).await?;
    if let Some(proxy) = &layout.proxy {
        let url = context.resolve_secret(&proxy.url).await?;
        config["proxy"] = json!({ "httpProxy": url, "httpsProxy": url, "noProxy": proxy::format_no_proxy(layout) });
    }
    json_patch::merge(&mut config, &settings.install_config.into());
    Ok(config)
}

/// Adds the registries' mirrors and CAs, and `trusted_cas`, to `config`.
async fn add_registries(context: &dyn RenderContext, config: &mut Value) -> Result<()> {
    let mut sources = Vec::new();
    let mut trust_bundle = context.get_layout().trusted_cas.concat();
    if !trust_bundle.is_empty() {
        // By default the cluster's operators trust the bundle only with a proxy.
        config["additionalTrustBundlePolicy"] = "Always".into();
    }
    for (host, registry) in context.get_registries(RegistryScope::All).await? {
        if !registry.mirrors.is_empty() {
            let locations = registry.mirrors.iter().filter_map(|url| url.split_once("://"));
            let mirrors: Vec<&str> = locations.map(|(_, location)| location.trim_end_matches('/')).collect();
            sources.push(json!({ "source": host, "mirrors": mirrors }));
        }
        if let Some(certificate) = &registry.ca_certificate {
            trust_bundle += &format!("{}\n", certificate.trim());
        }
    }
    if !sources.is_empty() {
        config["imageDigestSources"] = sources.into();
    }
    if !trust_bundle.is_empty() {
        config["additionalTrustBundle"] = trust_bundle.into();
    }
    Ok(())
}

/// Builds the user's pull secret, with the credentials of the cluster's registries. The installer requires a pull
/// secret even if no registry needs one.
pub async fn build_pull_secret(context: &dyn RenderContext) -> Result<Value> {
    let mut pull_secret = json!({ "auths": { "none.invalid": build_auth_entry("nobody", "nothing") } });
    if let Some(secret) = Settings::from_layout(context.get_layout())?.pull_secret {
        let text = context.resolve_secret(&secret).await?;
        if text != MASK {
            pull_secret = parse_pull_secret(&text)?;
        }
    }
    for (host, registry) in context.get_registries(RegistryScope::All).await? {
        if let Some((username, password)) = registry.credentials {
            pull_secret["auths"][&host] = build_auth_entry(&username, &password);
        }
    }
    Ok(pull_secret)
}

fn parse_pull_secret(text: &str) -> Result<Value> {
    match serde_json::from_str::<Value>(text) {
        Ok(pull_secret) if pull_secret["auths"].is_object() => Ok(pull_secret),
        _ => Err(Error::bad_input("the pull secret is not JSON with `auths`")
            .fix("use the file as it was downloaded")
            .at(["okd", "pull_secret"])),
    }
}

fn build_auth_entry(username: &str, password: &str) -> Value {
    json!({ "auth": STANDARD.encode(format!("{username}:{password}")) })
}

/// The platform has no virtual IPs, since kprov provides the load balancer.
fn build_vsphere_platform(vcenter: &VCenter) -> Result<Value> {
    let platform = &vcenter.platform;
    let template = vcenter.node_template.as_ref();
    let template = template.ok_or_else(|| Error::failed("the nodes' vSphere template has not been prepared"))?;
    let server = json!({
        "server": platform.server,
        "port": platform.port,
        "user": platform.user,
        "password": platform.password,
        "datacenters": [platform.datacenter],
    });
    let failure_domain = json!({
        "name": "kprov",
        "region": "kprov",
        "zone": "kprov",
        "server": platform.server,
        "topology": {
            "datacenter": platform.datacenter,
            "computeCluster": platform.cluster,
            "resourcePool": platform.resource_pool,
            "datastore": platform.datastore,
            "networks": [platform.network],
            "folder": platform.folder,
            "template": template,
        },
    });
    Ok(json!({ "vsphere": { "vcenters": [server], "failureDomains": [failure_domain] } }))
}
