//! Removes what `source: packages` pinned in the stored ClusterConfiguration, once a cluster has moved to upstream.
//!
//! etcd reaches kubeadm's own version in two upgrades: the first installs a late release of 3.5, which 3.6 requires.

use k8s_openapi::api::core::v1::Pod;
use kprov_core::Result;
use kprov_kubernetes::{ClusterClient, api};
use kube::api::ListParams;
use serde_json::Value;

use super::config::PACKAGED_ETCD_ARGUMENTS;
use super::packages::{format_coredns_tag, format_etcd_tag};
use super::versions::INTERMEDIATE_ETCD_TAG;

/// Returns whether any etcd member still runs the packaged release.
pub async fn has_packaged_etcd(client: &ClusterClient) -> Result<bool> {
    let pods = api::get_system_api::<Pod>(client.get_kube_client().await?);
    let members = api::list_objects(
        &pods,
        &ListParams::default().labels("tier=control-plane,component=etcd"),
    )
    .await?;
    let suffix = format!(":{}", format_etcd_tag());
    let mut containers = members
        .iter()
        .flat_map(|pod| &pod.spec)
        .flat_map(|spec| &spec.containers);
    // The kubelet may not have created the mirror pods again, and 3.5 is the safe choice.
    Ok(members.is_empty()
        || containers.any(|container| container.image.as_ref().is_some_and(|image| image.ends_with(&suffix))))
}

/// Edits the stored `configuration` for the next upgrade. A tag that the user's `patch` sets stays.
pub fn release_pins(configuration: &mut Value, patch: &Value, has_packaged_etcd: bool) {
    if patch["dns"]["imageTag"].is_null()
        && let Some(Value::Object(dns)) = configuration.get_mut("dns")
        && dns.get("imageTag").is_some_and(|tag| *tag == format_coredns_tag())
    {
        dns.shift_remove("imageTag");
    }
    let Some(Value::Object(etcd)) = configuration.pointer_mut("/etcd/local") else {
        return;
    };
    let is_pinned = etcd
        .get("imageTag")
        .is_some_and(|tag| *tag == format_etcd_tag() || tag == INTERMEDIATE_ETCD_TAG);
    if !is_pinned || !patch["etcd"]["local"]["imageTag"].is_null() {
        return;
    }
    if has_packaged_etcd {
        etcd.insert("imageTag".to_owned(), INTERMEDIATE_ETCD_TAG.into());
        return;
    }
    etcd.shift_remove("imageTag");
    if let Some(Value::Array(arguments)) = etcd.get_mut("extraArgs") {
        arguments.retain(|argument| {
            PACKAGED_ETCD_ARGUMENTS
                .iter()
                .all(|(name, _)| argument["name"] != *name)
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_packaged_configuration() -> Value {
        let arguments = json!([{ "name": PACKAGED_ETCD_ARGUMENTS[0].0 }, { "name": "log-level" }]);
        json!({
            "dns": { "imageTag": format_coredns_tag() },
            "etcd": { "local": { "imageTag": format_etcd_tag(), "extraArgs": arguments } },
        })
    }

    #[test]
    fn etcd_stays_on_3_5_until_no_member_runs_the_packaged_release() {
        let mut configuration = build_packaged_configuration();
        // The second pass is that of a resumed upgrade.
        for _ in 0..2 {
            release_pins(&mut configuration, &Value::Null, true);
            assert_eq!(configuration["etcd"]["local"]["imageTag"], INTERMEDIATE_ETCD_TAG);
        }
        release_pins(&mut configuration, &Value::Null, false);
        let expected = json!({ "dns": {}, "etcd": { "local": { "extraArgs": [{ "name": "log-level" }] } } });
        assert_eq!(configuration, expected);
    }

    #[test]
    fn tags_from_a_patch_stay() {
        let patch = build_packaged_configuration();
        let mut configuration = patch.clone();
        release_pins(&mut configuration, &patch, false);
        assert_eq!(configuration, patch);
    }
}
