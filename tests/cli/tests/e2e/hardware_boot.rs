//! The boot that guests get with KVM and on vSphere, run under emulation. Such a guest costs the emulator several times
//! as much as a marked one, so each test has one.

use kprov_test_harness::Kprov;

/// The QEMU wrapper selects guests by their names.
fn create_fixture(pools: &str) -> Kprov {
    let wrapper = concat!(env!("CARGO_MANIFEST_DIR"), "/tools/qemu-without-emulation-marker");
    Kprov::default().with_file(&format!(
        "name: lab\nnetwork: {{ egress: false }}\nhypervisors: {{ qemu: {{ program: '{wrapper}' }} }}\npools: {pools}"
    ))
}

fn assert_booted_without_marker(kprov: &Kprov, machine: &str, has_serial_port: bool) {
    let ssh = |script: &str| kprov.run(&["ssh", machine, "--", script]).stdout;
    let kernel_arguments = ssh("cat /proc/cmdline");
    assert!(!kernel_arguments.contains("kprov_emulated"), "{kernel_arguments}");
    // The type is 0 if no UART was detected.
    assert_eq!(ssh("sudo cat /sys/class/tty/ttyS0/type") != "0\n", has_serial_port);
    assert_eq!(ssh("systemctl list-units --failed --no-legend"), "");
}

#[test]
#[ignore = "needs QEMU, and takes minutes"]
fn a_guest_without_the_emulation_marker_boots() {
    let kprov = create_fixture("{ unmarked: { role: control-plane } }");
    kprov.run_with_progress(&["up", "--until", "reachable"]);
    assert_booted_without_marker(&kprov, "lab-unmarked-1", true);
}

#[test]
#[ignore = "needs QEMU, and takes minutes"]
fn a_guest_without_the_emulation_marker_or_a_serial_port_joins_a_cluster() {
    let kprov = create_fixture("{ control-plane: {}, unmarked-no-serial: { cpus: 1 } }");
    kprov.run_with_progress(&["up"]);
    assert_eq!(kprov.list_ready_nodes().len(), 2);
    assert_booted_without_marker(&kprov, "lab-unmarked-no-serial-1", false);
}
