//! The real distros. The tests need the internet, and OKD's also needs KVM, 48 GiB of memory and an hour.

use kprov_test_harness::Kprov;
use serde_json::json;

#[test]
#[ignore = "needs the internet"]
fn rke2_runs_with_internet() {
    assert_cluster_lifecycle(
        "distro: rke2\nversion: stable\npools: { control-plane: { count: 3 }, worker: {} }",
        4,
    );
}

#[test]
#[ignore = "needs the internet"]
fn okd_runs_with_internet() {
    let pools = "pools: { control-plane: {}, worker: {} }";
    let addons = "addons: { authentication: { htpasswd: { users: 2 } } }";
    assert_cluster_lifecycle(&format!("distro: okd\n{pools}\n{addons}"), 2);
}

#[test]
#[ignore = "needs the internet"]
fn the_built_in_charts_run_with_internet() {
    let addons = "addons: { metallb: {}, ingress: {}, metrics-server: {}, rook: { pool: worker }, logging: {} }";
    let pools = "pools: { worker: { count: 3, memory: 8G, extra_disks: [20G] } }";
    assert_cluster_lifecycle(&format!("network: {{ cni: calico }}\n{pools}\n{addons}"), 4);
}

fn assert_cluster_lifecycle(cluster_file: &str, node_count: usize) {
    let kprov = Kprov::default().with_file(&format!("name: lab\n{cluster_file}"));
    kprov.run_with_progress(&["up"]);
    assert_eq!(kprov.list_ready_nodes().len(), node_count);
    assert_eq!(kprov.json(&["up"])["actions"], json!([]));
    kprov.run_with_progress(&["stop"]);
    kprov.run_with_progress(&["start"]);
    assert_eq!(kprov.list_ready_nodes().len(), node_count);
    kprov.assert_down_leaves_nothing();
}
