//! An installed OKD for tests of add-ons: upstream's CRDs on a real API server, and operators that only report success.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::cluster::{CLUSTER_VERSION, build_release};
use super::oauth::{self, OAUTH};
use crate::kubelet::{PAST_TIMESTAMP, build_condition};
use crate::{ApiClient, ApiServer, build_object, get_text, oracles};

/// The reference of the default IngressController.
pub const INGRESS_CONTROLLER: &str = "operator.openshift.io/v1/IngressController openshift-ingress-operator/default";
/// The collection of MachineSets.
pub const MACHINE_SET: &str = "machine.openshift.io/v1beta1/MachineSet";
/// The reference of the Secret with kubeadmin's password hash.
pub const KUBEADMIN_SECRET: &str = "v1/Secret kube-system/kubeadmin";
const UPSTREAM_CRDS: [&str; 12] = [
    "openshift/oauth",
    "openshift/ingresscontroller",
    "openshift/imageregistry-config",
    "openshift/machineset",
    "openshift/infrastructure",
    "openshift/machineautoscaler",
    "openshift/clusterautoscaler",
    "openshift/clusterlogforwarder",
    "openshift/clusterversion",
    "olm/subscription",
    "olm/operatorgroup",
    "olm/catalogsource",
];
const NAMESPACES: [&str; 6] = [
    "openshift-config",
    "openshift-config-managed",
    "openshift-ingress-operator",
    "openshift-monitoring",
    "openshift-machine-api",
    "openshift-marketplace",
];

/// An API server with OKD's default objects, fake operators and a fake OAuth server.
pub struct FakeOkdCluster {
    pub server: ApiServer,
    rejects_logins: Arc<AtomicBool>,
    _directory: TempDir,
}

impl FakeOkdCluster {
    /// Starts the cluster on loopback.
    pub fn start() -> Self {
        let directory = tempfile::tempdir().expect("a temporary directory can be created");
        let server = ApiServer::start_with_controllers(directory.path());
        let api = server.api.clone();
        let mut crds = oracles::read_crds(&UPSTREAM_CRDS);
        // The test data has no schema for these kinds.
        crds.extend([
            build_schemaless_crd("loki.grafana.com", "v1", "LokiStack"),
            build_schemaless_crd("packages.operators.coreos.com", "v1", "PackageManifest"),
            build_schemaless_crd("operators.coreos.com", "v1alpha1", "ClusterServiceVersion"),
        ]);
        api.install_crds(&crds);
        create_default_objects(&api);
        let rejects_logins = Arc::new(AtomicBool::new(false));
        oauth::spawn_server(&api, rejects_logins.clone());
        std::thread::spawn(move || {
            while api.fetch_path("/livez").is_ok() {
                report_workloads_ready(&api);
                install_subscriptions(&api);
                std::thread::sleep(Duration::from_millis(300));
            }
        });
        Self {
            server,
            rejects_logins,
            _directory: directory,
        }
    }

    /// Sets whether the OAuth server rejects every password.
    pub fn set_rejects_logins(&self, rejects_logins: bool) {
        self.rejects_logins.store(rejects_logins, Ordering::Relaxed);
    }
}

fn build_schemaless_crd(group: &str, version_name: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let version = json!({
        "name": version_name,
        "served": true,
        "storage": true,
        "schema": { "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } },
        "subresources": { "status": {} },
    });
    let spec = json!({
        "group": group,
        "scope": "Namespaced",
        "names": { "kind": kind, "plural": plural },
        "versions": [version],
    });
    build_object(
        &format!("apiextensions.k8s.io/v1/CustomResourceDefinition {plural}.{group}"),
        json!({ "spec": spec }),
    )
}

fn apply_with_status(api: &ApiClient, reference: &str, fields: Value, status: Value) {
    api.apply_fields(reference, fields);
    api.patch_status(&build_object(reference, json!({})), status)
        .expect("the status is valid");
}

fn create_default_objects(api: &ApiClient) {
    for namespace in NAMESPACES {
        api.apply_fields(&format!("v1/Namespace {namespace}"), json!({}));
    }
    api.apply_fields(KUBEADMIN_SECRET, json!({ "stringData": { "kubeadmin": "hash" } }));
    let provider = json!({ "name": "foreign", "type": "HTPasswd", "htpasswd": { "fileData": { "name": "foreign" } } });
    api.apply_fields(OAUTH, json!({ "spec": { "identityProviders": [provider] } }));
    api.apply_fields(INGRESS_CONTROLLER, json!({ "spec": { "replicas": 2 } }));
    api.apply_fields(
        "imageregistry.operator.openshift.io/v1/Config cluster",
        json!({ "spec": { "replicas": 1, "managementState": "Removed" } }),
    );
    let storage_class = json!({
        "metadata": { "annotations": { "storageclass.kubernetes.io/is-default-class": "true" } },
        "provisioner": "thin",
    });
    api.apply_fields("storage.k8s.io/v1/StorageClass thin", storage_class);
    apply_with_status(
        api,
        "config.openshift.io/v1/Infrastructure cluster",
        json!({ "spec": {} }),
        json!({ "apiServerURL": "https://api.okd.test:6443" }),
    );
    let version_status = json!({
        "desired": build_release("4.21.0-okd-scos.3"),
        "observedGeneration": 1,
        "versionHash": "0",
        "availableUpdates": [],
    });
    apply_with_status(
        api,
        CLUSTER_VERSION,
        json!({ "spec": { "clusterID": "0" } }),
        version_status,
    );
    for package in ["loki-operator", "cluster-logging"] {
        apply_with_status(
            api,
            &format!("packages.operators.coreos.com/v1/PackageManifest openshift-marketplace/{package}"),
            json!({ "metadata": { "labels": { "catalog": "okderators" } } }),
            json!({ "defaultChannel": "alpha" }),
        );
    }
}

fn report_workloads_ready(api: &ApiClient) {
    for collection in [
        MACHINE_SET,
        "operator.openshift.io/v1/IngressController",
        "loki.grafana.com/v1/LokiStack",
        "observability.openshift.io/v1/ClusterLogForwarder",
    ] {
        for object in api.list_objects(collection) {
            api.patch_status(&object, build_ready_status(&object)).ok();
        }
    }
}

fn build_ready_status(object: &Value) -> Value {
    let replicas = &object["spec"]["replicas"];
    if replicas.is_null() {
        return json!({ "conditions": [build_condition("Ready", true)] });
    }
    json!({
        "observedGeneration": object["metadata"]["generation"],
        "replicas": replicas,
        "readyReplicas": replicas,
        "availableReplicas": replicas,
        "selector": "",
        "domain": "",
    })
}

fn install_subscriptions(api: &ApiClient) {
    for subscription in api.list_objects("operators.coreos.com/v1alpha1/Subscription") {
        if !subscription["status"].is_null() {
            continue;
        }
        let namespace = get_text(&subscription["metadata"]["namespace"]);
        let csv_name = format!("{}.v1", get_text(&subscription["metadata"]["name"]));
        api.apply_fields(
            &format!("operators.coreos.com/v1alpha1/ClusterServiceVersion {namespace}/{csv_name}"),
            json!({}),
        );
        let status = json!({ "installedCSV": csv_name, "lastUpdated": PAST_TIMESTAMP });
        api.patch_status(&subscription, status).expect("the status is valid");
    }
}
