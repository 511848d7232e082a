//! Add-ons with running pods.

use kprov_test_harness::workload::{BUSYBOX, deployment, pod};
use kprov_test_harness::{HttpFixture, NativeCluster};
use serde_json::json;

#[test]
#[ignore = "needs root and the node image"]
fn a_chart_is_installed_upgraded_and_removed_with_the_cluster_file() {
    let cluster = NativeCluster::new("");
    cluster.run_with_progress(&["up"]);
    cluster.load_busybox();
    let repository = HttpFixture::in_namespace(&cluster);
    let apply_chart = |version: &str, image: &str, timeout_seconds: u32| {
        let mut web = deployment(pod("web", "lab-worker-1", "sleep 1000"), 1);
        web["spec"]["template"]["metadata"]["labels"]["version"] = version.into();
        web["spec"]["template"]["spec"]["containers"][0]["image"] = "{{ .Values.image }}".into();
        repository.publish_chart(version, &web.to_string());
        let values = json!({ "image": image });
        let chart =
            json!({ "repository": repository.url, "version": version, "values": values, "timeout": timeout_seconds });
        cluster.write_file(&format!("addons: {{ charts: {{ web: {chart} }} }}"));
        cluster.try_run(&["up"])
    };
    for version in ["1.0.0", "1.1.0"] {
        apply_chart(version, BUSYBOX, 200).assert_success();
        let web = cluster.get("deployment web -n web");
        assert_eq!(web["spec"]["template"]["metadata"]["labels"]["version"], version);
        assert_eq!(web["status"]["updatedReplicas"], 1, "{web}");
        assert!(web["status"]["readyReplicas"].as_u64() >= Some(1), "{web}");
    }
    assert_eq!(cluster.json(&["up"])["actions"], json!([]));
    apply_chart("1.2.0", "example.test/absent:1", 15)
        .assert_exit_code(1)
        .assert_output_contains("ErrImagePull")
        .assert_output_contains("example.test/absent:1");
    cluster.write_file("");
    cluster.run_with_progress(&["up", "--yes"]);
    assert!(!cluster.kubectl("get namespaces").contains("web"));
}
