//! CIDR selection and the address plan.

use kprov_model::distro::parse_cidrs;

use crate::fixture::{Fixture, list_addresses};

#[test]
fn managed_network_has_fixed_reserved_addresses() {
    let layout =
        Fixture::new("pools: {w: {count: 2, machines: {2: {address: 10.1.0.10}}}}\nnetwork: {cidr: 10.1.0.0/24}")
            .resolve_layout();
    let subnet = layout.network.subnets["qemu"].clone();
    assert_eq!(
        [subnet.gateway, subnet.bake_address].map(|address| address.to_string()),
        ["10.1.0.1", "10.1.0.9"]
    );
    assert_eq!(list_addresses(&layout), ["10.1.0.11", "10.1.0.12", "10.1.0.10"]);
    let pod_subnets = layout.machines.iter().filter_map(|machine| machine.pod_subnet);
    assert_eq!(
        Vec::from_iter(pod_subnets),
        parse_cidrs(&["10.244.0.0/24", "10.244.1.0/24", "10.244.2.0/24"])
    );
    for (address, cause) in [
        ("10.1.0.1", "the gateway"),
        ("10.1.0.5", "outside the machine address range"),
        ("10.1.0.255", "outside the machine address range"),
    ] {
        Fixture::new("network: {cidr: 10.1.0.0/24}")
            .with_set(&format!("pools.worker.machines.1.address={address}"))
            .assert_error_contains(cause);
    }
}

#[test]
fn default_cidrs_avoid_conflicts_and_specified_cidrs_are_rejected() {
    let taken_ranges = parse_cidrs(&["0.0.0.0/0", "128.0.0.0/1", "10.0.0.0/8", "192.168.0.0/16"]);
    let network = Fixture::new("")
        .with_taken_ranges(&taken_ranges)
        .resolve_layout()
        .network;
    let cidrs = [network.subnets["qemu"].cidr, network.pod_cidr, network.service_cidr];
    assert_eq!(
        cidrs[..],
        parse_cidrs(&["172.28.0.0/24", "172.20.0.0/16", "172.21.0.0/16"])
    );
    assert_eq!(
        Fixture::new("network: {cidr: 10.244.7.0/24}")
            .resolve_layout()
            .network
            .pod_cidr
            .to_string(),
        "172.20.0.0/16"
    );
    Fixture::new("network: {pod_cidr: 10.5.0.0/16}")
        .with_taken_ranges(&taken_ranges)
        .assert_error_contains("overlaps 10.0.0.0/8, which the host");
    Fixture::new("")
        .with_taken_ranges(&parse_cidrs(&["10.0.0.0/8", "172.16.0.0/12"]))
        .assert_error_contains("every default CIDR overlaps");
}

#[test]
fn undersized_cidr_error_states_the_required_size() {
    Fixture::new("network: {cidr: 10.1.0.0/28}")
        .with_set("pools.worker.count=5")
        .assert_error_contains("need 6 addresses, and network.cidr has 5");
    Fixture::new("network: {pod_cidr: 10.1.0.0/23}")
        .with_set("pools.worker.count=2")
        .assert_error_contains("use a /22");
}

#[test]
fn existing_network_without_cidr_uses_dhcp() {
    let layout = Fixture::new("").with_existing_network().resolve_layout();
    assert!(layout.network.subnets.is_empty() && list_addresses(&layout).is_empty());
    for assignment in [
        "network.gateway=10.1.0.1",
        "network.nameservers=10.1.0.1",
        "pools.worker.machines.1.address=10.1.0.5",
    ] {
        Fixture::new("")
            .with_existing_network()
            .with_set(assignment)
            .assert_error_contains("` needs network.cidr");
    }
}

#[test]
fn existing_network_assigns_addresses_from_range() {
    let build_fixture =
        |settings: &str| Fixture::new(format!("network: {{cidr: 10.1.0.0/24, {settings}}}")).with_existing_network();
    let fixture = build_fixture("range: 10.1.0.50 - 10.1.0.54, gateway: 10.1.0.51, nameservers: 10.1.0.52");
    let layout = fixture
        .with_taken_ranges(&parse_cidrs(&["10.1.0.0/24"]))
        .resolve_layout();
    assert_eq!(list_addresses(&layout), ["10.1.0.50", "10.1.0.53"]);
    assert_eq!(layout.network.subnets["qemu"].bake_address.to_string(), "10.1.0.54");
    build_fixture("").assert_error_contains("add `range: FIRST-LAST`");
    build_fixture("range: 10.1.0.50-10.1.0.51").assert_error_contains("need 2 addresses, and network.range has 1");
    build_fixture("range: 10.1.0.50-10.1.1.9").assert_error_contains("is not within");
    build_fixture("range: 10.1.0.50-10.1.0.60, gateway: 10.2.0.1").assert_error_contains("network.gateway");
}
