//! Compares all objects of a cluster with an earlier copy.

use std::collections::BTreeMap;

use kprov_test_distros::{ApiClient, get_items, get_text};
use serde_json::{Value, json};

const IGNORED_RESOURCES: [&str; 4] = ["events", "leases", "customresourcedefinitions", "apiservices"];

/// Objects by `KIND NAMESPACE/NAME`, without the fields that the server manages.
pub type ClusterSnapshot = BTreeMap<String, Value>;

pub fn take_snapshot(api: &ApiClient) -> ClusterSnapshot {
    let mut group_paths = vec!["/api/v1".to_owned()];
    for group in fetch_items(api, "/apis", "groups") {
        group_paths.push(format!(
            "/apis/{}",
            get_text(&group["preferredVersion"]["groupVersion"])
        ));
    }
    let mut snapshot = ClusterSnapshot::new();
    for group_path in group_paths {
        for resource in fetch_items(api, &group_path, "resources") {
            let plural = get_text(&resource["name"]);
            if !get_items(&resource["verbs"]).contains(&json!("watch")) || IGNORED_RESOURCES.contains(&plural) {
                continue;
            }
            let kind = get_text(&resource["kind"]);
            for mut object in fetch_items(api, &format!("{group_path}/{plural}"), "items") {
                for key in ["resourceVersion", "generation", "managedFields"] {
                    object["metadata"][key] = Value::Null;
                }
                object["status"] = Value::Null;
                let namespace = get_text(&object["metadata"]["namespace"]);
                let name = get_text(&object["metadata"]["name"]);
                snapshot.insert(format!("{kind} {namespace}/{name}"), object);
            }
        }
    }
    snapshot
}

fn fetch_items(api: &ApiClient, path: &str, key: &str) -> Vec<Value> {
    let response: Value = serde_json::from_str(&api.fetch_path(path).unwrap()).unwrap();
    get_items(&response[key]).to_vec()
}

#[track_caller]
pub fn assert_matches_snapshot(api: &ApiClient, expected: &ClusterSnapshot) {
    let actual = take_snapshot(api);
    let mut differences = BTreeMap::new();
    for key in expected.keys().chain(actual.keys()) {
        if expected.get(key) != actual.get(key) {
            differences.insert(key, (expected.get(key), actual.get(key)));
        }
    }
    assert!(differences.is_empty(), "expected and actual objects: {differences:#?}");
}
