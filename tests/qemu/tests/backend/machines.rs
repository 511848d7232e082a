//! Machines and their disks.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use kprov_backend_qemu::Qemu;
use kprov_core::id::ImageId;
use kprov_core::provider::{BootData, Capture, Config, DiskFormat, Firmware, ImageSpec, MachineSpec, Power};
use kprov_core::{Backend, ErrorKind, fs};
use kprov_test_harness::{build_tool_command, run, wait_until};
use kprov_test_qemu::{TIMEOUT, TestCluster};
use rustix::process::{Pid, Signal};
use serde_json::json;

use crate::{HOST_PROGRAM, create_cluster};

/// A boot sector that prints the first 256 bytes of some of the files in fw_cfg, and powers off.
fn build_boot_sector(selectors: std::ops::Range<u8>) -> Vec<u8> {
    let code: &[&[u8]] = &[
        &[0xbb, selectors.start, 0x00], // mov bx, first
        &[0x89, 0xd8],                  // file: mov ax, bx
        &[0xba, 0x10, 0x05, 0xef],      // out 0x510, ax
        &[0xb9, 0x00, 0x01],            // mov cx, 256
        &[0xba, 0x11, 0x05, 0xec],      // byte: in al, 0x511
        &[0xba, 0xf8, 0x03, 0xee],      // out 0x3f8, al
        &[0xe2, 0xf6],                  // loop byte
        &[0x43],                        // inc bx
        &[0x80, 0xfb, selectors.end],   // cmp bl, end
        &[0x75, 0xe7],                  // jne file
        &[0xb8, 0x00, 0x20],            // mov ax, SLP_EN
        &[0xba, 0x04, 0x06, 0xef],      // out PM1a_CNT, ax
        &[0xf4],                        // hlt
    ];
    let mut sector = code.concat();
    sector.resize(510, 0);
    [sector, vec![0x55, 0xaa]].concat()
}

/// The selectors that QEMU assigns to fw_cfg files.
const FW_CFG_FILE_SELECTORS: std::ops::Range<u8> = 0x20..0x40;

#[test]
#[ignore = "needs QEMU"]
fn a_guest_boots_without_the_cache_reads_its_ignition_and_powers_off() {
    let cluster = TestCluster::new(HOST_PROGRAM, json!({ "accelerator": "tcg" }));
    let ignition = r#"{"ignition":{"version":"3.4.0"},"a":"b,,c"}"#;
    let boot = BootData::Ignition {
        config: ignition.to_owned(),
    };
    let spec = MachineSpec {
        image: cluster.import_image(&build_boot_sector(FW_CFG_FILE_SELECTORS)),
        boot,
        ..cluster.build_machine_spec("one")
    };
    cluster.expect_ok(cluster.provider.ensure_machine(spec.clone()));
    fs::remove(&cluster.get_config().cache_dir).unwrap();
    fs::remove(&cluster.directory.path().join(spec.image.to_string())).unwrap();

    cluster.start_machine(spec, Power::On);
    let console = cluster.wait_for_console_text("one", ignition);
    assert!(
        console.contains(kprov_core::provider::EMULATED_SMBIOS_FAMILY),
        "{console}"
    );
    wait_until("the guest to power off", TIMEOUT, || {
        (cluster.get_power("one") == Some(Power::Off)).then_some(())
    });
}

#[test]
#[ignore = "needs QEMU and OVMF"]
fn bios_and_uefi_report_an_unbootable_disk() {
    let cluster = create_cluster();
    cluster.start_machine(
        MachineSpec {
            firmware: Firmware::Uefi,
            ..cluster.build_machine_spec("uefi")
        },
        Power::On,
    );
    cluster.start_machine(
        MachineSpec {
            extra_disks_gib: vec![3; 25],
            ..cluster.build_machine_spec(&"b".repeat(63))
        },
        Power::On,
    );
    cluster.wait_for_console_text(&"b".repeat(63), "No bootable device");
    cluster.wait_for_console_text("uefi", "BdsDxe: failed to load");
    let last_disk = cluster.get_machine_directory(&"b".repeat(63)).join("disk25.qcow2");
    assert_eq!(TestCluster::read_disk_info(&last_disk)["virtual-size"], 3_u64 << 30);
}

#[test]
#[ignore = "needs QEMU"]
fn captured_image_is_standalone_and_includes_writes() {
    let cluster = create_cluster();
    cluster.expect_ok(cluster.provider.ensure_machine(MachineSpec {
        image: cluster.import_image(&[1; 512]),
        ..cluster.build_machine_spec("one")
    }));
    run(build_tool_command("qemu-io")
        .args(["-c", "write -P 2 1M 4k"])
        .arg(cluster.get_machine_directory("one").join("disk0.qcow2")));
    let image = ImageId::of(&"captured");
    let exported = cluster.directory.path().join("out/exported");
    let capture = Capture {
        machine: cluster.get_machine_ref("one"),
        image,
        export_to: Some(exported.clone()),
    };
    cluster.expect_ok(cluster.provider.capture_image(capture.clone()));
    cluster.expect_ok(cluster.provider.capture_image(capture));
    cluster.expect_ok(cluster.provider.delete_machine(cluster.get_machine_ref("one")));

    cluster.expect_ok(cluster.provider.ensure_machine(MachineSpec {
        image,
        ..cluster.build_machine_spec("two")
    }));
    for disk in [&exported, &cluster.get_machine_directory("two").join("disk0.qcow2")] {
        run(build_tool_command("qemu-io")
            .args(["-r", "-c", "read -P 1 0 512", "-c", "read -P 2 1M 4k"])
            .arg(disk));
    }
    assert_eq!(TestCluster::read_disk_info(&exported).get("backing-filename"), None);
    assert_eq!(fs::entries(exported.parent().unwrap()).unwrap(), [exported]);
}

#[test]
#[ignore = "needs QEMU"]
fn a_cluster_copies_an_image_from_another_file_system_once() {
    let cluster = create_cluster();
    let other_file_system = tempfile::tempdir_in("/dev/shm").unwrap();
    let provider_config = Config {
        settings: json!({}),
        cache_dir: other_file_system.path().to_owned(),
        ..cluster.get_config()
    };
    let provider = Qemu::default().configure(provider_config).unwrap();
    let id = cluster.build_machine_spec("one").image;
    cluster.expect_ok(provider.ensure_image(ImageSpec {
        id,
        file: cluster.directory.path().join(id.to_string()),
        format: DiskFormat::Raw,
    }));
    let one = cluster.build_machine_spec("one");
    let two = cluster.build_machine_spec("two");
    cluster.expect_ok(async { tokio::try_join!(provider.ensure_machine(one), provider.ensure_machine(two)) });
    assert_eq!(
        cluster
            .get_machine_directory("one")
            .join(format!("base-{id}.raw"))
            .metadata()
            .unwrap()
            .nlink(),
        2
    );
}

#[test]
#[ignore = "needs QEMU"]
fn bad_input_is_rejected_before_anything_is_created() {
    let cluster = create_cluster();
    let file = cluster.directory.path().join("overlay");
    let backing_file = cluster.directory.path().join("other");
    std::fs::write(&backing_file, [0; 512]).unwrap();
    run(build_tool_command("qemu-img")
        .args(["create", "-f", "qcow2", "-F", "raw", "-b"])
        .arg(backing_file)
        .arg(&file));
    let overlay = ImageSpec {
        id: ImageId::of(&"overlay"),
        file,
        format: DiskFormat::Qcow2,
    };
    let too_many_disks = MachineSpec {
        extra_disks_gib: vec![1; 26],
        ..cluster.build_machine_spec("one")
    };
    let small_subnet = kprov_core::provider::NetworkSpec {
        cidr: "10.77.0.0/29".parse().ok(),
        ..cluster.build_network_spec(false)
    };
    let errors = [
        cluster.block_on(cluster.provider.ensure_image(overlay)).unwrap_err(),
        cluster
            .block_on(cluster.provider.ensure_machine(too_many_disks))
            .unwrap_err(),
        cluster
            .block_on(cluster.provider.ensure_machine(cluster.build_machine_spec("../one")))
            .unwrap_err(),
        cluster
            .block_on(cluster.provider.ensure_network(small_subnet))
            .unwrap_err(),
    ];
    assert!(
        errors
            .iter()
            .all(|error| error.kind == ErrorKind::BadInput && error.fix.is_some()),
        "{errors:?}"
    );
    assert!(!cluster.get_config().data_dir.exists());
}

#[test]
#[ignore = "needs QEMU"]
fn startup_error_includes_the_qemu_log() {
    let cluster = TestCluster::new(HOST_PROGRAM, json!({ "cpu": "abacus" }));
    let machine = cluster
        .expect_ok(cluster.provider.ensure_machine(cluster.build_machine_spec("one")))
        .machine;
    let error = cluster
        .block_on(cluster.provider.set_power(machine, Power::On))
        .unwrap_err();
    assert!(!error.is_retryable() && error.to_string().contains("abacus"), "{error}");
    assert_eq!(cluster.get_power("one"), Some(Power::Off));
}

#[test]
#[ignore = "needs QEMU"]
fn unrelated_process_is_not_mistaken_for_an_exited_qemu() {
    let cluster = create_cluster();
    cluster.start_machine(cluster.build_machine_spec("one"), Power::On);
    kprov_test_qemu::kill_and_wait(cluster.get_process("guest=one"));
    // The process matches a naive check: its PID is in the files, and it has QEMU's name and a `qemu.lock` as stdin.
    let unrelated_lock = std::fs::File::create(cluster.directory.path().join("qemu.lock")).unwrap();
    let mut unrelated_process = Command::new("sleep")
        .arg0("qemu-system-x86_64 -name guest=one")
        .arg("60")
        .stdin(unrelated_lock)
        .spawn()
        .unwrap();
    for file in ["qemu.lock", "qemu.log"].map(|name| cluster.get_machine_directory("one").join(name)) {
        assert!(file.exists());
        std::fs::write(file, unrelated_process.id().to_string()).unwrap();
    }
    wait_until("the machine to be reported as off", TIMEOUT, || {
        (cluster.get_power("one") == Some(Power::Off)).then_some(())
    });
    cluster.expect_ok(cluster.provider.set_power(cluster.get_machine_ref("one"), Power::On));
    cluster.expect_ok(cluster.provider.delete_machine(cluster.get_machine_ref("one")));
    let exit_status = unrelated_process.try_wait().unwrap();
    unrelated_process
        .kill()
        .and_then(|()| unrelated_process.wait())
        .unwrap();
    assert_eq!(exit_status, None);
}

/// Spawns a provider client in a new process group, with its stdout duplicated as descriptor 9.
fn spawn_client(cluster: &TestCluster, name: &str) -> Child {
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"exec "$@" 9>&1"#, "sh", HOST_PROGRAM])
        .arg(cluster.directory.path());
    command.args([
        json!(cluster.build_network_spec(false)).to_string(),
        json!(cluster.build_machine_spec(name)).to_string(),
    ]);
    command.process_group(0).stdout(Stdio::piped()).spawn().unwrap()
}

fn kill_group(mut client: Child) {
    rustix::process::kill_process_group(Pid::from_child(&client), Signal::KILL).unwrap();
    client.wait().unwrap();
}

#[test]
#[ignore = "needs QEMU"]
fn a_cluster_outlives_its_callers_process_group_and_holds_none_of_its_pipes() {
    let cluster = create_cluster();
    let mut client = spawn_client(&cluster, "one");
    let mut output = BufReader::new(client.stdout.take().unwrap());
    assert_eq!(output.by_ref().lines().next().unwrap().unwrap(), "up");
    kill_group(client);

    rustix::io::ioctl_fionbio(output.get_ref(), true).unwrap();
    wait_until("the pipe to close", TIMEOUT, || output.read(&mut [0]).ok());
    assert_eq!(cluster.get_power("one"), Some(Power::On));
    assert!(cluster.is_network_ready());
    assert!(
        cluster
            .list_processes("")
            .into_iter()
            .all(|pid| rustix::process::getsid(Some(pid)) == Ok(pid))
    );
}

#[test]
#[ignore = "needs QEMU"]
fn resources_of_a_killed_client_can_be_completed_or_deleted() {
    const KILL_POINT_COUNT: u32 = 16;
    let first = create_cluster();
    first.expect_ok(first.provider.describe());
    let started = Instant::now();
    first.start_network(false);
    first.start_machine(first.build_machine_spec("one"), Power::Paused);
    let full_duration = started.elapsed();

    for kill_point in 0..KILL_POINT_COUNT {
        let cluster = first.create_sibling();
        let client = spawn_client(&cluster, "one");
        std::thread::sleep(full_duration * kill_point / KILL_POINT_COUNT);
        kill_group(client);
        if kill_point % 2 == 0 {
            cluster.start_network(false);
            cluster.start_machine(cluster.build_machine_spec("one"), Power::On);
            assert_eq!(cluster.get_power("one"), Some(Power::On));
            assert_eq!(cluster.list_processes("").len(), 3);
        }
    }
    assert_eq!(fs::entries(&first.get_config().data_dir).unwrap().len(), 1);
}

#[test]
#[ignore = "needs QEMU"]
fn damaged_network_files_block_neither_up_nor_down() {
    let cluster = create_cluster();
    cluster.start_network(false);
    cluster.start_machine(cluster.build_machine_spec("node-9"), Power::Paused);
    for content in ["", "[{"] {
        cluster.get_route(9, 22);
        for file in ["network/forwards.json", "network/network.json"] {
            std::fs::write(cluster.get_cluster_directory().join(file), content).unwrap();
        }
        assert!(!cluster.is_network_ready());
        cluster.expect_ok(cluster.provider.delete_machine(cluster.get_machine_ref("node-9")));
        cluster.start_network(false);
    }
}
