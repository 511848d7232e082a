//! Processes that cannot be queried are neither restarted nor duplicated.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;

use kprov_core::provider::{MachineSpec, PortRef, Power, Snapshot};
use kprov_core::{ErrorKind, fs};
use kprov_test_harness::{build_tool_command, run, wait_until};
use kprov_test_qemu::{BROADCAST, RawPort, TIMEOUT, TestCluster, get_legacy_socket_directory, kill_and_wait};
use rustix::process::Signal;

use crate::{HOST_PROGRAM, create_cluster};

const NOBODY_UID: u32 = 65534;

fn start_cluster() -> TestCluster {
    let cluster = create_cluster();
    cluster.start_network(false);
    cluster.start_machine(cluster.build_machine_spec("one"), Power::On);
    cluster
}

fn copy_directory(source: &Path, target: &Path) {
    run(build_tool_command("cp").arg("-a").arg(source).arg(target));
}

fn get_snapshot(cluster: &TestCluster) -> Snapshot {
    Snapshot {
        machine: cluster.get_machine_ref("one"),
        name: "first".to_owned(),
    }
}

/// Asserts that the machine `one` is unknown for `cause`, and that every call that would start it changes nothing.
#[track_caller]
fn assert_unknown(cluster: &TestCluster, cause: &str) {
    let provider = &cluster.provider;
    let processes = cluster.list_processes("");
    let (observation, results) = cluster.block_on(async {
        let (observation, network, power) = tokio::join!(
            provider.observe_cluster(cluster.owner.id),
            provider.ensure_network(cluster.build_network_spec(false)),
            provider.set_power(cluster.get_machine_ref("one"), Power::On),
        );
        (
            observation.unwrap(),
            [
                network.map(drop),
                power,
                provider.save_snapshot(get_snapshot(cluster), true).await,
            ],
        )
    });
    assert!(
        observation
            .inventory
            .machines
            .iter()
            .all(|machine| machine.power == Power::On),
        "{observation:?}"
    );
    for error in results
        .map(Result::unwrap_err)
        .iter()
        .chain([&observation.unknown_power["one"]])
    {
        assert!(
            error.kind == ErrorKind::Conflict && error.message.contains(cause) && error.fix.is_some(),
            "{error}"
        );
    }
    assert_eq!(cluster.list_processes(""), processes);
}

/// Makes the calls of `kprov stop` and `kprov up`.
#[track_caller]
fn assert_restart_recovers(cluster: &TestCluster) {
    cluster.expect_ok(cluster.provider.set_power(cluster.get_machine_ref("one"), Power::Off));
    assert_eq!(cluster.list_processes("guest=one"), []);
    cluster.start_network(false);
    cluster.expect_ok(cluster.provider.set_power(cluster.get_machine_ref("one"), Power::On));
    let observation = cluster.expect_ok(cluster.provider.observe_cluster(cluster.owner.id));
    assert!(
        observation.unknown_power.is_empty() && observation.inventory.networks[0].ready,
        "{observation:?}"
    );
    assert_eq!(cluster.list_processes("").len(), 3);
}

/// Asserts that the switch has a connection to each of `qemu_count` QEMUs.
#[track_caller]
fn assert_switch_connects(cluster: &TestCluster, qemu_count: usize) {
    let descriptors = fs::entries(Path::new(&format!("/proc/{}/fd", cluster.get_process("switch")))).unwrap();
    let targets = descriptors.iter().filter_map(|descriptor| descriptor.read_link().ok());
    let socket_count = targets
        .filter(|target| target.to_string_lossy().starts_with("socket:"))
        .count();
    assert!(
        socket_count > qemu_count,
        "the switch has {socket_count} sockets, of which one listens"
    );
}

#[test]
#[ignore = "needs QEMU"]
fn deleted_sockets_make_a_machine_unknown() {
    let cluster = start_cluster();
    assert!(!get_legacy_socket_directory(cluster.owner.id).exists());
    fs::remove(&cluster.get_cluster_directory().join("sockets")).unwrap();
    assert_unknown(&cluster, "does not exist");
    assert_restart_recovers(&cluster);
}

#[test]
#[ignore = "needs QEMU"]
fn a_process_stopped_by_a_signal_is_not_replaced() {
    let cluster = start_cluster();
    let processes = cluster.list_processes("");
    for daemon in ["switch", "uplink"] {
        rustix::process::kill_process(cluster.get_process(daemon), Signal::STOP).unwrap();
        assert!(!cluster.is_network_ready());
        let error = cluster
            .block_on(cluster.provider.ensure_network(cluster.build_network_spec(false)))
            .unwrap_err();
        assert!(
            error.message.contains(daemon) && error.message.contains("stopped by a signal"),
            "{error}"
        );
        rustix::process::kill_process(cluster.get_process(daemon), Signal::CONT).unwrap();
    }
    cluster.start_network(false);
    assert_eq!(cluster.list_processes(""), processes);

    for pid in processes {
        rustix::process::kill_process(pid, Signal::STOP).unwrap();
    }
    assert_unknown(&cluster, "stopped by a signal");
    assert_restart_recovers(&cluster);
}

#[test]
#[ignore = "needs root and QEMU"]
fn a_process_of_another_user_is_neither_replaced_nor_signalled() {
    let cluster = start_cluster();
    kill_and_wait(cluster.get_process("guest=one"));
    let lock = File::open(cluster.get_machine_directory("one").join("qemu.lock")).unwrap();
    lock.lock().unwrap();
    let mut qemu = build_tool_command("qemu-system-x86_64");
    qemu.args(["-nodefaults", "-display", "none", "-machine", "none"])
        .current_dir("/");
    let mut foreign = qemu.uid(NOBODY_UID).stdin(lock).spawn().unwrap();
    drop(qemu);

    assert_unknown(&cluster, "UID 65534");
    let power_off = cluster.block_on(cluster.provider.set_power(cluster.get_machine_ref("one"), Power::Off));
    let exit_status = foreign.try_wait().unwrap();
    foreign.kill().and_then(|()| foreign.wait()).unwrap();
    assert!(power_off.is_err() && exit_status.is_none());
    assert_restart_recovers(&cluster);
}

#[test]
#[ignore = "needs QEMU"]
fn a_copy_never_affects_the_original() {
    let original = start_cluster();
    let processes = original.list_processes("");
    let copies = ["-a", "-al"].map(|flags| {
        original.relocate(HOST_PROGRAM, |source, target| {
            run(build_tool_command("cp").arg(flags).arg(source).arg(target));
        })
    });
    for copy in &copies {
        assert_unknown(copy, "another copy of KPROV_HOME");
        let port = PortRef {
            machine: copy.get_machine_ref("one"),
            address: TestCluster::get_address(9),
            port: 22,
        };
        assert_eq!(
            copy.block_on(copy.provider.route(port)).unwrap_err().kind,
            ErrorKind::Conflict
        );
        copy.block_on(copy.provider.set_power(copy.get_machine_ref("one"), Power::Off))
            .unwrap_err();
        copy.expect_ok(copy.provider.delete_machine(copy.get_machine_ref("one")));
        copy.expect_ok(copy.provider.delete_cluster(copy.owner.clone()));
        assert!(!copy.get_cluster_directory().exists());
        assert_eq!(original.list_processes(""), processes);
        assert!(
            original.is_network_ready()
                && original
                    .expect_ok(original.provider.observe_cluster(original.owner.id))
                    .unknown_power
                    .is_empty()
        );
    }
    drop(original);
}

#[test]
#[ignore = "needs QEMU"]
fn a_move_to_another_file_system_is_not_duplicated_and_leaves_no_process() {
    for should_restart in [true, false] {
        let original = start_cluster();
        let moved = original.relocate(HOST_PROGRAM, copy_directory);
        fs::remove(&original.get_config().data_dir).unwrap();
        assert_unknown(&moved, "uses deleted files");
        if should_restart {
            assert_restart_recovers(&moved);
        }
        moved.expect_ok(moved.provider.delete_cluster(moved.owner.clone()));
        assert_eq!(moved.list_processes(""), []);
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_backup_restored_over_a_running_cluster_is_not_duplicated() {
    let cluster = create_cluster();
    cluster.start_network(false);
    let data = cluster.get_config().data_dir;
    let backup = cluster.directory.path().join("backup");
    copy_directory(&data, &backup);
    let spec: MachineSpec = cluster.build_machine_spec("one");
    cluster.start_machine(spec.clone(), Power::On);

    // rsync replaces only the files that differ.
    let disk = cluster.get_machine_directory("one").join("disk0.qcow2");
    std::fs::copy(&disk, cluster.directory.path().join("disk")).unwrap();
    std::fs::rename(cluster.directory.path().join("disk"), disk).unwrap();
    assert_unknown(&cluster, "uses deleted files");

    // The backup is older than the machine.
    fs::remove(&data).unwrap();
    copy_directory(&backup, &data);
    assert!(
        cluster
            .expect_ok(cluster.provider.observe_cluster(cluster.owner.id))
            .unknown_power
            .contains_key("one")
    );
    assert_eq!(
        cluster
            .block_on(cluster.provider.ensure_machine(spec))
            .unwrap_err()
            .kind,
        ErrorKind::Conflict
    );
    cluster.expect_ok(cluster.provider.set_power(cluster.get_machine_ref("one"), Power::Off));
    assert_eq!(cluster.list_processes("guest=one"), []);
}

#[test]
#[ignore = "needs QEMU"]
fn a_renamed_directory_keeps_its_processes_and_scales_up() {
    let original = start_cluster();
    let processes = original.list_processes("");
    let renamed = original.relocate(HOST_PROGRAM, |source, target| std::fs::rename(source, target).unwrap());
    renamed.start_network(false);
    renamed.expect_ok(renamed.provider.save_snapshot(get_snapshot(&renamed), true));
    assert_eq!(renamed.list_processes(""), processes);
    renamed.start_machine(renamed.build_machine_spec("two"), Power::On);
    assert_switch_connects(&renamed, 3);
    let [sender, receiver] = [9, 10].map(|last_octet| RawPort::connect(&renamed, last_octet));
    sender.send_text(BROADCAST, "frame");
    assert_eq!(receiver.receive_text(), "frame");
}

#[test]
#[ignore = "needs QEMU"]
fn processes_with_sockets_in_tmp_keep_running() {
    let cluster = start_cluster();
    let cluster_directory = cluster.get_cluster_directory();
    let legacy = get_legacy_socket_directory(cluster.owner.id);
    // kprov 0.1.0 kept the sockets in that directory, and its lock files were empty.
    fs::private_dir(legacy.parent().unwrap()).unwrap();
    std::fs::rename(cluster_directory.join("sockets"), &legacy).unwrap();
    for lock in ["network/switch.lock", "network/uplink.lock", "machines/one/qemu.lock"] {
        std::fs::write(cluster_directory.join(lock), "").unwrap();
    }
    let processes = cluster.list_processes("");
    let copy = cluster.relocate(HOST_PROGRAM, copy_directory);
    copy.expect_ok(copy.provider.delete_cluster(copy.owner.clone()));

    cluster.start_network(false);
    cluster.expect_ok(cluster.provider.save_snapshot(get_snapshot(&cluster), true));
    assert_eq!(cluster.list_processes(""), processes);
    assert_eq!(cluster.get_power("one"), Some(Power::On));
    cluster.start_machine(cluster.build_machine_spec("two"), Power::On);
    assert_switch_connects(&cluster, 3);

    kill_and_wait(cluster.get_process("switch"));
    wait_until("the switch's lock to be released", TIMEOUT, || {
        (!cluster.is_network_ready()).then_some(())
    });
    cluster.start_network(false);
    assert_switch_connects(&cluster, 3);
    drop(cluster);
    assert!(!legacy.exists());
}
