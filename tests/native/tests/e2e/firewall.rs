//! Guests whose own firewall is enabled.

use kprov_test_harness::{CommandOutput, NativeCluster};

/// `up` itself verifies DNS and traffic between pods on different nodes.
#[test]
#[ignore = "needs root and the scenarios' images, and takes minutes"]
fn a_cluster_works_behind_ufw_which_still_blocks_other_ports() {
    let cluster = NativeCluster::new("packages: [ufw]");
    cluster.run(&["up", "--until", "reachable"]);
    for machine in ["lab-control-plane-1", "lab-worker-1"] {
        cluster.run(&["ssh", machine, "--", "sudo ufw allow ssh && sudo ufw --force enable"]);
    }
    cluster.run_with_progress(&["up"]);
    let worker = cluster.json(&["status"])["machines"][1]["address"].take();
    let kubelet = format!("https://{}:10250/healthz", worker.as_str().unwrap());
    let mut curl = cluster.build_host_command("curl");
    curl.args(["--noproxy", "*", "--insecure", "--max-time", "3", &kubelet]);
    // 28 is curl's code for a timeout.
    CommandOutput::of(&mut curl).assert_exit_code(28);
}
