//! A local file as `os`.

use kprov_test_harness::{Kprov, run};

use crate::blank_guests::{UP, create_kprov, write_project};

/// With a full `version` and no baking, nothing is downloaded before the machines are reachable.
const CLUSTER_FILE: &str = "name: lab\nos: ./disk.qcow2\nversion: 1.34.3\nbake: false\nnetwork: { egress: false }\n";

/// Creates a cluster file whose `os` is a 16 MiB qcow2 image with 1 MiB of data, and an empty cache.
pub fn create_fixture() -> Kprov {
    let kprov = Kprov::default().with_file(CLUSTER_FILE);
    run_script(
        &kprov,
        "qemu-img create -f qcow2 disk.qcow2 16M; qemu-io -c 'write -P 7 1M 1M' disk.qcow2",
    );
    let cache = kprov.dir().join("cache");
    kprov.env("KPROV_CACHE", cache)
}

#[track_caller]
pub fn run_script(kprov: &Kprov, script: &str) -> String {
    run(kprov.build_host_command("sh").args(["-ec", script]))
}

#[test]
fn truncated_image_or_image_with_a_backing_file_is_bad_input() {
    for (script, expected_message) in [
        ("truncate -s -1000 disk.qcow2", "is truncated"),
        (
            "mv disk.qcow2 base; qemu-img create -f qcow2 -F qcow2 -b base disk.qcow2",
            "backing file",
        ),
    ] {
        let kprov = create_fixture();
        run_script(&kprov, script);
        for arguments in [&["validate"][..], &["plan"], &["up", "--until", "machines"]] {
            kprov
                .try_run(arguments)
                .assert_exit_code(2)
                .assert_output_contains("kprov.yaml:2:")
                .assert_output_contains(expected_message);
        }
        kprov.write_file("pools:\n  worker:\n    os: ./disk.qcow2");
        kprov
            .try_run(&["validate"])
            .assert_exit_code(2)
            .assert_output_contains("kprov.yaml:3:")
            .assert_output_contains(expected_message);
    }
}

#[test]
fn each_image_layout_is_accepted_until_it_is_truncated() {
    let kprov = create_fixture();
    kprov.write_file("os: ./image");
    run_script(&kprov, "seq 300000 >data; truncate -s 2100736 data; touch a.ovf");
    for command in [
        "qemu-img convert -f raw -O qcow2 data image",
        "qemu-img convert -f raw -O qcow2 -c data image",
        "qemu-img convert -f raw -O qcow2 -o compat=0.10,cluster_size=512 data image",
        "qemu-img convert -f raw -O qcow2 -o extended_l2=on data image",
        "qemu-img create -f qcow2 -o preallocation=metadata image 2100736",
        "qemu-img create -f qcow2 image 1G",
        "tar -cf image a.ovf data",
    ] {
        run_script(&kprov, command);
        kprov.run(&["validate"]);
        run_script(&kprov, "truncate -s $(($(stat -c %s image) / 2)) image");
        kprov
            .try_run(&["validate"])
            .assert_exit_code(2)
            .assert_output_contains("is truncated");
    }
}

#[test]
fn validate_shows_a_disk_that_the_image_enlarges() {
    let kprov = create_fixture();
    run_script(&kprov, "qemu-img resize disk.qcow2 50G");
    let sizes = [
        "--set",
        "pools.control-plane.disk=60GiB",
        "--set",
        "pools.worker.disk=10GiB",
    ];
    let layout = kprov.json(&[&["validate"][..], &sizes].concat());
    assert_eq!([0, 1].map(|index| &layout["machines"][index]["disk_gib"]), [60, 50]);
    let findings = kprov.try_run(&[&["doctor"][..], &sizes].concat()).stdout;
    assert!(findings.contains("lab-worker-1 gets a disk of 50GiB"), "{findings}");
}

#[test]
fn file_url_is_equivalent_to_its_path() {
    let kprov = create_fixture();
    run_script(&kprov, "mv disk.qcow2 'my disk.qcow2'");
    let directory = kprov.dir().display();
    assert_eq!(
        kprov.json(&["validate", "--set", &format!("os=file://{directory}/my%20disk.qcow2")]),
        kprov.json(&["validate", "--set", &format!("os={directory}/my disk.qcow2")])
    );
}

#[test]
fn file_url_with_a_checksum_is_verified_and_decompressed() {
    let kprov = create_fixture();
    let format_assignment = |sha256: &str| {
        let directory = kprov.dir().display();
        format!("os={{ url: 'file://{directory}/disk.qcow2.gz', sha256: '{sha256}' }}")
    };
    let mismatched_os = format_assignment(&"0".repeat(64));
    kprov
        .try_run(&["validate", "--set", &mismatched_os])
        .assert_exit_code(2)
        .assert_output_contains("there is no file");

    let sha256 = run_script(&kprov, "gzip -k disk.qcow2; sha256sum disk.qcow2.gz | cut -c -64");
    kprov
        .try_run(&["image", "build", "--set", &mismatched_os])
        .assert_exit_code(1)
        .assert_output_contains("has the checksum");
    kprov.run(&["image", "build", "--set", &format_assignment(sha256.trim())]);
    run_script(&kprov, "cmp disk.qcow2 cache/base/*/content");
}

#[test]
#[ignore = "needs QEMU"]
fn a_stock_image_gets_a_display_adapter_and_a_cpu_with_avx2() {
    let kprov = create_kprov();
    write_project(kprov.dir(), "name: lab\nhypervisors: { qemu: { accelerator: tcg } }");
    kprov.run(&UP);
    let read_command_line = |pid| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
    let command_lines: String = kprov
        .processes(&kprov.dir().to_string_lossy())
        .into_iter()
        .map(read_command_line)
        .collect();
    for arguments in ["-device\0VGA,", "-cpu\0Haswell-noTSX\0"] {
        assert!(command_lines.contains(arguments), "{command_lines:?}");
    }
}
