//! The accepted syntax of the cluster file.

use kprov_model::layout::Os;

use crate::fixture::{Fixture, SSH_KEY};

const CANONICAL_FILE: &str = "\
name: lab
distro: rke2
version: \"1.30\"
os: ubuntu-24.04
pools:
  control-plane:
    count: 3
    memory: 4GiB
  worker:
    memory: 4GiB
    firmware: uefi
    extra_disks: [5GiB]
network:
  egress: false
commands:
  - |
    one
    two
";

#[test]
fn equivalent_spellings_resolve_to_the_same_layout() {
    let expected = Fixture::new(CANONICAL_FILE).resolve_layout();
    assert_eq!(expected.software.version, "1.30");
    assert_eq!(expected.find_machine("lab-worker-1").unwrap().memory_mib, 4096);
    let replacements = [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("name: lab", "\u{feff}name: lab"),
        ("name: lab", "# a lab\n---\nname:\tlab  # mine\nproxy:"),
        ("    two\n", "    two\n---\n"),
        ("\"1.30\"", "1.30"),
        ("\"1.30\"", "v1.30"),
        ("\"1.30\"", "!!str 1.30"),
        ("count: 3", "count: \"3\""),
        ("count: 3", "count: 3.0"),
        ("rke2", "RKE2"),
        ("ubuntu-24.04", "Ubuntu"),
        ("ubuntu-24.04", "Ubuntu 24.04"),
        ("uefi", "UEFI"),
        ("false", "No"),
        ("[5GiB]", "5G"),
        ("4GiB", "4G"),
        ("4GiB", "4GB"),
        ("4GiB", "4Gi"),
        ("4GiB", "4 GiB"),
        ("4GiB", "4096M"),
    ];
    for (from, to) in replacements {
        assert_eq!(
            Fixture::new(CANONICAL_FILE.replace(from, to))
                .try_resolve_layout()
                .as_ref(),
            Ok(&expected),
            "{to:?}"
        );
    }
}

#[test]
fn json_with_tabs_is_accepted() {
    let json =
        "{\n\t\"$schema\": \"x\",\n\t\"version\":1.30,\n\t\"pools\": {\n\t\t\"worker\": {\"count\": 2}\n\t}\n}\n";
    assert_eq!(
        Fixture::new(json).resolve_layout(),
        Fixture::new("version: 1.30\npools: {worker: {count: 2}}").resolve_layout()
    );
}

#[test]
fn merge_prefers_explicit_keys_then_earlier_sources() {
    let text =
        "x-a: &a {cpus: 4, memory: 8G}\nx-b: &b {cpus: 6, disk: 50G}\npools: {worker: {memory: 5G, <<: [*a, *b]}}";
    let worker = &Fixture::new(text).resolve_layout().machines[1];
    assert_eq!(worker.cpus, 4);
    assert_eq!(worker.memory_mib, 5120);
    assert_eq!(worker.disk_gib, 50);
}

#[test]
fn strings_are_not_coerced_to_numbers_or_booleans() {
    let text = "pools:\n  worker:\n    labels: {a: no, b: 1.10, c: }\n    machines: {1: {mac: 52:54:00:12:34:56}}";
    let worker = &Fixture::new(text).resolve_layout().machines[1];
    assert_eq!(Vec::from_iter(worker.labels.values()), ["no", "1.10", ""]);
    assert_eq!(worker.pinned_mac.unwrap().to_string(), "52:54:00:12:34:56");
}

#[test]
fn paths_are_relative_to_the_file_or_the_home_directory() {
    let fixture = Fixture::new("os: ./Disk.qcow2\nlogin: {password: {file: ~/pw}}")
        .with_file("Disk.qcow2", [&[0; 510][..], b"\x55\xaa"].concat());
    assert_eq!(fixture.resolve_layout().os, Os::File(fixture.get_path("Disk.qcow2")));
    let stored = fixture.load_spec().unwrap().to_stored();
    assert_eq!(
        stored["login"]["password"]["file"].as_str(),
        std::env::home_dir().unwrap().join("pw").to_str()
    );
}

#[test]
fn os_name_without_release_selects_the_newest() {
    assert_eq!(
        Fixture::new("os: rocky").resolve_layout().os,
        Os::Catalog("rocky-10".to_owned())
    );
}

#[test]
fn ssh_keys_are_lines_or_files() {
    let fixture = Fixture::new(format!("login:\n  ssh_keys: [{SSH_KEY}, keys.pub]"));
    let fixture = fixture.with_file("keys.pub", format!("# mine\r\n{SSH_KEY}\r\n\r\nno-pty {SSH_KEY}\r\n"));
    assert_eq!(
        fixture.resolve_layout().login.ssh_keys,
        [SSH_KEY, SSH_KEY, &format!("no-pty {SSH_KEY}")]
    );
    Fixture::new("login: {ssh_keys: id}")
        .with_file("id", "-----BEGIN OPENSSH PRIVATE KEY-----")
        .assert_error_contains("found a private key");
}

#[test]
fn documented_examples_are_valid() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/cluster-file.md")).unwrap();
    let examples: Vec<&str> = manual
        .split("```yaml\n")
        .skip(1)
        .filter_map(|block| block.split("```").next())
        .collect();
    assert!(examples.len() >= 3);
    for example in examples {
        let mut fixture = Fixture::new(example)
            .with_file("me.pub", SSH_KEY)
            .with_file("ca.pem", "");
        if example.contains("gateway:") {
            fixture = fixture.with_existing_network();
        }
        fixture.resolve_layout();
    }
}
