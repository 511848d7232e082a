//! SIGKILL during the steps of `up`, on QEMU.

use std::time::Duration;

use kprov_test_harness::Kprov;

#[test]
#[ignore = "needs QEMU, and takes minutes"]
fn up_finishes_after_kills_during_boot_init_and_join() {
    let kprov = Kprov::default().with_file("name: lab\nnetwork: { egress: false }");
    for step in [
        "connect to lab-worker-1",
        "launch lab-control-plane-1",
        "init lab-control-plane-1",
        "join lab-worker-1",
    ] {
        kprov.kill_during(&["up"], step, Duration::from_secs(1));
    }
    kprov.run_with_progress(&["up"]);
    assert_eq!(kprov.list_ready_nodes().len(), 2);
    kprov.assert_down_leaves_nothing();
}
