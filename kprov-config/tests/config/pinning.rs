//! An existing cluster keeps the value of each key that the file omits.

use kprov_model::distro::parse_cidrs;
use kprov_model::layout::{Layout, Os};

use crate::fixture::{Fixture, list_addresses};

/// Builds a layout in which no value is the default.
fn build_custom_layout() -> Layout {
    let text = "
version: 1.33.4
source: upstream
runtime: cri-o
os: ubuntu-22.04
login: {user: me}
network: {cidr: 10.1.0.0/24, pod_cidr: 10.2.0.0/16, service_cidr: 10.3.0.0/16, domain: a.test, cni: calico,
  egress: false, nameservers: 10.9.9.9}
pools:
  control-plane: {machines: {1: {address: 10.1.0.77, hostname: head, mac: 52-54-00-00-00-01}}}
  worker: {cpus: 7, memory: 7G, disk: 77G, extra_disks: 7G, firmware: uefi}
";
    Fixture::new(text).resolve_layout()
}

#[test]
fn empty_file_changes_nothing_and_pinned_cidrs_do_not_conflict() {
    let pinned = build_custom_layout();
    let taken_ranges = parse_cidrs(&["10.1.0.0/24", "10.0.0.0/8"]);
    assert_eq!(
        Fixture::new("")
            .with_pinned(&pinned)
            .with_taken_ranges(&taken_ranges)
            .resolve_layout(),
        pinned
    );
    assert_eq!(
        Fixture::new("network: {cidr: 10.1.0.0/24}")
            .with_pinned(&pinned)
            .with_taken_ranges(&taken_ranges)
            .resolve_layout(),
        pinned
    );
}

#[test]
fn pinned_version_and_os_are_kept_while_the_file_matches_them() {
    let pinned = build_custom_layout();
    for (requested, expected) in [
        ("1.33", "1.33.4"),
        ("1.33.4", "1.33.4"),
        ("1.3", "1.3"),
        ("1.34", "1.34"),
    ] {
        assert_eq!(
            Fixture::new(format!("version: {requested}"))
                .with_pinned(&pinned)
                .resolve_layout()
                .software
                .version,
            expected
        );
    }
    assert_eq!(
        Fixture::new("os: ubuntu").with_pinned(&pinned).resolve_layout().os,
        pinned.os
    );
    assert_eq!(
        Fixture::new("os: builtin").with_pinned(&pinned).resolve_layout().os,
        Os::Builtin
    );
    Fixture::new("distro: rke2")
        .with_pinned(&pinned)
        .assert_error_contains("distro: the field is immutable (current kubeadm, requested rke2)");
}

#[test]
fn new_machine_inherits_the_sizes_of_its_pool() {
    let machine = Fixture::new("pools: {worker: {count: 2}}")
        .with_pinned(&build_custom_layout())
        .resolve_layout()
        .machines
        .remove(2);
    assert_eq!(machine.cpus, 7);
    assert_eq!(machine.disk_gib, 77);
    assert_eq!(machine.extra_disks_gib, [7]);
}

#[test]
fn pinned_address_is_not_reassigned() {
    let pinned = Fixture::new("pools: {b: {count: 2}}\nnetwork: {cidr: 10.1.0.0/24}").resolve_layout();
    assert_eq!(
        list_addresses(&Fixture::new("pools: {a: , b: }").with_pinned(&pinned).resolve_layout()),
        ["10.1.0.10", "10.1.0.13", "10.1.0.11"]
    );
    let fixture = Fixture::new("pools: {a: {machines: {1: {address: 10.1.0.11}}}, b: }").with_pinned(&pinned);
    fixture.assert_error_contains("pools.a.machines.1.address: 10.1.0.11 already belongs to lab-b-1");
}

#[test]
fn system_account_is_rejected_as_login_user_unless_pinned() {
    for user in ["nobody", "daemon", "systemd-network"] {
        let fixture = Fixture::new(format!("login: {{user: {user}}}"));
        fixture.assert_error_contains("is a system account");
        let mut existing = Fixture::new("").resolve_layout();
        existing.login.user = user.to_owned();
        assert_eq!(fixture.with_pinned(&existing).resolve_layout().login.user, user);
    }
}
