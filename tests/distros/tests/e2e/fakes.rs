//! The fake distros, on guests without egress.

use kprov_model::layout::{Mirrors, Os};
use kprov_test_distros::okd::{cluster, installer};
use kprov_test_distros::releases;
use kprov_test_harness::{HttpFixture, Kprov, RKE2_PACKAGES, copy_test_cache};
use serde_json::json;

fn run_in_guest(kprov: &Kprov, machine: &str, command: &str) -> String {
    kprov.run(&["ssh", machine, "--", command]).stdout
}

#[test]
#[ignore = "needs QEMU, and takes minutes"]
fn rke2_is_created_scaled_down_and_upgraded_with_test_data() {
    let mirror = HttpFixture::default();
    let cache_directory = copy_test_cache();
    releases::publish_rke2(&mirror, "1.34.3+rke2r1", true);
    let cluster_file = json!({
        "name": "lab",
        "distro": "rke",
        "version": "1.34",
        "network": { "egress": false },
        "mirrors": mirror.mirrors(&["github.com", "update.rke2.io"]),
        "pools": {
            "control-plane": { "count": 3, "memory": "2G" },
            "worker": {
                "cpus": 1,
                "memory": "1G",
                "labels": { "tier": "web" },
                "taints": ["slow=yes:PreferNoSchedule"],
            },
        },
        "rke2": { "server": { "secrets-encryption": true }, "agent": { "kubelet-arg": ["max-pods=50"] } },
    });
    let kprov = Kprov::default()
        .env("KPROV_CACHE", cache_directory.path())
        .with_file(&cluster_file.to_string());
    kprov.run_with_progress(&["up"]);
    assert_eq!(kprov.list_ready_nodes().len(), 4);
    let worker = kprov.get("node lab-worker-1");
    assert_eq!(worker["metadata"]["labels"]["tier"], "web");
    assert_eq!(worker["spec"]["taints"][0]["key"], "slow");

    // A new release in the channel does not upgrade the cluster.
    releases::publish_rke2(&mirror, "1.34.4+rke2r1", true);
    assert_eq!(kprov.json(&["up"])["actions"], json!([]));

    let mut arguments = vec!["up", "--yes", "--set", "pools.control-plane.count=1"];
    kprov.run_with_progress(&arguments);
    assert_eq!(kprov.list_ready_nodes(), ["lab-control-plane-1", "lab-worker-1"]);
    arguments.extend(["--set", "version=1.34.4"]);
    kprov.run_with_progress(&arguments);
    for node in kprov.items("nodes") {
        assert_eq!(node["metadata"]["labels"]["fake/version"], "1.34.4-rke2r1");
    }
    run_in_guest(
        &kprov,
        "control-plane-1",
        "sudo test -e /var/lib/rancher/rke2/server/before-upgrade.snapshot",
    );
    kprov.assert_down_leaves_nothing();
}

#[test]
#[ignore = "needs QEMU, and takes minutes"]
fn okd_boots_with_ignition_and_runs_without_its_bootstrap_machine_with_test_data() {
    let mirror = HttpFixture::default();
    let cache_directory = copy_test_cache();
    let coreos_image = {
        let cache = kprov_images::Cache::new(cache_directory.path().to_owned(), Mirrors::default());
        let base_image = tokio::runtime::Runtime::new()
            .expect("a Tokio runtime can be created")
            .block_on(cache.fetch_base(&Os::Builtin, &RKE2_PACKAGES.map(String::from)))
            .expect("the base image is cached");
        releases::publish_coreos_image(&mirror, &base_image.file)
    };
    releases::publish_okd_tools(&mirror);
    let cluster_file = json!({
        "name": "lab",
        "distro": "okd",
        "network": { "egress": false },
        "mirrors": mirror.mirrors(&["github.com", &coreos_image.host]),
        "pools": { "control-plane": { "cpus": 2, "memory": "4G" }, "worker": { "cpus": 1, "memory": "2G" } },
    });
    let kprov = Kprov::default()
        .env("KPROV_CACHE", cache_directory.path())
        .env(installer::IMAGE_SHA256_VARIABLE, coreos_image.sha256)
        .with_file(&cluster_file.to_string());
    kprov.run_with_progress(&["up"]);

    assert_eq!(kprov.list_ready_nodes(), ["lab-control-plane-1", "lab-worker-1"]);
    assert!(!kprov.json(&["status"])["machines"].to_string().contains("bootstrap"));
    let output = kprov.run(&["up"]);
    assert!(!format!("{output:?}").contains("canary"));
    let console_url = "https://console-openshift-console.apps.lab.k8s.test";
    assert!(output.stdout.contains(console_url), "{output:?}");
    assert_eq!(run_in_guest(&kprov, "worker-1", "cat /etc/fake-distro/role"), "worker");
    assert_eq!(run_in_guest(&kprov, "worker-1", "whoami"), "core\n");
    assert_eq!(run_in_guest(&kprov, "lb-1", "sudo find / -xdev -name '*.ign'"), "");

    assert!(!kprov.run(&["stop"]).stderr.contains("forcing power-off"));
    kprov.run_with_progress(&["start"]);
    run_in_guest(
        &kprov,
        "control-plane-1",
        "sudo ln -s /bin/true /usr/local/bin/cluster-backup.sh",
    );
    kprov.run_with_progress(&["up", "--set", &format!("version={}", cluster::NEXT_VERSION)]);
    let cluster_version = kprov.get("clusterversion version");
    assert_eq!(
        cluster_version["status"]["history"][0]["version"],
        cluster::NEXT_VERSION
    );
    kprov.assert_down_leaves_nothing();
}
