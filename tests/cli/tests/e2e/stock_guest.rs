//! A guest that differs from the built-in OS as stock cloud images do. `kprov-test-prepare` writes its disk.

use kprov_test_harness::workload::pod;
use kprov_test_harness::{Kprov, STOCK_DISK, get_test_cache};
use serde_json::json;

const NODE: &str = "lab-control-plane-1";
const LEAVE_LOGIN_SCRIPT: &str = include_str!("../../../../backend-qemu/src/daemon/leave-login.sh");

#[test]
#[ignore = "needs QEMU and the scenarios' images, and takes minutes"]
fn a_cluster_runs_on_a_stock_guest_with_network_manager_and_apparmor() {
    let file = json!({
        "name": "lab",
        "os": get_test_cache().join(STOCK_DISK),
        "source": "packages",
        "endpoint": "floating",
        "network": { "egress": false },
        "pools": { "control-plane": { "firmware": "bios" } },
    });
    let kprov = Kprov::default().with_file(&file.to_string());
    kprov.run_with_progress(&["up"]);
    assert_eq!(kprov.list_ready_nodes(), [NODE]);

    assert_eq!(run_on_node(&kprov, "find /sys/firmware -maxdepth 1 -name efi"), "");
    let interface = run_on_node(&kprov, "nmcli -g DEVICE,TYPE connection show --active | grep ethernet");
    let (interface, _) = interface.split_once(':').unwrap();
    assert!(interface.starts_with("en"), "{interface}");
    // The node's own address, and the virtual IP.
    let addresses = run_on_node(&kprov, &format!("ip -o -4 address show dev {interface}"));
    assert_eq!(addresses.lines().count(), 2, "{addresses}");
    assert_eq!(
        run_on_node(&kprov, "sudo sshd -T | grep '^persourcepenalties '"),
        "persourcepenalties no\n"
    );

    kprov.load_busybox();
    kprov.apply(&[pod("confined", NODE, "cat /proc/self/attr/current")]);
    assert_eq!(
        kprov.wait_for_pod_log("confined"),
        "cri-containerd.apparmor.d (enforce)\n"
    );
    assert_eq!(kprov.json(&["plan"])["actions"], json!([]));
    assert_daemon_survives_logout(&kprov);
}

fn run_on_node(kprov: &Kprov, script: &str) -> String {
    kprov.run(&["ssh", NODE, "--", script]).stdout
}

/// The guest is the host here, since it has logind. A service of the user's manager replaces a desktop's terminal.
fn assert_daemon_survives_logout(kprov: &Kprov) {
    let script = format!(
        "cat >leave-login.sh <<'END'\n{LEAVE_LOGIN_SCRIPT}END\n{}",
        include_str!("scripts/close-terminal.sh")
    );
    assert_eq!(run_on_node(kprov, &script), "sleep 1001\nyes\n");
}
