//! The distro in `examples/distro-example`, which implements none of what this scenario uses.

use kprov_test_harness::workload::{deployment, pod};
use kprov_test_harness::{Kprov, NativeCluster, get_built_path};
use serde_json::json;

#[test]
#[ignore = "needs root and the node image"]
fn the_example_distro_gets_labels_the_smoke_test_addons_and_drain() {
    let cluster = NativeCluster::from_kprov(
        Kprov::default().with_program(get_built_path("kprov-distro-example")),
        "",
    );
    // The harness's own file has settings of the distro `kubeadm`.
    let write_file = |worker_count: u32| {
        let file = json!({
            "name": "lab",
            "distro": "minimal",
            "hypervisors": { "native": {} },
            "network": { "egress": false },
            "pools": { "worker": { "count": worker_count, "labels": { "tier": "web" } } },
            "addons": { "manifests": { "settings": "settings.json" } },
        });
        Kprov::write_file(&cluster, &file.to_string());
    };
    let manifest = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "settings" } });
    std::fs::write(cluster.dir().join("settings.json"), manifest.to_string()).unwrap();
    write_file(2);
    cluster.run_with_progress(&["up"]);
    assert_eq!(cluster.items("nodes -l tier=web").len(), 2);
    cluster.get("configmap settings");
    cluster.get("configmap kprov-verified -n kube-system");
    assert_eq!(cluster.json(&["up"])["actions"], json!([]));

    cluster.load_busybox();
    let mut web = deployment(pod("web", "lab-worker-2", "trap exit TERM; sleep 1000 & wait"), 1);
    let pod_spec = web["spec"]["template"]["spec"].as_object_mut().unwrap();
    pod_spec.retain(|key, _| key != "nodeName" && key != "nodeSelector" && key != "tolerations");
    cluster.kubectl("cordon lab-worker-1");
    cluster.apply(&[web]);
    cluster.kubectl("rollout status deployment/web --timeout 2m");
    cluster.kubectl("uncordon lab-worker-1");
    assert_eq!(cluster.items("pods")[0]["spec"]["nodeName"], "lab-worker-2");

    write_file(1);
    cluster.run_with_progress(&["up", "--yes"]);
    assert_eq!(cluster.list_ready_nodes(), ["lab-control-plane-1", "lab-worker-1"]);
    let pods = cluster.items("pods");
    assert!(
        pods.len() == 1 && pods[0]["spec"]["nodeName"] == "lab-worker-1",
        "{pods:?}"
    );
}
