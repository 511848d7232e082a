//! Concurrent clients, and a libvirtd that is busy, stopped or killed.

use std::time::Duration;

use kprov_core::ErrorKind;
use kprov_core::provider::Power;
use kprov_test_harness::wait_until;
use kprov_test_libvirt::Libvirtd;
use serde_json::json;

use crate::harness::{Harness, NO_RESOURCES, TestCluster};

const TIMEOUT: Duration = Duration::from_secs(30);
/// libvirtd's default `max_client_requests`.
const MAX_CLIENT_REQUESTS: u8 = 5;

#[test]
#[ignore = "needs root and libvirt"]
fn one_cluster_wins_a_range_and_the_others_leave_nothing() {
    let libvirtd = Libvirtd::default();
    let clusters = ["a", "b", "c", "d", "e"].map(|name| TestCluster::new(name, 1));
    let barrier = std::sync::Barrier::new(clusters.len());
    let ensure_network = |cluster: &TestCluster| {
        let harness = Harness::new(&libvirtd, json!({}));
        harness.run_ok(harness.provider.inventory(None));
        barrier.wait();
        harness.run(harness.provider.ensure_network(cluster.build_network_spec()))
    };
    let results = std::thread::scope(|scope| {
        clusters
            .each_ref()
            .map(|cluster| scope.spawn(move || ensure_network(cluster)))
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1, "{results:?}");
    for (cluster, result) in clusters.iter().zip(results) {
        match result {
            Ok(_) => Harness::new(&libvirtd, json!({})).delete_cluster(cluster),
            Err(error) => assert!(
                error.kind == ErrorKind::Conflict && error.key == ["network", "cidr"],
                "{error}"
            ),
        }
    }
    assert_eq!(libvirtd.contents(), NO_RESOURCES);
}

#[test]
#[ignore = "needs root and libvirt"]
fn stale_bridge_blocks_neither_up_nor_down() {
    let libvirtd = Libvirtd::default();
    let harness = Harness::new(&libvirtd, json!({}));
    let cluster = TestCluster::new("lab", 1);
    let bridge = format!("kprov{:.10}", cluster.owner.id.to_string());
    let create_stale_bridge = |setup: &str| {
        libvirtd.virsh(&format!("net-destroy {}", cluster.format_resource_name()));
        libvirtd.netns.sh(&format!("ip link add {bridge} type bridge; {setup}"));
    };
    harness.run_ok(harness.provider.ensure_network(cluster.build_network_spec()));
    for setup in [
        String::new(),
        format!("ip address add 10.1.0.1/24 dev {bridge}; ip link set {bridge} up"),
    ] {
        create_stale_bridge(&setup);
        assert!(
            harness
                .run_ok(harness.provider.ensure_network(cluster.build_network_spec()))
                .ready
        );
    }
    create_stale_bridge("");
    harness.delete_cluster(&cluster);
    assert_eq!(libvirtd.contents(), NO_RESOURCES);
}

#[test]
#[ignore = "needs root and libvirt"]
fn describe_replies_while_other_calls_are_blocked() {
    let libvirtd = Libvirtd::stopped();
    // The hook blocks each start of a domain until the test ends.
    libvirtd.netns.sh("mkdir /etc/libvirt/hooks /run/blocked");
    libvirtd.write(
        "/etc/libvirt/hooks/qemu",
        include_str!("../../scripts/blocking-qemu-hook.sh"),
    );
    libvirtd.netns.sh("chmod +x /etc/libvirt/hooks/qemu; virtlogd --daemon");
    libvirtd.start();
    let harness = Harness::new(&libvirtd, json!({}));
    let cluster = TestCluster::new("lab", 1);
    harness.create_cluster(&cluster);
    let create_machine = |index| {
        harness
            .run_ok(harness.provider.ensure_machine(cluster.build_machine_spec(index)))
            .machine
    };
    let machines: Vec<_> = (1..=MAX_CLIENT_REQUESTS).map(create_machine).collect();
    let blocked = libvirtd.file("/run/blocked");
    let result = harness.run(async {
        for machine in machines {
            let provider = harness.provider.clone();
            tokio::spawn(async move { provider.set_power(machine, Power::On).await });
        }
        let are_all_blocked =
            move || (blocked.read_dir().unwrap().count() == usize::from(MAX_CLIENT_REQUESTS)).then_some(());
        tokio::task::spawn_blocking(|| wait_until("five blocked calls", TIMEOUT, are_all_blocked))
            .await
            .unwrap();
        tokio::time::timeout(TIMEOUT, harness.provider.describe()).await
    });
    result.unwrap().unwrap();

    // Neither closing the provider nor dropping it and its runtime waits for a daemon that never replies.
    libvirtd.netns.sh("kill -STOP $(cat /run/libvirtd.pid)");
    let started = std::time::Instant::now();
    harness.run_ok(harness.provider.close());
    drop(harness);
    assert!(
        started.elapsed() < TIMEOUT,
        "the connection's keepalive timeout is 60 s"
    );
}
