//! Invariants that hold for any input.

use std::collections::HashSet;

use ipnet::Ipv4Net;
use kprov_config::Document;
use kprov_core::ErrorKind;
use kprov_core::secret::Secret;
use kprov_model::layout::Layout;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::fakes::FakeExtensions;
use crate::fixture::Fixture;

const SAMPLE: &str = "\
x-a: &a {cpus: 2, memory: 4G}
version: 1.34
pools:
  worker:
    <<: *a
    count: 2
    taints: [a=b:NoSchedule]
    machines: {2: {address: 10.1.0.20, hostname: big}}
network: {cidr: 10.1.0.0/24, range: 10.1.0.10-10.1.0.30}
hypervisors:
  remote: {url: 'https://vc.test', password: {env: PW}, mode: nat}
kubeadm: {patches: [{a: [1, b]}]}
";

const TOKENS: [&str; 22] = [
    "", "\n", "  ", "\t", ": ", "- ", "[", "]", "{", "}", ",", "*a", "&a ", "<<: ", "\"", "#", "0", "99999", "é",
    "null", "|\n", "\u{202e}",
];

const KEYS: [&str; 16] = [
    "name",
    "os",
    "pools",
    "pools.worker",
    "pools.worker.count",
    "pools.w.labels.a",
    "pools.w.machines.1.address",
    "network.cidr",
    "network.pod_cidr",
    "network.range",
    "hypervisors",
    "hypervisors.remote",
    "hypervisors.remote.backend",
    "hypervisors.remote.mode",
    "kubeadm.patches",
    "proxy.url",
];

const VALUES: [&str; 12] = [
    "",
    "null",
    "0",
    "3",
    "a",
    "[]",
    "{}",
    "[a, {}]",
    "{a: b}",
    "10.1.0.0/29",
    "255.255.255.255/32",
    "0.0.0.0-255.255.255.255",
];

/// Asserts that the input is either rejected with a printable message, or valid and unchanged by being stored.
fn assert_accepted_or_rejected(fixture: &Fixture) {
    match fixture
        .load_spec()
        .and_then(|spec| Ok((fixture.resolve_spec(&spec)?, spec)))
    {
        Ok((layout, spec)) => {
            let restored = Document::from_stored(&spec.to_stored()).validate(&layout.name, None, &FakeExtensions);
            assert_eq!(
                restored.and_then(|spec| fixture.resolve_spec(&spec)).as_ref(),
                Ok(&layout)
            );
            assert_valid_addresses(&layout);
        }
        Err(error) => {
            assert_eq!(error.kind, ErrorKind::BadInput, "{error}");
            let is_unprintable =
                |character: char| character != '\n' && character.is_control() || character == '\u{202e}';
            assert!(!error.to_string().contains(is_unprintable), "{error:?}");
        }
    }
}

fn list_cidrs(layout: &Layout) -> Vec<Ipv4Net> {
    let network = &layout.network;
    let mut cidrs = vec![network.pod_cidr, network.service_cidr];
    cidrs.extend(network.subnets.values().map(|subnet| subnet.cidr));
    cidrs
}

fn is_disjoint(cidr: &Ipv4Net, others: &[Ipv4Net]) -> bool {
    others
        .iter()
        .all(|other| cidr.broadcast() < other.network() || other.broadcast() < cidr.network())
}

fn assert_valid_addresses(layout: &Layout) {
    let cidrs = list_cidrs(layout);
    for (index, cidr) in cidrs.iter().enumerate() {
        assert!(is_disjoint(cidr, &cidrs[..index]), "{cidrs:?}");
    }
    let subnet = layout
        .network
        .subnets
        .values()
        .next()
        .expect("kprov assigns the addresses");
    let mut addresses = HashSet::from([
        subnet.cidr.network(),
        subnet.cidr.broadcast(),
        subnet.gateway,
        subnet.bake_address,
    ]);
    let mut pod_subnets = HashSet::new();
    for machine in &layout.machines {
        let address = machine.address.expect("every machine has an address");
        assert!(subnet.cidr.contains(&address) && addresses.insert(address));
        let has_unique_pod_subnet = machine
            .pod_subnet
            .is_some_and(|cidr| layout.network.pod_cidr.contains(&cidr) && pod_subnets.insert(cidr));
        assert_eq!(has_unique_pod_subnet, machine.is_node());
    }
}

/// Generates CIDRs near the defaults, so that overlaps are common.
fn generate_cidr() -> impl Strategy<Value = Ipv4Net> {
    let leading_octets = select(vec![[10, 96], [10, 244], [10, 1], [172, 20], [172, 28], [192, 168]]);
    (leading_octets, 198..204_u8, 10..27_u8).prop_map(|([first, second], third, prefix)| {
        Ipv4Net::new_assert([first, second, third, 0].into(), prefix).trunc()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 256,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn mutated_file_is_accepted_or_rejected(edits in vec((any::<Index>(), 0..4_usize, select(&TOKENS[..])), 0..4)) {
        let mut text: Vec<char> = SAMPLE.chars().collect();
        for (position, removed_count, token) in edits {
            let start = position.index(text.len() - removed_count);
            text.splice(start..start + removed_count, token.chars());
        }
        assert_accepted_or_rejected(&Fixture::new(String::from_iter(text)));
    }

    #[test]
    fn arbitrary_assignments_are_accepted_or_rejected(
        assignments in vec((select(&KEYS[..]), select(&VALUES[..])), 1..3),
        text in any::<String>(),
    ) {
        let mut fixture = Fixture::new(SAMPLE);
        for (key, value) in &assignments {
            fixture = fixture.with_set(&format!("{key}={value}"));
        }
        assert_accepted_or_rejected(&fixture);
        assert_accepted_or_rejected(&Fixture::new(SAMPLE).with_set(&text));
        assert_accepted_or_rejected(&Fixture::new(SAMPLE).with_set(&format!("{}={text}", assignments[0].0)));
    }

    #[test]
    fn text_is_preserved(text in "[^\\x00\\x7f-\\x9f]{1,30}") {
        let layout = Fixture::new(json!({ "commands": [text] }).to_string())
            .with_set(&format!("login.password={}", json!(text)))
            .resolve_layout();
        prop_assert_eq!(&layout.commands[0], &text);
        prop_assert!(layout.login.password == Some(Secret::Text(text)));
    }

    #[test]
    fn no_two_cidrs_overlap(
        specified in vec(proptest::option::of(generate_cidr()), 3),
        taken_ranges in vec(generate_cidr(), 0..3),
    ) {
        let network = json!({ "cidr": specified[0], "pod_cidr": specified[1], "service_cidr": specified[2] });
        let fixture = Fixture::new(json!({ "network": network }).to_string()).with_taken_ranges(&taken_ranges);
        match fixture.try_resolve_layout() {
            Ok(layout) => {
                assert_valid_addresses(&layout);
                let cidrs = list_cidrs(&layout);
                prop_assert!(cidrs.iter().all(|cidr| is_disjoint(cidr, &taken_ranges)));
                prop_assert!(specified.iter().flatten().all(|cidr| cidrs.contains(cidr)));
            }
            Err(error) => prop_assert!(error.message.contains("network."), "{error}"),
        }
    }

    #[test]
    fn resizing_pools_keeps_other_machines_unchanged(
        steps in vec([0..6_u32, 0..6, 0..6], 2..4),
        is_existing_network in any::<bool>(),
    ) {
        let mut pinned: Option<Layout> = None;
        for [a_count, b_count, c_count] in steps {
            let pools = json!({ "a": { "count": a_count }, "b": { "count": b_count }, "c": { "count": c_count } });
            let network = json!({ "cidr": "10.1.0.0/24", "range": "10.1.0.20-10.1.0.36", "pod_cidr": "10.2.0.0/20" });
            let mut fixture = Fixture::new(json!({ "pools": pools, "network": network }).to_string())
                .with_capabilities(|capabilities| capabilities.creates_networks = !is_existing_network);
            if let Some(pinned) = &pinned {
                fixture = fixture.with_pinned(pinned);
            }
            let layout = fixture.resolve_layout();
            assert_valid_addresses(&layout);
            for before in pinned.iter().flat_map(|pinned| &pinned.machines) {
                prop_assert!(layout.find_machine(&before.name).is_none_or(|after| after == before));
            }
            pinned = Some(layout);
        }
    }
}
