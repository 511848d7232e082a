//! How libvirt and QEMU interpret a machine's domain XML.

use std::os::unix::fs::FileExt;

use kprov_core::id::ImageId;
use kprov_core::provider::{BootData, Capture, Firmware, ImageSpec, MachineSize, MachineSpec, Power};
use kprov_test_harness::{build_tool_command, run};
use kprov_test_libvirt::Libvirtd;
use serde_json::json;

use crate::harness::{Harness, TestCluster};

#[track_caller]
fn assert_contains_all(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

#[test]
#[ignore = "needs root and libvirt"]
fn files_are_declared_where_libvirt_labels_them() {
    let libvirtd = Libvirtd::default();
    let harness = Harness::new(&libvirtd, json!({}));
    let cluster = TestCluster::new("lab", 1);
    harness.create_cluster(&cluster);
    let config = r#"{"ignition":{"version":"3.4.0"}}"#;
    let boot = BootData::Ignition {
        config: config.to_owned(),
    };
    let spec = MachineSpec {
        boot,
        firmware: Firmware::Uefi,
        disk_gib: 30,
        extra_disks_gib: vec![5],
        ..cluster.build_machine_spec(2)
    };
    harness.run_ok(harness.provider.ensure_machine(spec.clone()));
    harness.run_ok(harness.provider.set_power(spec.machine, Power::Paused));

    let files = format!(
        "/var/lib/libvirt/images/{}/kprov-{}.lab-m-2",
        cluster.format_resource_name(),
        cluster.owner.id
    );
    let xml = libvirtd.virsh("dumpxml lab-m-2 --inactive");
    let ignition = format!("<entry name='opt/com.coreos/config' file='{files}.config.ign'/>");
    let disk = format!("<source file='{files}.disk0.qcow2'/>");
    assert_contains_all(
        &xml,
        &[
            &ignition,
            &disk,
            "type='qcow2'",
            "<format type='raw'/>",
            "firmware='efi'",
        ],
    );
    for unexpected in ["seclabel", "commandline", "type='volume'"] {
        assert!(!xml.contains(unexpected), "{xml}");
    }
    libvirtd.virsh(&format!(
        "define --validate {}",
        libvirtd.write("again.xml", xml).display()
    ));
    assert_eq!(libvirtd.netns.sh(&format!("cat {files}.config.ign")), config);
    assert_contains_all(
        &libvirtd.virsh("domblkinfo lab-m-2 --all --human"),
        &["30.000 GiB", "5.000 GiB"],
    );
    let command_line = libvirtd.netns.sh("cat /var/log/libvirt/qemu/lab-m-2.log");
    assert_contains_all(
        &command_line,
        &[
            "q35",
            "tcg,tb-size=2047",
            "-cpu Nehalem",
            "family=kprov-emulated",
            "pflash",
        ],
    );
    assert!(!command_line.contains("secure"), "{command_line}");
}

#[test]
#[ignore = "needs root and libvirt"]
fn disk_count_can_exceed_the_root_bus_slots() {
    let libvirtd = Libvirtd::default();
    let harness = Harness::new(&libvirtd, json!({}));
    let cluster = TestCluster::new("lab", 1);
    harness.create_cluster(&cluster);
    let info = harness.run_ok(harness.provider.ensure_machine(MachineSpec {
        extra_disks_gib: vec![1; 27],
        ..cluster.build_machine_spec(2)
    }));
    harness.boot_machine(&info.machine);
    assert_eq!(libvirtd.virsh("domblklist lab-m-2").lines().count(), 29);
}

#[test]
#[ignore = "needs root and libvirt"]
fn exported_image_equals_the_uploaded_one() {
    let libvirtd = Libvirtd::default();
    let harness = Harness::new(&libvirtd, json!({}));
    let cluster = TestCluster::new("lab", 1);
    // Several blocks of data, with a hole of several between them.
    let image = ImageSpec {
        id: ImageId::of(&"large"),
        ..harness.write_boot_image()
    };
    let pattern: Vec<u8> = (0..=250).cycle().take(20 << 20).collect();
    std::fs::File::options()
        .write(true)
        .open(&image.file)
        .unwrap()
        .write_all_at(&pattern, 100 << 20)
        .unwrap();
    harness.run_ok(harness.provider.ensure_image(image.clone()));
    assert!(harness.run_ok(harness.provider.images())[0].bytes.unwrap() < 50 << 20);

    harness.run_ok(harness.provider.ensure_network(cluster.build_network_spec()));
    let machine = harness
        .run_ok(harness.provider.ensure_machine(MachineSpec {
            image: image.id,
            ..cluster.build_machine_spec(1)
        }))
        .machine;
    let exported = libvirtd.file("exported");
    harness.run_ok(harness.provider.capture_image(Capture {
        machine,
        image: ImageId::of(&"baked"),
        export_to: Some(exported.clone()),
    }));
    run(build_tool_command("qemu-img")
        .args(["compare", "-f", "raw", "-F", "qcow2"])
        .args([image.file, exported]));
}

#[test]
#[ignore = "needs root and libvirt"]
fn concurrent_uploads_of_one_image_succeed() {
    let libvirtd = Libvirtd::default();
    let [harness, other] = [(); 2].map(|()| Harness::new(&libvirtd, json!({})));
    let image = harness.write_boot_image();
    harness.run_ok(async {
        tokio::try_join!(
            harness.provider.ensure_image(image.clone()),
            other.provider.ensure_image(image.clone())
        )
    });
    assert_eq!(
        libvirtd.virsh("vol-list kprov-images").lines().count(),
        2,
        "the data and its link"
    );
    harness.boot_machine(&harness.create_cluster(&TestCluster::new("lab", 1)));
}

#[test]
#[ignore = "needs root and libvirt"]
fn autostart_follows_the_setting() {
    let libvirtd = Libvirtd::default();
    let cluster = TestCluster::new("lab", 1);
    let list_autostarted = || libvirtd.virsh("list --all --autostart --name; net-list --all --autostart --name");
    Harness::new(&libvirtd, json!({ "autostart": true })).create_cluster(&cluster);
    assert_eq!(
        list_autostarted().split_whitespace().collect::<Vec<_>>(),
        ["lab-m-1", &cluster.format_resource_name()]
    );

    let harness = Harness::new(&libvirtd, json!({}));
    assert!(!harness.run_ok(harness.provider.inventory(None)).networks[0].ready);
    assert!(
        harness
            .run_ok(harness.provider.ensure_network(cluster.build_network_spec()))
            .ready
    );
    assert_eq!(list_autostarted(), "");
}

#[test]
#[ignore = "needs root and libvirt"]
fn resize_changes_only_the_size() {
    let libvirtd = Libvirtd::default();
    let harness = Harness::new(&libvirtd, json!({}));
    let machine = harness.create_cluster(&TestCluster::new("lab", 1));
    // Another tool's metadata, with mixed content and with names that also occur in the domain XML.
    let metadata = r#"<app>a &amp; <memory>1</memory> b<topology cores="9"/></app>"#;
    libvirtd.virsh(&format!(
        "metadata lab-m-1 urn:other --config --key other --set '{metadata}'"
    ));
    let expected = libvirtd
        .virsh("dumpxml lab-m-1")
        .replace(">65536<", ">131072<")
        .replace(">1</vcpu>", ">3</vcpu>")
        .replace("cores='1'", "cores='3'");

    let size = MachineSize {
        cpus: 3,
        memory_mib: 128,
        disk_gib: 1,
    };
    harness.run_ok(harness.provider.resize_machine(machine, size));
    assert_eq!(libvirtd.virsh("dumpxml lab-m-1"), expected);
}
