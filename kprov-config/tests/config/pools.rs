//! Pool expansion and capacity checks.

use kprov_core::provider::Hypervisor;
use kprov_model::layout::Role;

use crate::fixture::{Fixture, list_machine_names};

fn build_small_host_fixture(text: &str) -> Fixture {
    let hypervisor = Hypervisor {
        memory_mib: Some(8192),
        max_cpus: Some(4),
        ..Hypervisor::default()
    };
    Fixture::new(text).with_hypervisor(hypervisor)
}

#[test]
fn defaults_depend_on_whether_pools_are_listed() {
    assert_eq!(
        list_machine_names(&Fixture::new("").resolve_layout()),
        ["lab-control-plane-1", "lab-worker-1"]
    );
    assert_eq!(
        list_machine_names(&Fixture::new("pools: {control-plane: {cpus: 4}}").resolve_layout()),
        ["lab-control-plane-1"]
    );
    assert_eq!(
        list_machine_names(&Fixture::new("pools: {b: , a: {count: 2}}").resolve_layout()),
        ["lab-control-plane-1", "lab-a-1", "lab-a-2", "lab-b-1"]
    );
    assert_eq!(
        list_machine_names(&Fixture::new("pools: {master: {role: control-plane}}").resolve_layout()),
        ["lab-master-1"]
    );
}

#[test]
fn machine_settings_override_pool_settings() {
    let layout = Fixture::new("pools: {w: {count: 2, cpus: 3, disk: 10241M, machines: {2: {cpus: 5, hostname: big}}}}")
        .resolve_layout();
    let actual = layout.machines[1..]
        .iter()
        .map(|machine| (machine.hostname.as_str(), machine.cpus, machine.disk_gib));
    assert_eq!(Vec::from_iter(actual), [("lab-w-1", 3, 11), ("big", 5, 11)]);
}

#[test]
fn plain_machine_is_not_a_node() {
    let machine = Fixture::new("pools: {lb: {role: machine, memory: 256M}}")
        .resolve_layout()
        .machines
        .remove(1);
    assert_eq!(machine.role, Role::Machine);
    assert_eq!(machine.pod_subnet, None);
    assert_eq!(machine.memory_mib, 256);
}

#[test]
fn two_machines_cannot_share_a_mac() {
    let text = "pools: {w: {count: 2, machines: {1: {mac: 52-54-00-00-00-AA}, 2: {mac: '52:54:00:00:00:aa'}}}}";
    Fixture::new(text).assert_error_contains("pools.w.machines.2.mac: 52:54:00:00:00:aa already belongs to lab-w-1");
}

#[test]
fn capacity_error_is_located_at_the_largest_setting() {
    build_small_host_fixture("").resolve_layout();
    build_small_host_fixture("pools:\n  w:\n    count: 3")
        .assert_error_contains(":3:5: pools.w.count: the machines need 9GiB of memory, and qemu has 8GiB");
    build_small_host_fixture("pools:\n  w:\n    memory: 6G").assert_error_contains(":3:5: pools.w.memory");
    assert!(
        build_small_host_fixture("pools:\n  w: {count: 2, cpus: 5}")
            .get_error()
            .starts_with("kprov.yaml:2:17: pools.w.cpus")
    );
}

#[test]
fn reduced_capacity_does_not_block_an_existing_cluster() {
    let text = "pools: {w: {cpus: 8, memory: 16G}}";
    let pinned = Fixture::new(text).resolve_layout();
    assert_eq!(
        build_small_host_fixture(text).with_pinned(&pinned).resolve_layout(),
        pinned
    );
}

#[test]
fn unsupported_capability_is_rejected() {
    Fixture::new("pools: {w: {firmware: uefi}}")
        .with_capabilities(|capabilities| capabilities.uefi = false)
        .assert_error_contains("does not support UEFI");
    Fixture::new("network: {egress: false}")
        .with_existing_network()
        .assert_error_contains("network.egress");
}
