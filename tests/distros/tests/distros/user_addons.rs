//! The user's charts and manifests through `--kubeconfig`, with the real Helm.

use kprov_test_harness::HttpFixture;
use serde_json::json;

use crate::cluster_snapshot::{assert_matches_snapshot, take_snapshot};
use crate::fixture::AddonFixture;

const MANIFEST: &str = "
apiVersion: v1
kind: ConfigMap
metadata: { name: foreign }
data: { shared: listed, added: listed }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: owned }
---
{ apiVersion: v1, kind: Namespace, metadata: { name: team } }
";
const CHART_TEMPLATE: &str =
    "{ apiVersion: v1, kind: Secret, metadata: { name: web }, stringData: { key: '{{ .Values.login.key }}' } }";

#[test]
#[ignore = "needs kube-apiserver and Helm"]
fn removal_keeps_foreign_objects_and_restores_their_values() {
    let fixture = AddonFixture::default();
    let api = &fixture.api;
    let repository = HttpFixture::default();
    repository.publish_chart("1.0.0", CHART_TEMPLATE);
    fixture.write_file("objects.yaml", MANIFEST);
    let chart = json!({ "repository": repository.url, "version": "1.0.0", "secret_values": { "login.key": "canary" } });
    fixture.write_addons(json!({ "charts": { "web": chart }, "manifests": { "app": "objects.yaml" } }));
    api.apply_fields(
        "v1/ConfigMap default/foreign",
        json!({ "data": { "shared": "foreign", "kept": "foreign" } }),
    );
    let expected_snapshot = take_snapshot(api);

    fixture.run_addons("apply").assert_success();
    assert_eq!(api.get_object("v1/Secret web/web")["data"]["key"], "Y2FuYXJ5");
    assert_eq!(
        api.get_object("v1/ConfigMap default/foreign")["data"],
        json!({ "shared": "listed", "added": "listed", "kept": "foreign" })
    );
    api.delete_object("v1/ConfigMap default/owned");
    fixture.run_addons("apply").assert_success();
    assert!(!api.get_object("v1/ConfigMap default/owned").is_null());
    fixture
        .run_addons("remove --yes")
        .assert_success()
        .assert_output_contains("Namespace team is terminating, with the finalizers kubernetes");
    assert_matches_snapshot(api, &expected_snapshot);

    // Deleting the Namespace would delete the foreign objects in it.
    fixture.run_addons("apply app").assert_success();
    api.apply_fields("v1/ConfigMap team/foreign", json!({}));
    fixture.run_addons("remove app --yes").assert_success();
    assert!(fixture.find_uid("v1/Namespace team").is_some());
    assert!(fixture.find_uid("v1/ConfigMap team/foreign").is_some());
}
