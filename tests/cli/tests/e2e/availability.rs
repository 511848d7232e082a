//! Several control planes behind HAProxy, on native nodes.

use std::time::{Duration, Instant};

use kprov_test_harness::workload::{POD_TIMEOUT, pod};
use kprov_test_harness::{CommandOutput, NativeCluster, wait_until};
use serde_json::json;

const THREE_CONTROL_PLANES: [&str; 3] = ["up", "--set", "pools.control-plane.count=3"];

#[test]
#[ignore = "needs root, and takes minutes"]
fn one_control_plane_scales_to_three_behind_haproxy_replaces_the_first_and_scales_back() {
    let cluster = NativeCluster::new("pools: { control-plane: { count: 1 } }");
    cluster.run_with_progress(&["up"]);
    let get_cluster_uid = || cluster.get("namespace kube-system")["metadata"]["uid"].take();
    let cluster_uid = get_cluster_uid();
    cluster.run_with_progress(&THREE_CONTROL_PLANES);
    cluster.wait_for_dns_nodes(2);
    for index in 1..=3 {
        cluster.assert_writes_without(&[&format!("lab-control-plane-{index}")]);
    }

    cluster.delete_machine("lab-control-plane-1");
    cluster.run_with_progress(&THREE_CONTROL_PLANES);
    assert_eq!(get_cluster_uid(), cluster_uid);
    assert_eq!(cluster.list_ready_nodes().len(), 3);

    cluster.run_with_progress(&["up", "--yes"]);
    assert_eq!(get_cluster_uid(), cluster_uid);
    assert_eq!(cluster.list_ready_nodes(), ["lab-control-plane-1"]);
    cluster.wait_for_dns_nodes(1);
    assert!(cluster.kubectl("get configmaps").contains("written-"));
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn five_control_planes_accept_writes_while_two_are_lost() {
    let cluster = NativeCluster::new("pools: { control-plane: { count: 5 } }");
    cluster.run_with_progress(&["up"]);
    assert_eq!(cluster.list_ready_nodes().len(), 5);
    cluster.assert_writes_without(&["lab-control-plane-1", "lab-control-plane-4"]);
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn the_load_balancer_forwards_ingress_to_the_node_that_serves_it() {
    let cluster = NativeCluster::new("pools: { worker: { count: 2 }, lb: { services: [balancer] } }");
    cluster.run_with_progress(&["up"]);
    cluster.load_busybox();
    let address = cluster.json(&["inventory"])["all"]["hosts"]["lab-lb-1"]["address"].take();
    for node in ["lab-worker-1", "lab-worker-2"] {
        let script = format!("echo {node} >/tmp/index.html; httpd -p 443 -h /tmp; exec httpd -f -p 80 -h /tmp");
        let mut ingress = pod("ingress", node, &script);
        ingress["spec"]["containers"][0]["ports"] = [80, 443]
            .map(|port| json!({ "containerPort": port, "hostPort": port }))
            .into();
        cluster.apply(&[ingress]);
        for port in [80, 443] {
            let mut curl = cluster.build_host_command("curl");
            curl.args([
                "--noproxy",
                "*",
                "--max-time",
                "5",
                &format!("http://{}:{port}", address.as_str().unwrap()),
            ]);
            let is_served = || (CommandOutput::of(&mut curl).stdout.trim() == node).then_some(());
            wait_until(&format!("{node} to answer on port {port}"), POD_TIMEOUT, is_served);
        }
        cluster.kubectl("delete pod ingress");
    }
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn an_upgrade_of_three_control_planes_keeps_the_api_writable() {
    let cluster = NativeCluster::new("pools: { control-plane: { count: 3 } }");
    cluster.run_with_progress(&["up", "--set", "version=1.33"]);
    let mut write = cluster.build_write_command();
    let mut upgrade = cluster.command(&["up", "--set", "version=1.34"]).spawn().unwrap();
    let mut last_write = Instant::now();
    let mut longest_gap = Duration::ZERO;
    while upgrade.try_wait().unwrap().is_none() {
        let is_written = CommandOutput::of(&mut write).code == Some(0);
        longest_gap = longest_gap.max(last_write.elapsed());
        if is_written {
            last_write = Instant::now();
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    assert!(upgrade.wait().unwrap().success());
    eprintln!("the longest interval between two writes was {longest_gap:.1?}");
    assert!(longest_gap < Duration::from_secs(30));
    cluster.assert_kubernetes_minor_version("1.34");
    cluster.wait_for_dns_nodes(2);
}
