//! An upgrade from one minor version to the next.

use std::time::Duration;

use kprov_test_harness::workload::{POD_TIMEOUT, deployment, pod};
use kprov_test_harness::{CommandOutput, NativeCluster, wait_until};
use serde_json::json;

const CONTROL_PLANE: &str = "lab-control-plane-1";
const WORKER: &str = "lab-worker-1";

#[test]
#[ignore = "needs root and the node image"]
fn an_upgrade_respects_a_pod_disruption_budget_and_keeps_volumes() {
    let cluster = NativeCluster::new("");
    cluster.run_with_progress(&["up", "--set", "version=1.33"]);
    cluster.load_busybox();
    cluster.run_with_claim("writer", WORKER, "echo persistent >/data/file");

    // The readiness delay makes a violation last long enough to be observed.
    let mut template = pod("web", "", "exec sleep 99999");
    template["spec"]["nodeSelector"] = json!({});
    template["spec"]["containers"][0]["readinessProbe"] = json!({
        "exec": { "command": ["true"] },
        "initialDelaySeconds": 5,
        "periodSeconds": 2,
        "timeoutSeconds": 30,
    });
    let spec = json!({ "minAvailable": 1, "selector": { "matchLabels": template["metadata"]["labels"] } });
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": { "name": "web" },
        "spec": spec,
    });
    cluster.apply(&[deployment(template, 2), budget]);
    let mut get_healthy_count =
        cluster.kubectl_command("--request-timeout 5s get pdb web -o jsonpath={.status.currentHealthy}");
    wait_until("2 healthy replicas", POD_TIMEOUT, || {
        (CommandOutput::of(&mut get_healthy_count).stdout == "2").then_some(())
    });

    // The wrapper comes first on PATH, and records the kubelet that is installed when kubeadm starts.
    let wrapper = r#"printf '#!/bin/sh\nkubelet --version >/var/tmp/kubelet-version\nexec /usr/bin/kubeadm "$@"\n'"#;
    let ssh = |script: &str| cluster.run(&["ssh", WORKER, "--", script]).stdout;
    ssh(&format!("{wrapper} | sudo install /dev/stdin /usr/local/bin/kubeadm"));

    // The namespace has no uplink, so this release cannot be downloaded, and its upgrade must not begin.
    let mirror = "registries={ registry.k8s.io: { mirrors: ['http://198.51.100.1'] } }";
    cluster
        .try_run(&["up", "--set", "version=1.34.99", "--set", mirror])
        .assert_exit_code(1);
    assert_eq!(cluster.json(&["plan", "--set", "version=1.33"])["actions"], json!([]));

    let old_serials = [6443, 2379, 2380].map(|port| (port, cluster.read_certificate_serial(CONTROL_PLANE, port)));

    let mut upgrade = cluster.command(&["up", "--set", "version=1.34"]).spawn().unwrap();
    let mut healthy_counts = Vec::new();
    while upgrade.try_wait().unwrap().is_none() {
        // The output is empty while the API server restarts.
        if let Ok(count) = CommandOutput::of(&mut get_healthy_count).stdout.parse::<u32>() {
            healthy_counts.push(count);
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    assert!(upgrade.wait().unwrap().success());
    assert!(
        healthy_counts.iter().min().is_some_and(|minimum| *minimum >= 1),
        "{healthy_counts:?}"
    );

    cluster.assert_kubernetes_minor_version("1.34");
    for (port, old_serial) in old_serials {
        assert_ne!(
            cluster.read_certificate_serial(CONTROL_PLANE, port),
            old_serial,
            "port {port}"
        );
    }
    assert!(ssh("cat /var/tmp/kubelet-version").starts_with("Kubernetes v1.33."));
    assert_eq!(
        cluster.run_with_claim("reader", WORKER, "cat /data/file"),
        "persistent\n"
    );
    cluster.try_run(&["up", "--set", "version=1.33"]).assert_exit_code(2);
}
