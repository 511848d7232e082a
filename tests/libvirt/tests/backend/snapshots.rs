//! Saving, verifying and restoring snapshots.

use std::os::unix::fs::FileExt;

use kprov_core::ErrorKind;
use kprov_core::provider::{Firmware, MachineRef, MachineSpec, Power, Snapshot, SnapshotIntegrity};
use kprov_test_libvirt::Libvirtd;
use serde_json::json;

use crate::harness::{Harness, NO_RESOURCES, TestCluster};

fn build_snapshot(machine: &MachineRef, name: &str) -> Snapshot {
    Snapshot {
        machine: machine.clone(),
        name: name.to_owned(),
    }
}

#[test]
#[ignore = "needs root and libvirt"]
fn disks_and_memory_are_restored() {
    let libvirtd = Libvirtd::default();
    let harness = Harness::new(&libvirtd, json!({}));
    let cluster = TestCluster::new("lab", 1);
    let machine = harness.create_cluster(&cluster);
    let disk = format!(
        "/var/lib/libvirt/images/{}/kprov-{}.lab-m-1.disk0.qcow2",
        cluster.format_resource_name(),
        cluster.owner.id
    );
    let access_disk = |verb: &str, byte: u8| {
        libvirtd
            .netns
            .sh(&format!("qemu-io -c '{verb} -P {byte} 2M 4k' {disk}"))
    };
    let restore_and_get_power = |name: &str| {
        harness.run_ok(harness.provider.restore_snapshot(build_snapshot(&machine, name)));
        harness.run_ok(harness.provider.inventory(None)).machines[0].power
    };

    // To qemu-img, `1` is also the index of the first snapshot.
    for (byte, name) in [(1, "cold"), (2, "1")] {
        access_disk("write", byte);
        harness.run_ok(harness.provider.save_snapshot(build_snapshot(&machine, name), false));
    }
    access_disk("write", 3);
    harness.boot_machine(&machine);
    harness.run_ok(harness.provider.set_power(machine.clone(), Power::Paused));
    harness.run_ok(
        harness
            .provider
            .save_snapshot(build_snapshot(&machine, "warm / é"), true),
    );
    harness.run_ok(harness.provider.save_snapshot(build_snapshot(&machine, "disks"), false));
    libvirtd.virsh("snapshot-create-as lab-m-1 theirs; managedsave lab-m-1");
    assert_eq!(
        harness.run_ok(harness.provider.inventory(None)).machines[0].snapshots,
        ["1", "cold", "disks", "warm / é"]
    );

    for (byte, name) in [(2, "1"), (3, "disks"), (1, "cold")] {
        assert_eq!(restore_and_get_power(name), Power::Off);
        access_disk("read", byte);
    }
    assert_eq!(restore_and_get_power("warm / é"), Power::Paused);
    // The end of the boot sector, which is in memory only after a boot.
    assert!(
        libvirtd
            .virsh("qemu-monitor-command lab-m-1 --hmp 'xp /2xb 0x7dfe'")
            .ends_with("0x55 0xaa")
    );
    harness.delete_cluster(&cluster);
    assert_eq!(libvirtd.contents(), NO_RESOURCES);
}

#[test]
#[ignore = "needs root and libvirt"]
fn unsupported_snapshots_are_rejected() {
    let libvirtd = Libvirtd::default();
    let harness = Harness::new(&libvirtd, json!({}));
    let cluster = TestCluster::new("lab", 1);
    let with_claim = harness.create_cluster(&cluster);
    libvirtd.virsh(&format!(
        "vol-create-as {0} claim 1M --format qcow2; \
         attach-disk lab-m-1 /var/lib/libvirt/images/{0}/claim vdz --subdriver qcow2 --config",
        cluster.format_resource_name()
    ));
    let uefi = harness
        .run_ok(harness.provider.ensure_machine(MachineSpec {
            firmware: Firmware::Uefi,
            ..cluster.build_machine_spec(2)
        }))
        .machine;
    harness.run_ok(harness.provider.set_power(uefi.clone(), Power::Paused));

    for (machine, kind, expected_text) in [
        (with_claim, ErrorKind::Conflict, "vdz"),
        (uefi, ErrorKind::Unsupported, "UEFI"),
    ] {
        let error = harness
            .run(harness.provider.save_snapshot(build_snapshot(&machine, "first"), true))
            .unwrap_err();
        assert!(
            error.kind == kind && error.message.contains(expected_text) && error.fix.is_some(),
            "{error}"
        );
    }
    assert!(
        harness
            .run_ok(harness.provider.inventory(None))
            .machines
            .iter()
            .all(|machine| machine.snapshots.is_empty())
    );
}

#[test]
#[ignore = "needs root and libvirt"]
fn corruption_is_detected_before_a_restore_and_unloadable_memory_is_skipped() {
    let libvirtd = Libvirtd::default();
    let harness = Harness::new(&libvirtd, json!({}));
    let cluster = TestCluster::new("lab", 1);
    let machine = harness.create_cluster(&cluster);
    let provider = &harness.provider;
    let disk = format!(
        "/var/lib/libvirt/images/{}/kprov-{}.lab-m-1.disk0.qcow2",
        cluster.format_resource_name(),
        cluster.owner.id
    );
    let access_disk = |verb: &str, byte: u8| {
        libvirtd
            .netns
            .sh(&format!("qemu-io -c '{verb} -P {byte} 2M 4k' {disk}"))
    };
    let get_power = || harness.run_ok(provider.inventory(None)).machines[0].power;
    let snapshot = build_snapshot(&machine, "first");
    access_disk("write", 1);
    harness.run_ok(provider.set_power(machine.clone(), Power::Paused));
    harness.run_ok(provider.save_snapshot(snapshot.clone(), true));
    assert_eq!(
        harness.run_ok(provider.verify_snapshot(snapshot.clone())),
        SnapshotIntegrity::Intact
    );

    let content = std::fs::read(libvirtd.file(&disk)).unwrap();
    let file = std::fs::File::options().write(true).open(libvirtd.file(&disk)).unwrap();
    file.set_len(content.len() as u64 / 2).unwrap();
    assert!(
        harness
            .run(provider.verify_snapshot(snapshot.clone()))
            .unwrap_err()
            .message
            .contains("disk0.qcow2")
    );
    harness.run(provider.restore_snapshot(snapshot.clone())).unwrap_err();
    assert_eq!(get_power(), Power::Paused);
    file.write_all_at(&content, 0).unwrap();

    harness.run_ok(provider.set_power(machine.clone(), Power::Off));
    let memory_offset = content.windows(8).position(|bytes| bytes == b"QEVM\0\0\0\x03").unwrap();
    file.write_all_at(b"XXXX", memory_offset as u64).unwrap();
    assert!(
        !harness
            .run(provider.restore_snapshot(snapshot.clone()))
            .unwrap_err()
            .is_retryable()
    );
    assert_eq!(get_power(), Power::Off);
    access_disk("write", 2);
    harness.run_ok(provider.restore_snapshot_disks(snapshot.clone()));
    access_disk("read", 1);
    assert_eq!(
        libvirtd.virsh("snapshot-list lab-m-1").split_whitespace().last(),
        Some("paused")
    );

    libvirtd.netns.sh(&format!(
        "qemu-img snapshot -d $(qemu-img snapshot -l {disk} | awk 'END {{ print $2 }}') {disk}"
    ));
    assert!(
        harness
            .run(provider.verify_snapshot(snapshot))
            .unwrap_err()
            .message
            .contains("no internal snapshot")
    );
}
