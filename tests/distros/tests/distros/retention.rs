//! The objects that are retained after a chart changes or is removed, with the real Helm.

use kprov_test_distros::{build_object, get_text};
use kprov_test_harness::{build_tool_command, run};
use serde_json::{Value, json};

use crate::fixture::{AddonFixture, CLUSTER_ROLE, CRD, build_claim, build_cluster_role, build_config_map, build_crd};
use crate::rendering::find_file;

const CLAIM: &str = "v1/PersistentVolumeClaim web/data";
const SETTINGS: &str = "v1/ConfigMap web/settings";
const WIDGET: &str = "example.test/v1/Widget default/foreign";

fn build_hook(mut object: Value, event: &str) -> Value {
    object["metadata"]["annotations"] = json!({ "helm.sh/hook": event });
    object
}

#[test]
#[ignore = "needs kube-apiserver and Helm"]
fn claims_and_crds_are_retained_after_the_upgrade_renaming_and_removal_of_a_chart() {
    let fixture = AddonFixture::default();
    let crd = format!("{CRD} widgets.example.test");
    let role = format!("{CLUSTER_ROLE} reader");
    let volume =
        json!({ "accessModes": ["ReadWriteOnce"], "capacity": { "storage": "1Mi" }, "hostPath": { "path": "/v" } });
    let objects = [
        build_config_map("settings"),
        build_cluster_role("reader"),
        build_config_map("dropped"),
        build_claim("data"),
        build_crd("Widget"),
        build_object("v1/PersistentVolume disk", json!({ "spec": volume })),
    ];
    let configure_release = |name: &str, namespace: &str| {
        fixture.write_addons(json!({ "charts": { name: { "path": "chart", "namespace": namespace } } }));
    };
    fixture.write_chart("chart", &objects);
    configure_release("web", "web");
    fixture.run_addons("apply").assert_success();
    fixture.api.apply_fields(WIDGET, json!({}));
    let retained = [CLAIM, &crd, WIDGET, "v1/PersistentVolume disk", "v1/Namespace web"];
    let retained_uids = fixture.get_uids(&retained);
    let listed_uids = fixture.get_uids(&[SETTINGS, &role]);

    fixture.write_chart("chart", &objects[..2]);
    fixture
        .run_addons("apply")
        .assert_exit_code(2)
        .assert_output_contains("ConfigMap web/dropped");
    assert_eq!(
        fixture.run_addons_json("apply --yes")["data_loss"],
        json!(["ConfigMap web/dropped of the add-on web"])
    );
    assert_eq!(fixture.find_uid("v1/ConfigMap web/dropped"), None);
    assert_eq!(fixture.get_uids(&retained), retained_uids);
    // `helm rollback` needs the manifest of the previous revision.
    let mut helm = build_tool_command("helm");
    helm.args([
        "get",
        "manifest",
        "web",
        "--revision=1",
        "--namespace=web",
        "--kubeconfig=api/kubeconfig",
    ]);
    let previous_manifest = run(helm.current_dir(fixture.kprov.dir()));
    assert!(previous_manifest.lines().any(|line| line.starts_with('{')));

    fixture.write_chart("chart", &objects);
    configure_release("site", "web");
    let data_loss = fixture.run_addons_json("apply --yes")["data_loss"].take();
    assert_eq!(
        data_loss,
        json!(["the Helm release web/web of the add-on web, with its history"])
    );
    assert_eq!(
        fixture.api.get_object(CLAIM)["metadata"]["annotations"]["meta.helm.sh/release-name"],
        "site"
    );
    assert_eq!(fixture.get_uids(&[SETTINGS, &role]), listed_uids);
    assert_eq!(fixture.run_addons_json("apply")["actions"], json!([]));

    configure_release("site", "default");
    fixture
        .run_addons("apply")
        .assert_exit_code(2)
        .assert_output_contains("the Helm release web/site")
        .assert_output_contains("ConfigMap web/settings");
    fixture.run_addons("apply --yes").assert_success();
    assert_eq!(fixture.find_uid(SETTINGS), None);
    assert_eq!(fixture.find_uid(&role).as_ref(), Some(&listed_uids[1]));

    fixture
        .api
        .patch_object(
            &fixture.api.get_object("v1/ConfigMap default/settings"),
            json!({ "data": { "key": "edited" } }),
        )
        .unwrap();
    fixture.run_addons("apply").assert_success();
    assert_eq!(
        fixture.api.get_object("v1/ConfigMap default/settings")["data"]["key"],
        "listed"
    );

    fixture.replace_config_map("v1/ConfigMap default/dropped");
    fixture
        .run_addons("remove")
        .assert_exit_code(2)
        .assert_output_contains("--yes");
    fixture.run_addons("remove --yes").assert_success();
    assert_eq!(fixture.find_uid("v1/ConfigMap default/settings"), None);
    assert_eq!(fixture.find_uid(&role), None);
    assert_eq!(
        fixture.api.get_object("v1/ConfigMap default/dropped")["data"]["key"],
        "foreign"
    );
    assert_eq!(fixture.get_uids(&retained), retained_uids);
    assert_eq!(fixture.api.list_objects("v1/Secret").len(), 0);
}

#[test]
#[ignore = "needs kube-apiserver and Helm"]
fn a_chart_keeps_its_hooks_and_the_claims_of_its_stateful_set() {
    let fixture = AddonFixture::default();
    let labels = json!({ "release": "{{ .Release.Name }}" });
    let stateful_set = json!({
        "persistentVolumeClaimRetentionPolicy": { "whenDeleted": "Delete" },
        "selector": { "matchLabels": labels },
        "template": { "metadata": { "labels": labels }, "spec": { "containers": [{ "name": "main", "image": "db" }] } },
    });
    let objects = [
        build_object("apps/v1/StatefulSet db", json!({ "spec": stateful_set })),
        build_hook(build_config_map("before"), "pre-delete"),
        build_hook(build_config_map("after"), "post-delete"),
        build_hook(build_claim("scratch"), "pre-install"),
    ];
    fixture.write_chart("chart", &objects);
    fixture.write_addons(json!({ "charts": { "db": { "path": "chart", "namespace": "default" } } }));
    fixture.run_addons("apply --no-wait").assert_success();
    let uid = fixture.find_uid("apps/v1/StatefulSet default/db");
    let mut claim = build_claim("default/data-db-0");
    claim["metadata"]["ownerReferences"] =
        json!([{ "apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": uid }]);
    fixture.api.create_object(&claim).unwrap();

    fixture.write_addons(json!({ "charts": { "renamed": { "path": "chart", "namespace": "default" } } }));
    // The selector has the release's name, and is immutable.
    fixture
        .run_addons("apply")
        .assert_exit_code(2)
        .assert_output_contains("StatefulSet default/db")
        .assert_output_contains("PersistentVolumeClaim default/scratch");
    fixture.write_chart("chart", &objects[..1]);
    fixture.run_addons("apply --no-wait --yes").assert_success();
    let claim = fixture.api.get_object("v1/PersistentVolumeClaim default/data-db-0")["metadata"].take();
    assert!(claim["uid"].is_string() && claim["ownerReferences"].is_null() && claim["deletionTimestamp"].is_null());
    let get_version = |name: &str| -> u64 {
        get_text(&fixture.api.get_object(&format!("v1/ConfigMap default/{name}"))["metadata"]["resourceVersion"])
            .parse()
            .unwrap()
    };
    let orphaned_version: u64 = get_text(&claim["resourceVersion"]).parse().unwrap();
    assert!((get_version("before")..get_version("after")).contains(&orphaned_version));
}

/// Removes from the ledger each field that version 0.1.0 did not write.
fn downgrade_ledger(fixture: &AddonFixture) {
    fn remove_new_fields(value: &mut Value) {
        match value {
            Value::Array(items) => {
                for item in items {
                    remove_new_fields(item);
                }
            }
            Value::Object(fields) => {
                fields.retain(|key, _| !["uid", "fingerprint", "source", "had_storage_class"].contains(&key.as_str()));
                for field in fields.values_mut() {
                    remove_new_fields(field);
                }
            }
            _ => {}
        }
    }
    let path = find_file(&fixture.kprov, "*/notes.json");
    let mut notes: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let mut ledger: Value = serde_json::from_str(get_text(&notes["notes"]["add-ons"])).unwrap();
    remove_new_fields(&mut ledger);
    notes["notes"] = json!({ "add-ons": ledger.to_string() });
    std::fs::write(path, notes.to_string()).unwrap();
}

#[test]
#[ignore = "needs kube-apiserver and Helm"]
fn a_ledger_without_uids_deletes_only_what_kprov_applied() {
    let fixture = AddonFixture::default();
    let chart_objects = [
        build_config_map("settings"),
        build_config_map("replaced"),
        build_claim("data"),
    ];
    fixture.write_chart("chart", &chart_objects);
    let bare = build_object("v1/ConfigMap bare", json!({}));
    fixture.write_objects(
        "app.yaml",
        &[build_config_map("settings"), build_config_map("replaced"), bare],
    );
    fixture.write_addons(json!({ "charts": { "web": { "path": "chart" } }, "manifests": { "app": "app.yaml" } }));
    fixture.run_addons("apply").assert_success();
    downgrade_ledger(&fixture);
    fixture.write_file("other/kprov.yaml", "{}");
    let notes = fixture.run_addons_json("apply --yes --file other/kprov.yaml")["notes"].to_string();
    assert!(notes.contains("kprov addons remove web"), "{notes}");
    assert_eq!(fixture.run_addons_json("apply")["actions"], json!([]));

    let replaced = ["v1/ConfigMap web/replaced", "v1/ConfigMap default/replaced"];
    for reference in replaced {
        fixture.replace_config_map(reference);
    }
    let expected_uids = fixture.get_uids(&[CLAIM, replaced[0], replaced[1]]);
    fixture.write_addons(json!({}));
    fixture.run_addons("apply --yes").assert_success();
    for deleted in [SETTINGS, "v1/ConfigMap default/settings", "v1/ConfigMap default/bare"] {
        assert_eq!(fixture.find_uid(deleted), None, "{deleted}");
    }
    fixture.write_chart("chart", &chart_objects[2..]);
    fixture.write_addons(json!({ "charts": { "site": { "path": "chart", "namespace": "web" } } }));
    fixture.run_addons("apply").assert_success();
    assert_eq!(fixture.get_uids(&[CLAIM, replaced[0], replaced[1]]), expected_uids);
}
