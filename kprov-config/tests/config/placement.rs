//! Endpoints, services, and machines on several hypervisors.

use std::collections::HashSet;

use kprov_core::provider::{Capabilities, Hypervisor, Reach};
use kprov_model::layout::{Endpoint, Layout, Overlay, Role, Service};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::fixture::{Fixture, list_machine_names};

const TWO_HYPERVISORS: &str = "hypervisors: {a: {backend: libvirt}, b: {backend: libvirt}}\n";
const SPLIT_POOLS: &str = "pools: {control-plane: {on: [a]}, worker: {on: [b]}}\n";

fn enable_routing(capabilities: &mut Capabilities) {
    capabilities.reached_from = Reach::Anywhere;
}

fn build_hypervisor(memory_gib: u64) -> Hypervisor {
    Hypervisor {
        memory_mib: Some(memory_gib << 10),
        ..Hypervisor::default()
    }
}

fn join_node_hypervisors(layout: &Layout) -> String {
    layout.list_nodes().map(|machine| machine.hypervisor.as_str()).collect()
}

#[test]
fn service_host_exists_only_when_required() {
    assert_eq!(
        list_machine_names(&Fixture::new("").resolve_layout()),
        ["lab-control-plane-1", "lab-worker-1"]
    );
    let fixture = Fixture::new("pools: {control-plane: {count: 3}}");
    assert_eq!(
        fixture
            .resolve_layout()
            .find_service_host(Service::Balancer)
            .unwrap()
            .name,
        "lab-lb-1"
    );
    let layout = fixture.with_set("endpoint=floating").resolve_layout();
    let Endpoint::VirtualIp(address) = layout.endpoint else {
        panic!("{:?}", layout.endpoint)
    };
    assert!(layout.get_subnet(&layout.machines[0]).unwrap().cidr.contains(&address));
    assert!(
        layout
            .machines
            .iter()
            .all(|machine| machine.is_node() && machine.address != Some(address))
    );
}

#[test]
fn control_planes_spread_and_workers_fill_the_first_host_first() {
    let fixture = Fixture::new(format!(
        "{TWO_HYPERVISORS}pools: {{control-plane: {{count: 3}}, worker: {{count: 3}}}}"
    ));
    assert_eq!(
        join_node_hypervisors(
            &fixture
                .with_capabilities(enable_routing)
                .with_hypervisor(build_hypervisor(10))
                .resolve_layout()
        ),
        "abaabb"
    );
}

#[test]
fn overlay_behind_nat_requires_a_published_port() {
    let fixture = Fixture::new(format!("{TWO_HYPERVISORS}{SPLIT_POOLS}"));
    fixture.assert_error_contains("no machine is reachable from every hypervisor");
    let layout = fixture
        .with_capabilities(|capabilities| capabilities.publishes_at = Some("host.test".to_owned()))
        .resolve_layout();
    assert_eq!(
        layout.network.overlay,
        Some(Overlay {
            hub: "lab-control-plane-1".to_owned(),
            published: true
        })
    );
}

#[test]
fn virtual_ip_across_segments_is_rejected() {
    Fixture::new(format!(
        "{TWO_HYPERVISORS}endpoint: floating\npools: {{control-plane: {{count: 3}}}}"
    ))
    .with_capabilities(enable_routing)
    .assert_error_contains("ARP");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn scaling_up_keeps_addresses_unique_and_machines_unchanged(
        increments in vec([0..4_u32, 0..4], 2..5),
        memory_gib in 40..80_u64,
    ) {
        let mut pinned: Option<Layout> = None;
        let mut x_count = 0;
        let mut y_count = 0;
        for [x_increment, y_increment] in increments {
            x_count += x_increment;
            y_count += y_increment;
            let pools = json!({
                "control-plane": { "count": 3 },
                "x": { "count": x_count, "on": ["b", "a"] },
                "y": { "count": y_count },
            });
            let mut fixture = Fixture::new(format!("{TWO_HYPERVISORS}pools: {pools}"))
                .with_capabilities(enable_routing)
                .with_hypervisor(build_hypervisor(memory_gib));
            if let Some(pinned) = &pinned {
                fixture = fixture.with_pinned(pinned);
            }
            let layout = fixture.resolve_layout();
            let mut addresses = HashSet::new();
            for machine in &layout.machines {
                let address = machine.address.unwrap();
                let subnet = layout.get_subnet(machine).unwrap();
                prop_assert!(subnet.cidr.contains(&address) && address != subnet.gateway && addresses.insert(address));
            }
            prop_assert_eq!(layout.list_by_role(Role::Worker).count() as u32, x_count + y_count);
            for machine in pinned.iter().flat_map(|pinned| &pinned.machines) {
                prop_assert_eq!(layout.find_machine(&machine.name), Some(machine));
            }
            pinned = Some(layout);
        }
    }
}

const THREE_HYPERVISORS: &str = "hypervisors: {a: {backend: libvirt}, b: {backend: libvirt}, c: {backend: libvirt}}\n";

fn list_subnets(layout: &Layout) -> Vec<String> {
    layout
        .network
        .subnets
        .values()
        .map(|subnet| subnet.cidr.to_string())
        .collect()
}

#[test]
fn specified_cidr_is_divided_among_hypervisors_or_rejected() {
    let build_fixture = |cidr: &str| {
        Fixture::new(format!(
            "{THREE_HYPERVISORS}pools: {{control-plane: {{count: 3}}}}\nnetwork: {{cidr: {cidr}}}"
        ))
        .with_capabilities(enable_routing)
    };
    let layout = build_fixture("10.8.0.0/21").resolve_layout();
    assert_eq!(list_subnets(&layout), ["10.8.0.0/23", "10.8.2.0/23", "10.8.4.0/23"]);
    assert_eq!(
        build_fixture("10.8.0.0/21").with_pinned(&layout).resolve_layout(),
        layout
    );
    let with_address = build_fixture("10.8.0.0/21")
        .with_set("pools.control-plane.machines.2.address=10.8.0.50")
        .resolve_layout();
    assert_eq!(
        list_subnets(&with_address),
        ["10.8.2.0/23", "10.8.0.0/23", "10.8.4.0/23"]
    );

    build_fixture("10.8.0.0/27").assert_error_contains("too small to divide among 3 hypervisors");
    build_fixture("10.8.0.0/27").assert_error_contains("widen the CIDR to 10.8.0.0/26");
    assert_eq!(list_subnets(&build_fixture("10.8.0.0/26").resolve_layout()).len(), 3);
}

#[test]
fn additional_hypervisor_needs_a_free_subnet_of_the_specified_cidr() {
    let build_fixture = |cidr: &str| {
        Fixture::new(format!("{TWO_HYPERVISORS}{SPLIT_POOLS}network: {{cidr: {cidr}}}"))
            .with_capabilities(enable_routing)
    };
    let single = build_fixture("10.8.0.0/24")
        .with_set("pools.worker.count=0")
        .resolve_layout();
    assert_eq!(list_subnets(&single), ["10.8.0.0/24"]);
    build_fixture("10.8.0.0/24")
        .with_pinned(&single)
        .assert_error_contains("widen the CIDR to 10.8.0.0/23");
    let grown = build_fixture("10.8.0.0/23").with_pinned(&single).resolve_layout();
    assert_eq!(list_subnets(&grown), ["10.8.0.0/24", "10.8.1.0/24"]);
    assert_eq!(
        build_fixture("10.8.0.0/23")
            .with_set("pools.worker.count=0")
            .with_pinned(&grown)
            .resolve_layout()
            .machines,
        single.machines
    );
}

#[test]
fn pinned_subnet_outside_the_specified_cidr_is_kept() {
    let existing = Fixture::new(format!("{TWO_HYPERVISORS}{SPLIT_POOLS}"))
        .with_capabilities(enable_routing)
        .resolve_layout();
    assert_eq!(list_subnets(&existing), ["192.168.200.0/24", "192.168.201.0/24"]);
    let fixture = Fixture::new(format!(
        "{TWO_HYPERVISORS}{SPLIT_POOLS}network: {{cidr: 192.168.200.0/24}}"
    ))
    .with_capabilities(enable_routing);
    assert_eq!(fixture.with_pinned(&existing).resolve_layout(), existing);
}
