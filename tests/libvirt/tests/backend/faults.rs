//! Failures that could destroy foreign data, leak resources or block a cluster.

use std::fs;

use kprov_core::ErrorKind;
use kprov_core::provider::{Demand, Firmware, Inventory, MachineSpec, NetworkSpec, Power};
use kprov_test_libvirt::Libvirtd;
use serde_json::json;

use crate::harness::{Harness, NO_RESOURCES, TestCluster, get_image_id};

#[test]
#[ignore = "needs root and libvirt"]
fn foreign_resources_survive_a_failed_up_and_a_down() {
    let libvirtd = Libvirtd::default();
    let harness = Harness::new(&libvirtd, json!({}));
    libvirtd.create_external_pool_and_network();
    let [dev, same_name, similar_name] =
        [("dev", 1), ("dev", 2), ("dev-2", 3)].map(|(name, subnet)| TestCluster::new(name, subnet));
    let running = harness.create_cluster(&same_name);
    harness.boot_machine(&running);
    harness.create_cluster(&similar_name);
    let before = libvirtd.contents();

    harness.create_cluster(&dev);
    let result = harness.run(harness.provider.ensure_machine(MachineSpec {
        extra_disks_gib: vec![1 << 33],
        ..dev.build_machine_spec(2)
    }));
    assert!(result.is_err(), "qcow2 has no disks of 8 EiB");
    let complete: Vec<bool> = harness
        .run_ok(harness.provider.inventory(Some(dev.owner.id)))
        .machines
        .iter()
        .map(|machine| machine.complete)
        .collect();
    assert_eq!(complete, [true, false]);
    // A copy that libvirt has not scanned yet, whose name has kprov's prefix.
    let backup = format!(
        "/var/lib/libvirt/images/{}/kprov-{}.dev-m-1.disk0.qcow2.bak",
        dev.format_resource_name(),
        dev.owner.id
    );
    let backup = libvirtd.write(&backup, "precious");
    harness.delete_cluster(&dev);

    assert_eq!(fs::read_to_string(&backup).unwrap(), "precious");
    assert_eq!(fs::read_dir(backup.parent().unwrap()).unwrap().count(), 1);
    fs::remove_file(backup).unwrap();
    harness.delete_cluster(&dev);
    assert_eq!(libvirtd.contents(), before);
    assert_eq!(libvirtd.virsh(&format!("domstate {}", running.uuid())), "running");
}

#[test]
#[ignore = "needs root and libvirt"]
fn attached_disks_and_images_in_use_survive() {
    let libvirtd = Libvirtd::default();
    let harness = Harness::new(&libvirtd, json!({}));
    let cluster = TestCluster::new("lab", 1);
    let machine = harness.create_cluster(&cluster);
    fs::remove_file(harness.write_boot_image().file).unwrap();
    assert_eq!(
        harness
            .run(harness.provider.delete_image(get_image_id()))
            .unwrap_err()
            .kind,
        ErrorKind::Conflict
    );
    harness.boot_machine(&machine);

    let canary = format!("/var/lib/libvirt/images/{}/claim", cluster.format_resource_name());
    let content = [7; 4096];
    libvirtd.write(&canary, content);
    libvirtd.virsh(&format!("attach-disk lab-m-1 {canary} vdz --persistent"));
    let image = libvirtd.netns.sh("ls /var/lib/libvirt/images/kprov-images/*.img");
    libvirtd.virsh(&format!(
        "vol-create-as kprov-images theirs 1M --format qcow2 --backing-vol {} --backing-vol-format raw",
        image.trim()
    ));
    harness.delete_cluster(&cluster);
    assert_eq!(fs::read(libvirtd.file(canary)).unwrap(), content);

    assert!(
        harness
            .run(harness.provider.delete_image(get_image_id()))
            .unwrap_err()
            .message
            .contains("theirs depends")
    );
    libvirtd.virsh("vol-delete theirs kprov-images");
    harness.run_ok(harness.provider.delete_image(get_image_id()));
    assert_eq!(libvirtd.virsh("vol-list kprov-images"), "");
}

#[test]
#[ignore = "needs root and libvirt"]
fn down_accepts_any_state() {
    let libvirtd = Libvirtd::default();
    let harness = Harness::new(&libvirtd, json!({}));
    let cluster = TestCluster::new("lab", 1);
    harness.create_cluster(&cluster);
    let manual_changes = [
        (Firmware::Uefi, "start @ --paused; destroy @"),
        (Firmware::Uefi, "start @ --paused; managedsave @"),
        (Firmware::Uefi, "start @ --paused; undefine @ --keep-nvram"),
        (Firmware::Bios, "start @; undefine @"),
        (Firmware::Bios, "snapshot-create-as @ saved"),
        (Firmware::Bios, "undefine @"),
    ];
    for (index, (firmware, commands)) in (2..).zip(manual_changes) {
        let info = harness.run_ok(harness.provider.ensure_machine(MachineSpec {
            firmware,
            ..cluster.build_machine_spec(index)
        }));
        libvirtd.virsh(&commands.replace('@', &info.machine.name));
    }
    libvirtd.virsh(&format!("pool-destroy {}", cluster.format_resource_name()));
    fs::remove_dir_all(libvirtd.file(format!("/var/lib/libvirt/{}.consoles", cluster.format_resource_name()))).unwrap();

    libvirtd.kill();
    let result = harness.run(harness.provider.delete_cluster(cluster.owner.clone()));
    assert_eq!(result.unwrap_err().kind, ErrorKind::Unavailable);
    libvirtd.start();
    harness.delete_cluster(&cluster);
    harness.delete_cluster(&cluster);
    // The NVRAM file remains because of `--keep-nvram`.
    assert_eq!(libvirtd.contents(), ["./qemu/nvram/lab-m-4_VARS.fd"]);
    assert_eq!(harness.run_ok(harness.provider.inventory(None)), Inventory::default());
}

#[test]
#[ignore = "needs root and libvirt"]
fn inaccessible_directory_is_reported() {
    let libvirtd = Libvirtd::default();
    let private_dir = libvirtd.file("closed").display().to_string();
    kprov_core::fs::private_dir(private_dir.as_ref()).unwrap();
    let harness = Harness::new(&libvirtd, json!({ "pool_dir": format!("{private_dir}/pools") }));
    let findings = harness.run_ok(harness.provider.diagnose(Demand::default()));
    assert!(
        findings.iter().any(|finding| finding
            .message
            .contains(&format!("search permission on {private_dir},"))),
        "{findings:?}"
    );

    let machine = harness.create_cluster(&TestCluster::new("lab", 1));
    let error = harness
        .run(harness.provider.set_power(machine.clone(), Power::On))
        .unwrap_err();
    assert!(
        error.message.contains(&private_dir) && error.to_string().contains("chmod o+x"),
        "{error}"
    );
    libvirtd.netns.sh(&format!("chmod o+x {private_dir}"));
    harness.boot_machine(&machine);
}

#[test]
#[ignore = "needs root and libvirt"]
fn used_ranges_are_reported_and_rejected() {
    let libvirtd = Libvirtd::default();
    let harness = Harness::new(&libvirtd, json!({}));
    libvirtd.create_external_pool_and_network();
    libvirtd.virsh("net-destroy default");
    libvirtd
        .netns
        .sh("ip link add office type bridge; ip address add 10.7.3.1/16 dev office; ip link set office up");
    let before = libvirtd.contents();
    let used_ranges = harness.run_ok(harness.provider.describe()).taken_ranges;
    for (range, requested) in [("10.7.0.0/16", "10.7.200.0/24"), ("192.168.122.0/24", "192.168.0.0/16")] {
        assert!(used_ranges.contains(&range.parse().unwrap()), "{used_ranges:?}");
        let network = NetworkSpec {
            cidr: requested.parse().ok(),
            ..TestCluster::new("lab", 1).build_network_spec()
        };
        let error = harness.run(harness.provider.ensure_network(network)).unwrap_err();
        assert!(
            error.kind == ErrorKind::Conflict && error.message.contains(range),
            "{error}"
        );
    }
    assert_eq!(libvirtd.contents(), before);
}

#[test]
#[ignore = "needs root and libvirt"]
fn maximum_length_names_work() {
    let libvirtd = Libvirtd::default();
    let harness = Harness::new(
        &libvirtd,
        json!({ "pool_dir": libvirtd.file("é $x ".repeat(33) + "d") }),
    );
    // The second cluster's domain needs a name that differs from the first's.
    let clusters = [1, 2].map(|subnet| TestCluster::new(&"n".repeat(59), subnet));
    for cluster in &clusters {
        harness.boot_machine(&harness.create_cluster(cluster));
    }
    for cluster in &clusters {
        harness.delete_cluster(cluster);
    }
    assert_eq!(libvirtd.contents(), NO_RESOURCES);
}
