//! PersistentVolumes after the deletion of charts and nodes.

use kprov_test_harness::workload::{BUSYBOX, POD_TIMEOUT};
use kprov_test_harness::{NativeCluster, Power, build_tool_command, run, wait_until};
use serde_json::json;

const WORKER: &str = "lab-worker-1";

#[test]
#[ignore = "needs root and the node image"]
fn a_claim_is_listed_before_its_node_is_removed_and_is_lost_afterwards() {
    let cluster = NativeCluster::new("");
    cluster.run_with_progress(&["up"]);
    let archive = cluster.build_busybox_archive(build_tool_command("busybox").get_program(), BUSYBOX);
    run(build_tool_command("gzip").arg(archive));
    cluster.run(&["image", "load", "busybox.tar.gz"]);
    cluster.run_with_claim("writer", WORKER, "echo data >/data/file");

    cluster.set_power(WORKER, Power::Off);
    let load = cluster.json(&["image", "load", "busybox.tar.gz"]);
    assert_eq!(load, json!({ "nodes": ["lab-control-plane-1"], "skipped": [WORKER] }));
    cluster.run_with_progress(&["start"]);

    let claim_line = "the data of the PersistentVolumeClaim default/data, which is on lab-worker-1";
    cluster
        .try_run(&["down"])
        .assert_exit_code(2)
        .assert_output_contains(claim_line);
    cluster.write_file("pools: { control-plane: {} }");
    let plan = cluster.json(&["plan"]);
    assert_eq!(
        plan["data_loss"],
        json!(["the machine lab-worker-1, with its disks", claim_line])
    );
    assert!(cluster.run(&["plan"]).stdout.contains(claim_line));
    let output = cluster.run(&["up", "--yes"]).assert_output_contains(claim_line);
    assert!(
        output.stdout.contains("kubectl -n default delete pvc data"),
        "{}",
        output.stdout
    );
    wait_until("the claim to be Lost", POD_TIMEOUT, || {
        (cluster.get("pvc data")["status"]["phase"] == "Lost").then_some(())
    });
}

#[test]
#[ignore = "needs root and the node image"]
fn a_file_in_the_volume_of_a_chart_survives_its_removal() {
    let cluster = NativeCluster::new("");
    cluster.run_with_progress(&["up"]);
    cluster.load_busybox();
    let cluster_file = std::fs::read_to_string(cluster.dir().join("kprov.yaml")).unwrap();
    cluster.assert_chart_volume_survives_removal(&cluster_file, WORKER);
}
