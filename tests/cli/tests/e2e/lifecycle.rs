//! Snapshots, crashes and older releases, on QEMU.

use std::path::PathBuf;
use std::time::SystemTime;

use kprov_test_harness::{Kprov, Netns, Signal, copy_test_cache, get_built_path, get_test_cache};
use serde_json::{Value, json};

const CLUSTER_FILE: &str = "name: lab\nnetwork: { egress: false }\npools: { worker: { cpus: 1 } }\n";
const NODES: [&str; 2] = ["lab-control-plane-1", "lab-worker-1"];

#[test]
#[ignore = "needs QEMU, and takes minutes"]
fn a_cluster_restores_a_snapshot_and_restarts_after_a_crash_without_its_cache() {
    let cache = copy_test_cache();
    let crash_once = "commands: ['[ -e /crashed ] || { touch /crashed; sync; reboot -ff; }']";
    let kprov = Kprov::default()
        .with_file(&format!("{CLUSTER_FILE}{crash_once}"))
        .env("KPROV_CACHE", cache.path());
    kprov.run_with_progress(&["up"]);
    assert_nodes_have_distinct_identities(&kprov);
    kprov.load_busybox();
    kprov.run_with_claim("before", NODES[1], "echo before >/data/file; sync");
    kprov.run_with_progress(&["snapshot", "save", "one"]);
    kprov.run_with_claim("after", NODES[1], "echo after >>/data/file");
    kprov.run_with_progress(&["snapshot", "restore", "one", "--yes"]);

    assert_eq!(kprov.kubectl("get pods -o name"), "pod/before\n");
    let read_host_time = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let request_time = read_host_time();
    let guest_time = kprov.run(&["ssh", NODES[1], "--", "date +%s"]).stdout;
    let response_time = read_host_time();
    assert!((request_time - 2..=response_time + 2).contains(&guest_time.trim().parse().unwrap()));
    kprov.run_with_progress(&["clone", "copy"]);
    let clone_kubeconfig = kprov.run(&["--name", "copy", "kubeconfig", "--path"]).stdout;
    assert_eq!(
        kprov.kubectl(&format!("--kubeconfig {} get pods -o name", clone_kubeconfig.trim())),
        "pod/before\n"
    );
    kprov.run(&["--name", "copy", "down", "--yes"]);

    for node in NODES {
        kprov.signal(node, Signal::KILL);
    }
    cache.close().unwrap();
    kprov.run_with_progress(&["start"]);
    assert_eq!(kprov.run_with_claim("reader", NODES[1], "cat /data/file"), "before\n");
}

fn assert_nodes_have_distinct_identities(kprov: &Kprov) {
    let status = kprov.json(&["status"]);
    assert_eq!(status["ready"], true);
    let nodes = kprov.items("nodes");
    for (index, node) in nodes.iter().enumerate() {
        assert_eq!(
            node["status"]["addresses"][0]["address"],
            status["machines"][index]["address"]
        );
    }
    for field in ["machineID", "systemUUID"] {
        assert_ne!(
            nodes[0]["status"]["nodeInfo"][field],
            nodes[1]["status"]["nodeInfo"][field]
        );
    }
    let script = "cat /etc/ssh/ssh_host_ed25519_key.pub";
    let read_host_key = |node: &str| kprov.run(&["ssh", node, "--", script]).stdout;
    assert_ne!(read_host_key(NODES[0]), read_host_key(NODES[1]));
}

fn list_release_programs() -> Vec<PathBuf> {
    let programs = kprov_core::fs::entries(&get_test_cache().join("releases/bin")).unwrap();
    assert!(!programs.is_empty());
    programs
}

fn create_single_node_cluster() -> Kprov {
    Kprov::default().with_file(&CLUSTER_FILE.replace("cpus: 1", "count: 0"))
}

#[test]
#[ignore = "needs QEMU, and takes minutes"]
fn a_cluster_and_a_snapshot_from_each_release_converge_to_an_empty_plan() {
    for release in list_release_programs() {
        let old = create_single_node_cluster().with_program(&release);
        old.run_with_progress(&["up"]);
        old.run_with_progress(&["snapshot", "save", "old"]);
        let read_boot_id = ["ssh", "control-plane-1", "--", "cat /proc/sys/kernel/random/boot_id"];
        let boot_id = old.run(&read_boot_id).stdout;
        let kprov = old.with_program(get_built_path("kprov"));
        kprov.run_with_progress(&["up"]);
        kprov.kubectl("create namespace newer");
        kprov.run_with_progress(&["snapshot", "restore", "old", "--yes"]);
        assert_eq!(kprov.run(&read_boot_id).stdout, boot_id);
        assert!(!kprov.kubectl("get namespaces").contains("newer"));
        // The snapshot has that release's configuration script.
        let actions = kprov.json(&["up"])["actions"].take();
        let is_harmless = |action: &Value| action["verb"] == "configure" || action["verb"] == "verify";
        assert!(actions.as_array().unwrap().iter().all(is_harmless), "{actions}");
        assert_eq!(kprov.json(&["plan"])["actions"], json!([]), "{release:?}");
        kprov.assert_down_leaves_nothing();
    }
}

#[test]
#[ignore = "needs root and QEMU, and takes minutes"]
fn a_bundle_from_each_release_creates_its_cluster_offline() {
    for release in list_release_programs() {
        let old = create_single_node_cluster().with_program(&release);
        old.run_with_progress(&["bundle"]);
        let netns = Netns::default();
        let kprov = create_single_node_cluster().with_wrapper(netns.wrapper());
        let kprov = kprov.env("KPROV_CACHE", old.dir().join("empty"));
        kprov.run_with_progress(&["up", "--bundle", &old.dir().join("kprov-bundle.tar").to_string_lossy()]);
        assert_eq!(kprov.json(&["plan"])["actions"], json!([]), "{release:?}");
        assert_eq!(kprov.json(&["status"])["ready"], true);
    }
}
