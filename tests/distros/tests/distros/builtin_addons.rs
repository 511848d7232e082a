//! The built-in add-ons' values and objects, validated against upstream's charts and CRDs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use kprov_test_distros::{ApiClient, ApiServer, build_object, get_items, get_text, oracles};
use kprov_test_harness::Kprov;
use serde_json::{Value, json};

use crate::rendering::{VSPHERE_SETTINGS, find_files, render_cluster};

const CRDS: [&str; 6] = [
    "calico/installation",
    "metallb/ipaddresspool",
    "metallb/l2advertisement",
    "rook/cephcluster",
    "rook/cephblockpool",
    "rke2/helmchartconfig",
];
const STORAGE_CLUSTER_FILE: &str = "
pools: { worker: { count: 3, extra_disks: [20G] } }
addons: { rook: { pool: worker, object_store: true }, metrics-server: {}, logging: {} }
";
const KIND_WITHOUT_ORACLE: &str = "CephObjectStore";
const CHARTS_WITHOUT_ORACLE: [&str; 6] = [
    "loki",
    "alloy",
    "rke2-canal",
    "rke2-calico",
    "rke2-cilium",
    "rke2-flannel",
];

#[test]
#[ignore = "needs upstream's values and CRDs, and kube-apiserver"]
fn each_value_is_in_its_chart_and_each_object_is_valid_with_test_data() {
    let mut kubeadm_files = vec![
        STORAGE_CLUSTER_FILE.to_owned(),
        STORAGE_CLUSTER_FILE.replace("count: 3", "count: 1"),
        format!("{VSPHERE_SETTINGS}addons: {{ vsphere: {{}} }}"),
    ];
    for (cni, controller) in [("calico", "traefik"), ("cilium", "haproxy"), ("flannel", "contour")] {
        for extra_addon in ["", "metallb: {}"] {
            kubeadm_files.push(format!(
                "network: {{ cni: {cni} }}\naddons: {{ ingress: {{ controller: {controller} }}, {extra_addon} }}"
            ));
        }
    }
    let directory = tempfile::tempdir().unwrap();
    let server = ApiServer::start_with_controllers(directory.path());
    server.api.install_crds(&oracles::read_crds(&CRDS));
    let mut validator = Validator {
        api: &server.api,
        validated_charts: BTreeSet::new(),
        errors: BTreeSet::new(),
    };
    for cluster_file in kubeadm_files {
        validator.validate_rendered_addons(&render_cluster(&cluster_file));
    }
    let rke2_file = format!("distro: rke2\n{VSPHERE_SETTINGS}addons: {{ vsphere: {{}} }}");
    validator.validate_helm_chart_configs(&render_cluster(&rke2_file));
    assert_eq!(validator.errors, BTreeSet::new());
    assert_eq!(validator.validated_charts.len(), 14, "{:?}", validator.validated_charts);
}

struct Validator<'a> {
    api: &'a ApiClient,
    validated_charts: BTreeSet<String>,
    errors: BTreeSet<String>,
}

impl Validator<'_> {
    fn validate_rendered_addons(&mut self, kprov: &Kprov) {
        for path in find_files(kprov, "*/host/addons/*") {
            for resource in oracles::read_document(path).as_array().unwrap() {
                for object in get_items(&resource["objects"]) {
                    self.validate_object(object);
                }
                let release = &resource["release"];
                if let Some(chart) = release["chart"]["published"]["name"].as_str() {
                    self.validate_values(chart, release["values"][0].clone());
                }
            }
        }
    }

    fn validate_helm_chart_configs(&mut self, kprov: &Kprov) {
        for path in find_files(kprov, "*/server/manifests/*-config.yaml") {
            let config = oracles::read_document(path);
            self.validate_object(&config);
            let values = serde_json::from_str(get_text(&config["spec"]["valuesContent"])).unwrap();
            self.validate_values(get_text(&config["metadata"]["name"]), values);
        }
    }

    fn validate_object(&mut self, object: &Value) {
        if object["kind"] == KIND_WITHOUT_ORACLE {
            return;
        }
        // The dry run of a namespaced object needs its Namespace to exist.
        let extra_query = if object["kind"] == "Namespace" {
            ""
        } else {
            "&dryRun=All"
        };
        if let Err(error) = self.api.apply_object(object, extra_query) {
            self.errors.insert(error);
        }
    }

    /// Removes the value `key`, which the chart copies into the spec of `reference`, and validates that object.
    fn validate_embedded_spec(&mut self, values: &mut Value, key: &str, reference: &str) {
        let spec = values.as_object_mut().unwrap().remove(key);
        self.validate_object(&build_object(reference, json!({ "spec": spec })));
    }

    fn validate_values(&mut self, chart: &str, mut values: Value) {
        if CHARTS_WITHOUT_ORACLE.contains(&chart) {
            return;
        }
        self.validated_charts.insert(chart.to_owned());
        if chart == "tigera-operator" {
            self.validate_embedded_spec(
                &mut values,
                "installation",
                "operator.tigera.io/v1/Installation default",
            );
        } else if chart == "rook-ceph-cluster" {
            self.validate_embedded_spec(
                &mut values,
                "cephClusterSpec",
                "ceph.rook.io/v1/CephCluster default/test",
            );
        }
        let oracle_path = find_values_oracle(chart);
        let mut default_values = oracles::read_document(&oracle_path);
        if oracle_path.extension().unwrap() == "json" {
            default_values = convert_schema_to_values(&default_values);
        }
        let oracle_text = std::fs::read_to_string(&oracle_path).unwrap();
        for key in list_unknown_keys(&values, &default_values, &oracle_text) {
            self.errors.insert(format!("the chart {chart} has no value {key}"));
        }
    }
}

fn find_values_oracle(chart: &str) -> PathBuf {
    let stem = chart.replace("kubernetes-ingress", "haproxy-kubernetes-ingress");
    ["values.yaml", "rook-values.yaml", "values.schema.json"]
        .into_iter()
        .map(|suffix| oracles::get_path(&format!("chart-values/{stem}.{suffix}")))
        .find(|path| path.exists())
        .unwrap_or_else(|| panic!("the chart {chart} has no oracle"))
}

/// Returns nested maps with the keys of `schema`'s properties.
fn convert_schema_to_values(schema: &Value) -> Value {
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties
        .map(|(key, property)| (key.clone(), convert_schema_to_values(property)))
        .collect()
}

/// Lists the paths in `values` that `default_values` lacks. A chart documents an optional key in a comment of
/// `oracle_text`, and accepts any key in a map that is empty by default.
fn list_unknown_keys(values: &Value, default_values: &Value, oracle_text: &str) -> Vec<String> {
    let mut unknown_keys = Vec::new();
    let Some(defaults) = default_values.as_object().filter(|defaults| !defaults.is_empty()) else {
        return unknown_keys;
    };
    for (key, value) in values.as_object().into_iter().flatten() {
        if let Some(default_value) = defaults.get(key) {
            for nested_key in list_unknown_keys(value, default_value, oracle_text) {
                unknown_keys.push(format!("{key}.{nested_key}"));
            }
        } else if !is_key_in_comment(key, oracle_text) {
            unknown_keys.push(key.clone());
        }
    }
    unknown_keys
}

fn is_key_in_comment(key: &str, yaml: &str) -> bool {
    yaml.lines()
        .filter_map(|line| line.trim_start().strip_prefix('#'))
        .any(|comment| comment.trim_start().starts_with(&format!("{key}:")))
}
