//! One cluster from `up` to `down`. Its scenarios share it, since each `up` of a new cluster takes many seconds.

use kprov_pki::CertifiedKey;
use kprov_test_harness::workload::{POD_TIMEOUT, pod};
use kprov_test_harness::{NativeCluster, Power, RegistryFixture, build_tool_command, run, wait_until};
use serde_json::json;

/// Debian has a group `staff` and no such user, as Ubuntu has `admin`.
const CLUSTER_FILE: &str = r#"pools: { worker: { labels: { tier: web }, taints: ["slow=yes:PreferNoSchedule"] } }
login: { user: staff }"#;
const REGISTRY_ADDRESS: &str = "198.51.100.1";
const CONTROL_PLANE: &str = "lab-control-plane-1";
const WORKER: &str = "lab-worker-1";

#[test]
#[ignore = "needs root and the node image"]
fn a_cluster_runs_workloads_scales_recovers_and_is_deleted() {
    let cluster = NativeCluster::new(CLUSTER_FILE);
    cluster.run_with_progress(&["up"]);
    assert_worker_has_label_and_taint(&cluster);
    let tokens = cluster.items("secrets -n kube-system --field-selector type=bootstrap.kubernetes.io/token");
    assert!(tokens.is_empty(), "{tokens:?}");

    cluster.load_busybox();
    cluster.assert_traffic(WORKER, CONTROL_PLANE);
    assert_volume_is_deleted_with_claim(&cluster);
    assert_eq!(cluster.count_restarts(), 0);

    assert_networkd_keeps_routing_rules(&cluster);
    assert_registry_needs_trusted_ca(&cluster);
    assert_workers_scale(&cluster);
    assert_lost_machines_are_repaired(&cluster);
    assert_old_certificates_are_renewed(&cluster);
    assert_eq!(cluster.json(&["plan"])["actions"], json!([]));
    assert_down_removes_merged_kubeconfig(&cluster);
}

fn assert_worker_has_label_and_taint(cluster: &NativeCluster) {
    let node = cluster.get(&format!("node {WORKER}"));
    assert_eq!(node["metadata"]["labels"]["tier"], "web");
    assert_eq!(
        node["spec"]["taints"],
        json!([{ "key": "slow", "value": "yes", "effect": "PreferNoSchedule" }])
    );
}

fn assert_volume_is_deleted_with_claim(cluster: &NativeCluster) {
    let log = cluster.run_with_claim("writer", WORKER, "echo data >/data/file; cat /data/file");
    assert_eq!(log, "data\n");
    let find_arguments = ["ssh", WORKER, "--", "sudo find /var/lib/kprov-volumes -name file"];
    assert_eq!(cluster.run(&find_arguments).stdout.lines().count(), 1);
    cluster.kubectl("delete pod/writer pvc/data");
    wait_until("the PersistentVolume to be deleted", POD_TIMEOUT, || {
        cluster.items("pv").is_empty().then_some(())
    });
    assert_eq!(cluster.run(&find_arguments).stdout, "");
}

/// The overlay and Cilium add such rules.
fn assert_networkd_keeps_routing_rules(cluster: &NativeCluster) {
    let script = "sudo ip rule add priority 82 to 192.0.2.1 table 82 && sudo systemctl restart systemd-networkd \
                  && /usr/lib/systemd/systemd-networkd-wait-online --any && ip rule show priority 82";
    let rules = cluster.run(&["ssh", WORKER, "--", script]).stdout;
    assert!(rules.contains("192.0.2.1"), "{rules}");
}

fn assert_registry_needs_trusted_ca(cluster: &NativeCluster) {
    let ca = CertifiedKey::generate_ca("corporate").unwrap();
    let server = CertifiedKey::generate_server(Some(&ca), &[REGISTRY_ADDRESS]).unwrap();
    for (name, content) in [
        ("ca.crt", &ca.certificate),
        ("server.crt", &server.certificate),
        ("server.key", &server.key),
    ] {
        std::fs::write(cluster.dir().join(name), content).unwrap();
    }
    let registry = RegistryFixture::start(cluster.netns(), REGISTRY_ADDRESS, cluster.dir(), Some(cluster.dir()));
    registry.push_image(&cluster.dir().join("image"), "busybox", "private:1");
    let create_pod = |name: &str| {
        let mut pod = pod(name, WORKER, "echo pulled");
        pod["spec"]["containers"][0]["image"] = format!("{REGISTRY_ADDRESS}:5000/private:1").into();
        pod["spec"]["containers"][0]["imagePullPolicy"] = "Always".into();
        cluster.apply(&[pod]);
    };

    cluster.run_with_progress(&["up", "--set", "trusted_cas=[ca.crt]"]);
    create_pod("trusted");
    assert_eq!(cluster.wait_for_pod_log("trusted"), "pulled\n");

    cluster.run_with_progress(&["up"]);
    create_pod("untrusted");
    wait_until("the pull to fail", POD_TIMEOUT, || {
        let status = cluster.get("pod untrusted")["status"].to_string();
        status.contains("certificate signed by unknown authority").then_some(())
    });
    cluster.kubectl("delete pod --wait=false trusted untrusted");
}

fn assert_workers_scale(cluster: &NativeCluster) {
    cluster.run_with_progress(&["up", "--set", "pools.worker.count=2"]);
    assert_eq!(cluster.list_ready_nodes(), [CONTROL_PLANE, WORKER, "lab-worker-2"]);
    cluster
        .try_run(&["up"])
        .assert_exit_code(2)
        .assert_output_contains("lab-worker-2");
    cluster.run_with_progress(&["up", "--yes"]);
    assert_eq!(
        cluster.kubectl("get nodes -o name"),
        format!("node/{CONTROL_PLANE}\nnode/{WORKER}\n")
    );
}

fn assert_lost_machines_are_repaired(cluster: &NativeCluster) {
    let get_worker_uid = || cluster.get(&format!("node {WORKER}"))["metadata"]["uid"].take();
    let old_uid = get_worker_uid();
    cluster.delete_machine(WORKER);
    cluster.set_power(CONTROL_PLANE, Power::Off);
    cluster.run_with_progress(&["up"]);
    assert_eq!(cluster.list_ready_nodes(), [CONTROL_PLANE, WORKER]);
    assert_ne!(get_worker_uid(), old_uid);
}

fn assert_old_certificates_are_renewed(cluster: &NativeCluster) {
    let old_serial = cluster.read_certificate_serial(CONTROL_PLANE, 6443);
    let backdate_script = "sudo sed -i 's/ .*/ 1/' /var/lib/kprov/marks/member";
    cluster.run(&["ssh", CONTROL_PLANE, "--", backdate_script]);
    cluster.run_with_progress(&["up"]);
    assert_ne!(cluster.read_certificate_serial(CONTROL_PLANE, 6443), old_serial);
}

fn assert_down_removes_merged_kubeconfig(cluster: &NativeCluster) {
    let kubeconfig = cluster.dir().join(".kube/config");
    run(cluster
        .command(&["kubeconfig", "--merge"])
        .env("KUBECONFIG", &kubeconfig));
    let mut kubectl = cluster.build_host_command(build_tool_command("kubectl").get_program());
    kubectl.args(["get", "nodes", "--cache-dir=kubectl-cache", "--kubeconfig"]);
    assert!(run(kubectl.arg(&kubeconfig)).contains(WORKER));

    cluster
        .try_run(&["down"])
        .assert_exit_code(2)
        .assert_output_contains("--yes");
    cluster.run(&["down", "--yes"]);
    assert!(!std::fs::read_to_string(kubeconfig).unwrap().contains("lab"));
}
