//! A damaged snapshot replaces nothing.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use kprov_backend_qemu::Qemu;
use kprov_core::provider::{Config, Power, Snapshot, SnapshotIntegrity};
use kprov_core::{Backend, ErrorKind, fs};
use kprov_test_harness::{build_tool_command, run};
use kprov_test_qemu::TestCluster;
use serde_json::{Value, json};

use crate::create_cluster;

const SAVED_BYTE: u8 = 1;
const LIVE_BYTE: u8 = 2;

/// Runs qemu-io's `read` or `write` with a pattern. `read` fails if the disk has other content.
fn access_disk(cluster: &TestCluster, command: &str, byte: u8) {
    let flags: &[&str] = if command == "read" { &["-r", "-U"] } else { &[] };
    let disk = cluster.get_machine_directory("one").join("disk0.qcow2");
    run(build_tool_command("qemu-io")
        .args(flags)
        .args(["-c", &format!("{command} -P {byte} 2M 1M")])
        .arg(disk));
}

/// Saves a snapshot that has `SAVED_BYTE`, and leaves the machine paused with `LIVE_BYTE`.
fn save_and_modify(cluster: &TestCluster) -> (Snapshot, PathBuf) {
    let machine = cluster
        .expect_ok(cluster.provider.ensure_machine(cluster.build_machine_spec("one")))
        .machine;
    let snapshot = Snapshot {
        machine: machine.clone(),
        name: "a".to_owned(),
    };
    access_disk(cluster, "write", SAVED_BYTE);
    cluster.expect_ok(cluster.provider.set_power(machine.clone(), Power::Paused));
    cluster.expect_ok(cluster.provider.save_snapshot(snapshot.clone(), true));
    cluster.expect_ok(cluster.provider.set_power(machine.clone(), Power::Off));
    access_disk(cluster, "write", LIVE_BYTE);
    cluster.expect_ok(cluster.provider.set_power(machine, Power::Paused));
    (snapshot, cluster.get_machine_directory("one").join("snapshots/61"))
}

fn truncate_file(path: &Path) {
    let file = File::options().write(true).open(path).unwrap();
    file.set_len(file.metadata().unwrap().len() * 3 / 4).unwrap();
}

fn flip_byte(path: &Path) {
    let offset = path.metadata().unwrap().len() * 3 / 4;
    let byte = std::fs::read(path).unwrap()[offset as usize];
    File::options()
        .write(true)
        .open(path)
        .unwrap()
        .write_all_at(&[!byte], offset)
        .unwrap();
}

fn clear_file(path: &Path) {
    std::fs::write(path, "").unwrap();
}

fn remove_file(path: &Path) {
    fs::remove(path).unwrap();
}

fn edit_record(directory: &Path, edit: impl FnOnce(&mut Value)) {
    let file = directory.join("machine.json");
    let mut record: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    edit(&mut record);
    std::fs::write(file, record.to_string()).unwrap();
}

/// Applies each of `corruptions` to the disk and to the memory, and then restores the intact snapshot.
fn assert_damage_is_detected(cluster: &TestCluster, snapshot: &Snapshot, directory: &Path, corruptions: &[fn(&Path)]) {
    let provider = &cluster.provider;
    let qemu = cluster.get_process("guest=one");
    let clone = cluster.get_machine_ref("clone");
    for name in ["disk0.qcow2", "memory"] {
        let file = directory.join(name);
        let content = std::fs::read(&file).unwrap();
        for corrupt in corruptions {
            corrupt(&file);
            match cluster.block_on(provider.verify_snapshot(snapshot.clone())) {
                Ok(SnapshotIntegrity::MemoryDamaged(_)) if name == "memory" => {}
                Err(error) if name != "memory" && error.message.contains(name) => {
                    cluster
                        .block_on(provider.restore_snapshot_disks(snapshot.clone()))
                        .unwrap_err();
                }
                other => panic!("damage to {name} gave {other:?}"),
            }
            assert_eq!(
                cluster
                    .block_on(provider.restore_snapshot(snapshot.clone()))
                    .unwrap_err()
                    .kind,
                ErrorKind::Failed
            );
            cluster
                .block_on(provider.clone_machine(snapshot.clone(), clone.clone()))
                .unwrap_err();
            assert_eq!(cluster.get_process("guest=one"), qemu);
            assert_eq!(cluster.get_power("clone"), None);
            access_disk(cluster, "read", LIVE_BYTE);
            std::fs::write(&file, &content).unwrap();
        }
    }
    assert_eq!(
        cluster.expect_ok(provider.verify_snapshot(snapshot.clone())),
        SnapshotIntegrity::Intact
    );
    cluster.expect_ok(provider.restore_snapshot(snapshot.clone()));
    assert_eq!(cluster.get_power("one"), Some(Power::Paused));
    access_disk(cluster, "read", SAVED_BYTE);
}

#[test]
#[ignore = "needs QEMU"]
fn a_damaged_snapshot_is_refused_while_the_machine_is_intact() {
    let cluster = create_cluster();
    let (snapshot, directory) = save_and_modify(&cluster);
    assert_damage_is_detected(
        &cluster,
        &snapshot,
        &directory,
        &[truncate_file, flip_byte, clear_file, remove_file],
    );
    truncate_file(&cluster.get_machine_directory("one").join("seed.iso"));
    assert!(
        cluster
            .block_on(cluster.provider.verify_snapshot(snapshot))
            .unwrap_err()
            .message
            .contains("seed.iso")
    );
}

#[test]
#[ignore = "needs QEMU"]
fn a_snapshot_without_a_manifest_is_checked_by_its_structure() {
    let cluster = create_cluster();
    let (snapshot, directory) = save_and_modify(&cluster);
    remove_file(&directory.join("manifest.json"));
    let mut machine_type = None;
    edit_record(&directory, |record| {
        machine_type = record.as_object_mut().unwrap().remove("machine_type")
    });
    assert_damage_is_detected(&cluster, &snapshot, &directory, &[truncate_file, clear_file]);
    edit_record(&cluster.get_machine_directory("one"), |record| {
        assert_eq!(Some(&record["machine_type"]), machine_type.as_ref())
    });
}

#[test]
#[ignore = "needs QEMU"]
fn the_disks_are_restored_without_damaged_memory() {
    let cluster = create_cluster();
    let (snapshot, directory) = save_and_modify(&cluster);
    truncate_file(&directory.join("memory"));
    cluster.expect_ok(cluster.provider.restore_snapshot_disks(snapshot));
    assert_eq!(cluster.get_power("one"), Some(Power::Off));
    access_disk(&cluster, "read", SAVED_BYTE);
}

#[test]
#[ignore = "needs QEMU"]
fn memory_that_does_not_load_leaves_the_machine_off_on_the_saved_disks() {
    let cluster = create_cluster();
    let with_vga = Qemu::default()
        .configure(Config {
            settings: json!({ "vga": true }),
            ..cluster.get_config()
        })
        .unwrap();
    let machine = cluster
        .expect_ok(cluster.provider.ensure_machine(cluster.build_machine_spec("one")))
        .machine;
    let snapshot = Snapshot {
        machine: machine.clone(),
        name: "a".to_owned(),
    };
    access_disk(&cluster, "write", SAVED_BYTE);
    cluster.expect_ok(with_vga.set_power(machine.clone(), Power::Paused));
    cluster.expect_ok(with_vga.save_snapshot(snapshot.clone(), true));
    cluster.expect_ok(with_vga.set_power(machine.clone(), Power::Off));
    access_disk(&cluster, "write", LIVE_BYTE);

    assert_eq!(
        cluster
            .block_on(cluster.provider.restore_snapshot(snapshot))
            .unwrap_err()
            .kind,
        ErrorKind::Failed
    );
    assert_eq!(cluster.get_power("one"), Some(Power::Off));
    access_disk(&cluster, "read", SAVED_BYTE);
    cluster.expect_ok(cluster.provider.set_power(machine, Power::On));
}

#[test]
#[ignore = "needs QEMU"]
fn the_versioned_machine_type_is_recorded_and_reused() {
    let cluster = create_cluster();
    cluster.start_machine(cluster.build_machine_spec("one"), Power::Paused);
    cluster.expect_ok(cluster.provider.set_power(cluster.get_machine_ref("one"), Power::Off));
    // As after an upgrade of QEMU, the recorded type is older than the one that `q35` resolves to.
    edit_record(&cluster.get_machine_directory("one"), |record| {
        assert!(
            record["machine_type"].as_str().unwrap().starts_with("pc-q35-"),
            "{record}"
        );
        record["machine_type"] = json!("pc-q35-7.1");
    });
    cluster.start_machine(cluster.build_machine_spec("one"), Power::Paused);
    let snapshot = Snapshot {
        machine: cluster.get_machine_ref("one"),
        name: "a".to_owned(),
    };
    cluster.expect_ok(cluster.provider.save_snapshot(snapshot.clone(), true));
    cluster.expect_ok(
        cluster
            .provider
            .clone_machine(snapshot, cluster.get_machine_ref("clone")),
    );
    assert_eq!(cluster.list_processes("type=pc-q35-7.1").len(), 2);
}

#[test]
#[ignore = "needs QEMU"]
fn memory_round_trips_without_a_deprecation_warning() {
    let cluster = create_cluster();
    let (snapshot, directory) = save_and_modify(&cluster);
    let assert_no_deprecation = || {
        let log = std::fs::read_to_string(cluster.get_machine_directory("one").join("qemu.log")).unwrap();
        assert!(!log.contains("deprecated"), "{log}");
    };
    cluster.expect_ok(cluster.provider.restore_snapshot(snapshot.clone()));
    assert_no_deprecation();
    let second_snapshot = Snapshot {
        name: "b".to_owned(),
        ..snapshot
    };
    cluster.expect_ok(cluster.provider.save_snapshot(second_snapshot, true));
    assert_no_deprecation();
    // The stream is complete if it ends with the JSON description of the devices.
    for directory in [directory.with_file_name("62"), directory] {
        let stream = std::fs::read(directory.join("memory")).unwrap();
        assert!(stream.starts_with(b"QEVM") && stream.ends_with(b"]}"));
    }
}
