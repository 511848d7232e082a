//! The nwfilter of a running domain, tested with real traffic.

use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use kprov_core::provider::{NetworkSpec, Power, Snapshot};
use kprov_test_harness::Netns;
use kprov_test_libvirt::Libvirtd;
use serde_json::json;

use crate::harness::{Harness, NO_RESOURCES, TestCluster};

const LINK_LOCAL: &str = "169.254.77.1";
const HOST_LAN_ADDRESS: &str = "10.99.0.1";
const GATEWAY: &str = "10.1.0.1";
const DROP_TIMEOUT: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A hypervisor with two more addresses. A bridge without ports is a dummy link that every kernel with libvirt has.
fn start_hypervisor() -> Libvirtd {
    let libvirtd = Libvirtd::default();
    libvirtd.netns.sh("ip link add dummy up type bridge");
    for address in [LINK_LOCAL, HOST_LAN_ADDRESS] {
        libvirtd.netns.sh(&format!("ip address add {address}/32 dev dummy"));
    }
    libvirtd
}

/// Creates a namespace that replaces the guest of `lab-m-INDEX`. Its link takes the name of the domain's tap device,
/// to which libvirt's rules refer.
fn replace_guest(libvirtd: &Libvirtd, cluster: &TestCluster, index: u8, bridge: &str) -> Netns {
    let guest = Netns::default();
    let host = cluster.build_host_entry(index);
    let interfaces = libvirtd.virsh(&format!("domiflist {}", host.hostname));
    let tap = interfaces.split_whitespace().next().unwrap();
    libvirtd.netns.sh(&format!(
        "ip link set {tap} down nomaster; ip link set {tap} name unused{index}"
    ));
    guest.link(tap, &format!("{}/24", host.address), &libvirtd.netns, "10.98.0.1/32");
    libvirtd.netns.sh(&format!(
        "ip -4 address flush dev {tap}; ip link set {tap} address fe:00:00:00:00:0{index} master {bridge}"
    ));
    guest.sh(&format!(
        "ip link set {tap} down; ip link set {tap} name eth0 address {} up",
        host.mac
    ));
    guest
}

fn start_guest(harness: &Harness<'_>, libvirtd: &Libvirtd, cluster: &TestCluster, index: u8) -> Netns {
    let machine = harness
        .run_ok(harness.provider.ensure_machine(cluster.build_machine_spec(index)))
        .machine;
    harness.run_ok(harness.provider.set_power(machine, Power::Paused));
    let guest = replace_guest(libvirtd, cluster, index, &get_bridge(cluster));
    guest.sh(&format!("ip route add default via {GATEWAY}"));
    guest
}

fn get_bridge(cluster: &TestCluster) -> String {
    format!("kprov{:.10}", cluster.owner.id.to_string())
}

/// Asserts whether `client` can connect to a listener in `server` at `address`.
#[track_caller]
fn assert_tcp(client: &Netns, server: &Netns, address: &str, is_reachable: bool) {
    let listener = server.enter(|| TcpListener::bind("[::]:0")).unwrap();
    let target: SocketAddr = format!("{address}:{}", listener.local_addr().unwrap().port())
        .parse()
        .unwrap();
    let timeout = if is_reachable { CONNECT_TIMEOUT } else { DROP_TIMEOUT };
    let connection = client.enter(|| TcpStream::connect_timeout(&target, timeout));
    assert_eq!(connection.is_ok(), is_reachable, "{target}: {connection:?}");
}

#[track_caller]
fn assert_udp(client: &Netns, server: &Netns, address: &str, is_reachable: bool) {
    let [sender, receiver] = [client, server].map(|netns| netns.enter(|| UdpSocket::bind("0.0.0.0:0")).unwrap());
    sender.set_broadcast(true).unwrap();
    sender
        .send_to(b"x", (address, receiver.local_addr().unwrap().port()))
        .unwrap();
    receiver
        .set_read_timeout(Some(if is_reachable { CONNECT_TIMEOUT } else { DROP_TIMEOUT }))
        .unwrap();
    assert_eq!(receiver.recv(&mut [0]).is_ok(), is_reachable, "{address}");
}

/// Removes the filter from the first machine, which kprov 0.1.0 defined without one.
fn remove_filter(libvirtd: &Libvirtd) {
    let xml = libvirtd.virsh("dumpxml lab-m-1");
    let lines: Vec<&str> = xml.lines().filter(|line| !line.contains("<filterref")).collect();
    libvirtd.virsh(&format!(
        "define {}",
        libvirtd.write("domain.xml", lines.join("\n")).display()
    ));
}

#[test]
#[ignore = "needs root and libvirt"]
fn link_local_addresses_are_unreachable() {
    let libvirtd = start_hypervisor();
    let harness = Harness::new(&libvirtd, json!({}));
    let cluster = TestCluster::new("lab", 1);
    let host = &libvirtd.netns;
    harness.create_cluster(&cluster);
    let guest = start_guest(&harness, &libvirtd, &cluster, 1);
    let bridge = get_bridge(&cluster);
    host.sh(&format!(
        "echo 0 >/proc/sys/net/ipv6/conf/{bridge}/disable_ipv6; ip address add fe80::77/64 dev {bridge} nodad"
    ));
    guest.sh("ip address add fe80::78/64 dev eth0 nodad");
    let ipv6 = format!("[fe80::77%{}]", guest.sh("ip -o link show eth0 | cut -d: -f1").trim());

    assert_tcp(&guest, host, HOST_LAN_ADDRESS, true);
    for is_reachable in [false, true] {
        assert_tcp(&guest, host, LINK_LOCAL, is_reachable);
        assert_udp(&guest, host, LINK_LOCAL, is_reachable);
        assert_tcp(&guest, host, &ipv6, is_reachable);
        // The second round is the positive control.
        host.sh("ebtables -t nat -F PREROUTING");
    }
}

#[test]
#[ignore = "needs root and libvirt"]
fn without_egress_guests_reach_only_dhcp_and_dns_on_the_hypervisor() {
    let libvirtd = start_hypervisor();
    let harness = Harness::new(&libvirtd, json!({}));
    let cluster = TestCluster::new("lab", 1);
    let host = &libvirtd.netns;
    harness.run_ok(harness.provider.ensure_image(harness.write_boot_image()));
    harness.run_ok(harness.provider.ensure_network(NetworkSpec {
        egress: false,
        ..cluster.build_network_spec()
    }));
    let [guest, peer] = [1, 2].map(|index| start_guest(&harness, &libvirtd, &cluster, index));

    assert!(
        guest
            .sh("busybox udhcpc -fqn -T 1 -t 20 -s /bin/true -i eth0 2>&1")
            .contains("lease of 10.1.0.11")
    );
    assert!(
        guest
            .sh(&format!("busybox nslookup -type=a lab-m-1.k8s.test {GATEWAY}"))
            .contains("10.1.0.11")
    );
    guest.enter(|| TcpStream::connect((GATEWAY, 53))).unwrap();
    assert_tcp(host, &guest, "10.1.0.11", true);
    // Pods have addresses outside the network's range.
    peer.sh("ip address add 10.244.1.1/32 dev eth0");
    guest.sh("ip route add 10.244.1.0/24 via 10.1.0.12");
    assert_tcp(&guest, &peer, "10.244.1.1", true);

    for is_reachable in [false, true] {
        for address in [GATEWAY, HOST_LAN_ADDRESS, LINK_LOCAL] {
            assert_tcp(&guest, host, address, is_reachable);
        }
        for address in [GATEWAY, "10.1.0.255"] {
            assert_udp(&guest, host, address, is_reachable);
        }
        // The second round is the positive control.
        host.sh("ebtables -t nat -F PREROUTING; iptables -F libvirt-host-in");
    }
}

#[test]
#[ignore = "needs root and libvirt"]
fn machines_and_snapshots_without_a_filter_get_one() {
    let libvirtd = Libvirtd::default();
    libvirtd.create_external_pool_and_network();
    for settings in [json!({}), json!({ "network": "default" })] {
        let harness = Harness::new(&libvirtd, settings);
        let cluster = TestCluster::new("lab", 1);
        let machine = harness.create_cluster(&cluster);
        let is_filtered = || {
            libvirtd.netns.sh("ebtables -t nat -L").contains("169.254.0.0/16")
                && libvirtd.virsh("dumpxml lab-m-1 --inactive").contains("<filterref")
        };
        let is_ready = || harness.run_ok(harness.provider.inventory(None)).networks[0].ready;
        remove_filter(&libvirtd);
        libvirtd.virsh("start lab-m-1 --paused");
        let snapshot = Snapshot {
            machine,
            name: "unfiltered".to_owned(),
        };
        harness.run_ok(harness.provider.save_snapshot(snapshot.clone(), true));
        assert!(!is_filtered() && !is_ready());

        harness.run_ok(harness.provider.ensure_network(cluster.build_network_spec()));
        assert!(is_filtered() && is_ready());
        harness.run_ok(harness.provider.restore_snapshot(snapshot));
        assert!(is_filtered());
        harness.delete_cluster(&cluster);
    }
    let filters: Vec<String> = libvirtd
        .contents()
        .into_iter()
        .filter(|name| name.contains("kprov"))
        .collect();
    assert_eq!(filters, NO_RESOURCES);
}
