//! Three control planes behind a virtual IP.

use kprov_test_harness::NativeCluster;

#[test]
#[ignore = "needs root and the node image"]
fn three_control_planes_accept_writes_while_each_is_lost() {
    let cluster = NativeCluster::new("endpoint: floating\npools: { control-plane: { count: 3 } }");
    cluster.run_with_progress(&["up"]);
    cluster.wait_for_dns_nodes(2);
    for index in 1..=3 {
        cluster.assert_writes_without(&[&format!("lab-control-plane-{index}")]);
    }
}
