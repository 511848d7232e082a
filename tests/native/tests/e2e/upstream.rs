//! The upgrades of a default cluster through upstream's releases.

use std::time::Duration;

use kprov_test_harness::{NativeCluster, Power, UpstreamServers, create_upstream_cluster, get_upstream_releases};
use serde_json::json;

const CONTROL_PLANE: &str = "lab-control-plane-1";
const WORKER: &str = "lab-worker-1";
/// Each version, and the etcd that follows from the upgrade to it.
const UPGRADES: [(&str, &str); 2] = [("1.35", "3.5.24-0"), ("1.36", "3.6.8-0")];

#[test]
#[ignore = "needs root, the node image and KPROV_TEST_UPSTREAM, and takes minutes"]
fn a_default_cluster_upgrades_twice_across_power_failures_with_upstream_releases() {
    let (cluster, _cache) = create_upstream_cluster();
    cluster.run_with_progress(&["up"]);
    cluster.load_busybox();
    cluster.run_with_claim("writer", WORKER, "echo persistent >/data/file");

    cluster.write_file("version: '1.35.0'");
    cluster
        .try_run(&["up"])
        .assert_exit_code(2)
        .assert_output_contains("add a mirror");

    let servers = UpstreamServers::start(&cluster, cluster.netns(), &get_upstream_releases());
    for (index, (version, etcd_tag)) in UPGRADES.into_iter().enumerate() {
        cluster.write_file(&servers.format_keys(version));
        upgrade_across_power_failures(&cluster);

        cluster.assert_kubernetes_minor_version(version);
        eprintln!("{}", cluster.kubectl("get nodes --output wide"));
        let etcd = cluster.get(&format!("pod -n kube-system etcd-{CONTROL_PLANE}"));
        assert_eq!(
            etcd["spec"]["containers"][0]["image"],
            format!("registry.k8s.io/etcd:{etcd_tag}")
        );
        assert_eq!(
            cluster.run_with_claim(&format!("reader-{index}"), WORKER, "cat /data/file"),
            "persistent\n"
        );
        assert_eq!(cluster.json(&["plan"])["actions"], json!([]));
    }
    assert_eq!(run_on_worker(&cluster, "apt-mark showhold"), "containerd\nrunc\n");
    assert_load_pins_only_its_image(&cluster);
}

/// Each node loses power after the new kubelet has arrived and before `kubeadm upgrade` has removed the flags that the
/// new kubelet rejects.
fn upgrade_across_power_failures(cluster: &NativeCluster) {
    for machine in [CONTROL_PLANE, WORKER] {
        let step = format!("update {machine}: pulling container images");
        cluster.kill_during(&["up"], &step, Duration::ZERO);
        cluster.set_power(machine, Power::Off);
    }
    cluster.run_with_progress(&["up"]);
}

fn assert_load_pins_only_its_image(cluster: &NativeCluster) {
    let list_pinned = || {
        run_on_worker(
            cluster,
            "sudo ctr -n k8s.io images list | grep pinned=pinned | cut -d' ' -f1",
        )
    };
    let before = list_pinned();
    let archive = cluster.build_busybox_archive("/bin/busybox", "second");
    cluster.run(&["image", "load", archive.to_str().unwrap()]);
    let after = list_pinned();
    let added: Vec<&str> = after.lines().filter(|name| !before.contains(name)).collect();
    assert!(matches!(added[..], [name] if name.contains("second")), "{added:?}");
}

fn run_on_worker(cluster: &NativeCluster, script: &str) -> String {
    cluster.run(&["ssh", WORKER, "--", script]).stdout
}
