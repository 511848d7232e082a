//! One cluster on QEMU, from `up` to `down`. `up` itself verifies DNS and traffic between pods.
//!
//! Emulation is slow, so the cluster has one node. Assertions that need no VM belong in `tests/native`, and those that
//! need several VMs in the `e2e` scenarios.

use kprov_test_harness::Kprov;
use serde_json::json;

const CLUSTER_FILE: &str = "name: lab\nnetwork: { egress: false }\npools: { worker: { count: 0 } }\n";
const CONTROL_PLANE: &str = "lab-control-plane-1";

#[test]
#[ignore = "needs QEMU and the baked image, and takes minutes"]
fn up_is_idempotent_and_down_leaves_only_the_image() {
    let kprov = Kprov::default().with_file(CLUSTER_FILE);
    kprov.run_with_progress(&["up"]);
    assert_eq!(kprov.list_ready_nodes(), [CONTROL_PLANE]);
    assert_eq!(kprov.json(&["status"])["ready"], true);
    assert_networkd_keeps_foreign_routing(&kprov);
    assert_eq!(kprov.json(&["up"])["actions"], json!([]));
    assert_eq!(kprov.count_restarts(), 0);

    kprov.assert_down_leaves_nothing();
    let output = kprov.json(&["image", "list"]);
    let images = output["images"].as_array().unwrap();
    assert!(images.iter().any(|image| image["kind"] == "baked"), "{output}");
}

/// A restart of systemd-networkd would otherwise remove the routes and rules of the overlay and of a CNI.
fn assert_networkd_keeps_foreign_routing(kprov: &Kprov) {
    let script = "cat /etc/systemd/networkd.conf.d/*.conf";
    let config = kprov.run(&["ssh", CONTROL_PLANE, "--", script]).stdout;
    for setting in ["ManageForeignRoutes=no", "ManageForeignRoutingPolicyRules=no"] {
        assert!(config.contains(setting), "{setting} is not in:\n{config}");
    }
}
