//! Power states and isolation in the test backend.

use kprov_test_harness::{NativeCluster, Power, build_tool_command, list_cgroups, run};

const ONE_NODE: &str = "pools: { control-plane: {} }";
const NODE: &str = "lab-control-plane-1";
const SYSCTL_PATTERNS: &str =
    "vm/overcommit_memory kernel/panic* fs/inotify/* fs/file-max fs/nr_open kernel/core_pattern net/ipv4/ip_forward";

fn read_sysctls() -> String {
    run(build_tool_command("sh").args(["-c", &format!("cd /proc/sys; grep . {SYSCTL_PATTERNS}")]))
}

#[test]
#[ignore = "needs root and the node image"]
fn two_clusters_have_independent_power_states_and_persistent_disks() {
    let sysctls = read_sysctls();
    let cluster = NativeCluster::new(ONE_NODE);
    let run_in = |name: &str, arguments: &[&str]| cluster.run(&[&["--name", name], arguments].concat()).stdout;
    let ssh = |name: &str, script: &str| run_in(name, &["ssh", "control-plane-1", "--", script]);
    let get_power = |name: &str| {
        let status = cluster.try_run(&["--name", name, "-o", "json", "status"]).stdout;
        serde_json::from_str::<serde_json::Value>(&status).unwrap()["machines"][0]["power"].take()
    };
    for name in ["lab", "other"] {
        run_in(name, &["up"]);
    }
    let boot_id = ssh("lab", "echo persistent >file; cat /proc/sys/kernel/random/boot_id");

    cluster.set_power(NODE, Power::Paused);
    assert_eq!([get_power("lab"), get_power("other")], ["paused", "on"]);
    cluster.run(&["start"]);
    assert_eq!(ssh("lab", "cat /proc/sys/kernel/random/boot_id"), boot_id);

    cluster.run(&["stop"]);
    assert_eq!([get_power("lab"), get_power("other")], ["off", "on"]);
    cluster.run(&["start"]);
    assert_ne!(ssh("lab", "cat /proc/sys/kernel/random/boot_id"), boot_id);
    assert_eq!(ssh("lab", "cat file"), "persistent\n");

    cluster.run(&["down", "--yes"]);
    assert_eq!(ssh("other", "hostname"), "other-control-plane-1\n");
    assert_eq!(
        cluster.netns().sh("ip -oneline link show type bridge").lines().count(),
        1
    );
    assert_eq!(read_sysctls(), sysctls);

    let host_directory = cluster.host_directory().to_owned();
    assert_ne!(list_cgroups(&host_directory), "");
    drop(cluster);
    assert_eq!(list_cgroups(&host_directory), "");
    assert!(!host_directory.exists());
}
