//! Bad input exits with code 2 and reports its line number, before anything is created.

use kprov_test_harness::{Kprov, run};

#[test]
fn up_reports_the_line_number_and_creates_nothing() {
    let long_name = format!("\nname: {}", "a".repeat(60));
    for (file, line, expected_message) in [
        ("name: lab\npool: {}", 2, "did you mean `pools`?"),
        ("pools:\n  worker:\n    memory: 4096", 3, "has no unit"),
        ("pools:\n  worker:\n    disk: 1G", 3, "below the minimum"),
        (
            "network:\n  cidr: 10.244.1.0/24\n  pod_cidr: 10.244.0.0/16",
            3,
            "overlaps",
        ),
        ("pools:\n  control-plane:\n    count: 2", 3, "1, 3 or 5"),
        ("name: lab\nports: [{ host: 8080 }]", 2, "`hypervisors.NAME.ports`"),
        ("name: lab\nos: file://disk.qcow2", 2, "file:///DIRECTORY/FILE"),
        (
            "name: lab\nos: file:///nonexistent/a.img",
            2,
            "there is no file /nonexistent/a.img",
        ),
        (
            "hypervisors:\n  qemu:\n    ports:\n    - { host: 8080, machine: worker-1, port: 80 }\n    \
             - { host: 8080, machine: worker-1, port: 81 }",
            5,
            "published twice",
        ),
        (
            "hypervisors:\n  qemu:\n    ports: [{ host: 8080, machine: worker-2, port: 80 }]",
            3,
            "there is no machine `worker-2`",
        ),
        (&long_name, 2, "too long"),
        ("pools:\n  worker:\n    memory: 900TiB", 3, "of memory"),
    ] {
        let kprov = Kprov::default().with_file(file);
        let output = kprov
            .try_run(&["up"])
            .assert_exit_code(2)
            .assert_output_contains(&format!("kprov.yaml:{line}:"))
            .assert_output_contains(expected_message);
        assert_eq!(output.stdout, "");
        assert_eq!(
            run(kprov.build_host_command("find").args(["-type", "f"])),
            "./kprov.yaml\n"
        );
    }
}

#[test]
fn invalid_set_option_is_named_in_the_error() {
    Kprov::default()
        .try_run(&["validate", "--set", "pools.worker.cuont=2"])
        .assert_exit_code(2)
        .assert_output_contains("--set pools.worker.cuont");
}
