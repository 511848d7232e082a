//! `kubeadm upgrade`.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kprov_core::{Error, Result};
use kprov_kubernetes::membership::Membership;
use kprov_kubernetes::{ClusterClient, api, yaml};
use kprov_model::layout::{Machine, Role};
use kprov_model::script::Script;
use kube::Api;
use serde_json::{Value, json};

use super::image_pins;
use super::install::STAGED_KUBELET;
use super::node_logs::attach_node_logs;
use super::paths::PATCHES_DIRECTORY;
use super::stack::Stack;

const CONFIG_MAP_NAME: &str = "kubeadm-config";
const CONFIGURATION_KEY: &str = "ClusterConfiguration";
const UPGRADE_TIMEOUT: Duration = Duration::from_secs(900);

pub async fn upgrade_node(client: &ClusterClient, node: &Machine) -> Result<()> {
    let context = client.get_context().as_ref();
    let layout = context.get_layout();
    let is_packaged = Stack::from_software(&layout.software).is_packaged;
    let is_control_plane = node.role == Role::ControlPlane;
    let version = format!("v{}", layout.software.version);

    let config_maps = api::get_system_api::<ConfigMap>(client.get_kube_client().await?);
    let configuration = load_cluster_configuration(&config_maps).await?;
    // `kubeadm upgrade apply` stores the version where `kubeadm upgrade node` reads it.
    let is_applied = configuration["kubernetesVersion"] == version;
    // A first control plane that was recreated during the upgrade runs the new release, and applies nothing.
    let applies_upgrade = node.name == layout.get_first_control_plane().name || (is_control_plane && !is_applied);
    if applies_upgrade && !is_applied && !is_packaged {
        release_image_pins(client, &config_maps, configuration).await?;
    }
    let mut arguments = if applies_upgrade {
        vec!["apply", "--yes", &version]
    } else {
        vec!["node"]
    };
    if is_control_plane {
        arguments.extend(["--patches", PATCHES_DIRECTORY]);
    }
    if is_packaged {
        // The recipe has imported the images. These checks expect kubeadm's own pause and CoreDNS images.
        arguments.extend([
            "--ignore-preflight-errors",
            "ImagePull,CreateJob,CoreDNSUnsupportedPlugins,CoreDNSMigration",
        ]);
        // No registry has kube-proxy's new image, so its rollout waits until every node has imported it.
        arguments.extend(["--skip-phases", "addon/kube-proxy"]);
    } else {
        arguments.extend(["--ignore-preflight-errors", "CreateJob"]);
    }
    // From 1.35 this check refuses cgroup v1, even if the kubelet is configured to accept it.
    if layout.distro_settings["kubelet_configuration"]["failCgroupV1"] == false {
        arguments.extend(["--ignore-preflight-errors", "SystemVerification"]);
    }
    // etcd's version is pinned, but kubeadm would restart it, which stalls the API server for about a minute.
    // etcd reads its certificates for each new connection.
    let keeps_etcd_running = is_packaged && is_control_plane;
    if keeps_etcd_running {
        arguments.push("--etcd-upgrade=false");
    }
    let script = Script::mutating(include_str!("scripts/upgrade.sh"))
        .with_arguments(arguments)
        .with_variable("RENEW_ETCD_CERTIFICATES", keeps_etcd_running)
        .with_variable("STAGED_KUBELET", STAGED_KUBELET)
        .with_timeout(UPGRADE_TIMEOUT);
    let result = context
        .run_script(node, Membership::record_after(script, &layout.software.version))
        .await;
    attach_node_logs(context, node, result).await?;
    Ok(())
}

async fn load_cluster_configuration(config_maps: &Api<ConfigMap>) -> Result<Value> {
    let config_map = api::get_object(config_maps, CONFIG_MAP_NAME).await?;
    let text = config_map
        .and_then(|config_map| config_map.data?.remove(CONFIGURATION_KEY))
        .ok_or_else(|| {
            Error::failed(format!(
                "the ConfigMap kube-system/{CONFIG_MAP_NAME} has no {CONFIGURATION_KEY}"
            ))
        })?;
    yaml::parse_document(&text)
}

async fn release_image_pins(client: &ClusterClient, config_maps: &Api<ConfigMap>, stored: Value) -> Result<()> {
    let patch = &client.get_context().get_layout().distro_settings["cluster_configuration"];
    let mut desired = stored.clone();
    image_pins::release_pins(&mut desired, patch, image_pins::has_packaged_etcd(client).await?);
    if desired != stored {
        let data = json!({ "data": { CONFIGURATION_KEY: format!("{desired:#}\n") } });
        api::patch_object(config_maps, CONFIG_MAP_NAME, data).await?;
    }
    Ok(())
}
