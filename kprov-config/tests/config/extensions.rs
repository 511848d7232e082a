//! The keys of backends and distros.

use kprov_config::Document;
use serde_json::json;

use crate::fakes::FakeExtensions;
use crate::fixture::{Fixture, SSH_KEY};

fn build_remote_fixture(settings: &str) -> Fixture {
    Fixture::new(format!(
        "hypervisors:\n  vc: {{backend: Remote, url: 'https://vc.test', {settings}}}"
    ))
}

#[test]
fn settings_are_converted_to_schema_types() {
    let fixture = build_remote_fixture(
        "user: 007, password: 1.10, port: '443', ratio: 0.5, reserve: 1024M, ca: ca.pem, mode: NAT",
    );
    let spec = fixture.load_spec().unwrap();
    let (name, entry) = &spec.list_hypervisors()[0];
    assert_eq!(name, "vc");
    assert_eq!(entry.backend, "remote");
    let expected = json!({
        "url": "https://vc.test", "user": "007", "password": "1.10", "port": 443, "ratio": 0.5, "reserve": "1GiB",
        "ca": fixture.get_path("ca.pem"), "mode": "nat",
    });
    assert_eq!(entry.settings, expected);
    let bridged = build_remote_fixture("mode: {bridge: {name: br0}}").load_spec().unwrap();
    assert_eq!(
        bridged.list_hypervisors()[0].1.settings["mode"],
        json!({ "bridge": { "name": "br0" } })
    );
}

#[test]
fn settings_get_the_same_errors_as_other_keys() {
    build_remote_fixture("usr: me").assert_error_contains("hypervisors.vc.usr: unknown key `usr`");
    build_remote_fixture("port: 70000").assert_error_contains("over the limit of 65535");
    build_remote_fixture("mode: route").assert_error_contains("did you mean `routed`?");
    build_remote_fixture("mode: {bridge: {}}").assert_error_contains("`name` is missing");
    Fixture::new("")
        .with_backend("remote")
        .assert_error_contains("hypervisors.remote: `url` is missing");
    Fixture::new("kubeadm: {patch: []}").assert_error_contains("did you mean `patches`?");
}

#[test]
fn untyped_values_keep_their_yaml_types() {
    let layout = Fixture::new("kubeadm: {patches: [{a: 1, b: '1', c: true, d: no, e: 1.30, f: null, g: [0.5]}]}")
        .resolve_layout();
    let patch = json!({ "a": 1, "b": "1", "c": true, "d": "no", "e": "1.30", "f": null, "g": [0.5] });
    assert_eq!(layout.distro_settings, json!({ "patches": [patch] }));
    assert!(Fixture::new("").resolve_layout().distro_settings.is_null());
}

#[test]
fn backend_argument_creates_or_selects_the_entry() {
    let get_hypervisor = |fixture: Fixture| fixture.resolve_layout().machines.remove(0).hypervisor;
    let two_entries = "hypervisors: {a: {backend: libvirt}, b: {backend: absent}}";
    assert_eq!(get_hypervisor(Fixture::new("")), "qemu");
    assert_eq!(get_hypervisor(Fixture::new("").with_backend("libvirt")), "libvirt");
    assert_eq!(get_hypervisor(Fixture::new(two_entries).with_backend("libvirt")), "a");
    Fixture::new(two_entries)
        .with_backend("qemu")
        .assert_error_contains("no entry has the backend `qemu`");
    Fixture::new(two_entries)
        .with_backend("absent")
        .assert_error_contains("hypervisors.b.backend: there is no backend");
    let error = Fixture::new("").with_backend("absent").get_error();
    assert_eq!(error, "there is no backend `absent`\n  help: install its plug-in");
    Fixture::new("hypervisors: {a: {backend: ../lib}}").assert_error_contains("not a valid name");
}

#[test]
fn entry_name_is_the_default_backend_key() {
    let mut document = Document::default();
    assert_eq!(document.get_backend(), None);
    document.set("hypervisors.libvirt.vga=yes").unwrap();
    assert_eq!(document.get_backend().as_deref(), Some("libvirt"));
    assert_eq!(
        document
            .validate("lab", None, &FakeExtensions)
            .unwrap()
            .list_hypervisors()[0]
            .1
            .settings,
        json!({ "vga": true })
    );
}

#[test]
fn stored_spec_resolves_to_the_same_layout_without_files() {
    let fixture = build_remote_fixture("password: {file: pw}, mode: nat").with_file("me.pub", SSH_KEY);
    let key_file = fixture.get_path("me.pub");
    let fixture = fixture
        .with_set(&format!("login.ssh_keys={}", key_file.display()))
        .with_set("pools.worker.memory=4096M");
    let fixture = fixture
        .with_set("kubeadm.patches=[{a: 1, b: '1', c: 'null'}]")
        .with_set("os=Ubuntu")
        .with_set("version=V1.30");
    let spec = fixture.load_spec().unwrap();
    std::fs::remove_file(key_file).unwrap();
    let restored = Document::from_stored(&spec.to_stored())
        .validate("lab", Some("remote"), &FakeExtensions)
        .unwrap();
    assert_eq!(restored.to_stored(), spec.to_stored());
    assert_eq!(
        fixture.resolve_spec(&restored).unwrap(),
        fixture.resolve_spec(&spec).unwrap()
    );
}
