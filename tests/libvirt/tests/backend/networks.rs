//! Networks, tested with real traffic from a namespace that is attached like a guest.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use kprov_core::ErrorKind;
use kprov_core::provider::{Demand, HostEntry, NetworkSpec, Severity};
use kprov_test_harness::{Netns, wait_until};
use kprov_test_libvirt::Libvirtd;
use serde_json::json;

use crate::harness::{Harness, TestCluster};

/// Attaches a namespace to a libvirt network, with the address that DHCP leases to the MAC of `host`.
fn attach_fake_guest(libvirtd: &Libvirtd, network: &str, host: &HostEntry) -> Netns {
    let info = libvirtd.virsh(&format!("net-info {network}"));
    let bridge = info.split_whitespace().last().unwrap();
    let guest = Netns::default();
    let link = format!("guest{}", host.address.octets()[1]);
    guest.link(&link, "169.254.0.2/30", &libvirtd.netns, "169.254.0.1/30");
    libvirtd.netns.sh(&format!(
        "ip address flush dev {link}; ip link set {link} master {bridge}"
    ));
    let output = guest.sh(&format!(
        "ip address flush dev {link}; ip link set {link} address {}; \
         busybox udhcpc -fqn -T 1 -t 20 -s /bin/true -i {link} 2>&1",
        host.mac
    ));
    assert!(
        output.contains(&format!("lease of {} obtained", host.address)),
        "{output}"
    );
    let [a, b, c, _] = host.address.octets();
    guest.sh(&format!(
        "ip address add {}/24 dev {link}; ip route add default via {a}.{b}.{c}.1",
        host.address
    ));
    guest
}

#[test]
#[ignore = "needs root and libvirt"]
fn egress_follows_the_forward_mode() {
    let libvirtd = Libvirtd::default();
    let outside = Netns::default();
    outside.link("lan", "10.99.0.2/24", &libvirtd.netns, "10.99.0.1/24");
    outside.sh("ip route add default via 10.99.0.1");
    let server = outside.enter(|| TcpListener::bind("10.99.0.2:0")).unwrap();
    let address: SocketAddr = server.local_addr().unwrap();
    let cases = [
        ("nat", true, Some("10.99.0.1")),
        ("routed", true, Some("10.2.0.11")),
        ("isolated", true, None),
        ("nat", false, None),
    ];
    for (subnet, (mode, egress, expected_source)) in (1..).zip(cases) {
        let harness = Harness::new(&libvirtd, json!({ "mode": mode }));
        let cluster = TestCluster::new(mode, subnet);
        harness.run_ok(harness.provider.ensure_network(NetworkSpec {
            egress,
            ..cluster.build_network_spec()
        }));
        let guest = attach_fake_guest(&libvirtd, &cluster.format_resource_name(), &cluster.build_host_entry(1));
        let connected = guest.enter(|| TcpStream::connect_timeout(&address, Duration::from_secs(2)));
        let actual_source = connected.ok().map(|_| server.accept().unwrap().1.ip().to_string());
        assert_eq!(actual_source.as_deref(), expected_source, "{mode}, egress {egress}");
    }
}

#[test]
#[ignore = "needs root and libvirt"]
fn dhcp_and_dns_are_updated_while_a_machine_runs() {
    let libvirtd = Libvirtd::default();
    let harness = Harness::new(&libvirtd, json!({}));
    let cluster = TestCluster::new("lab", 1);
    harness.boot_machine(&harness.create_cluster(&cluster));
    let network = NetworkSpec {
        hosts: vec![cluster.build_host_entry(2)],
        ..cluster.build_network_spec()
    };
    assert_eq!(
        harness
            .run_ok(harness.provider.ensure_network(network.clone()))
            .nameservers,
        [Ipv4Addr::new(10, 1, 0, 1)]
    );

    let guest = attach_fake_guest(&libvirtd, &cluster.format_resource_name(), &cluster.build_host_entry(2));
    let resolve_name = |name: &str| guest.sh(&format!("busybox nslookup -type=a {name}.k8s.test 10.1.0.1 || true"));
    wait_until("the new name", Duration::from_secs(10), || {
        resolve_name("lab-m-2").contains("10.1.0.12").then_some(())
    });
    assert!(resolve_name("lab-m-1").contains("NXDOMAIN"));
    assert!(
        !libvirtd
            .virsh(&format!("net-dumpxml {} --inactive", cluster.format_resource_name()))
            .contains("lab-m-1")
    );

    let no_egress = NetworkSpec {
        egress: false,
        ..network.clone()
    };
    assert_eq!(
        harness
            .run(harness.provider.ensure_network(no_egress.clone()))
            .unwrap_err()
            .kind,
        ErrorKind::Conflict
    );
    libvirtd.virsh("destroy lab-m-1");
    harness.run_ok(harness.provider.ensure_network(no_egress));
    assert!(
        !libvirtd
            .virsh(&format!("net-dumpxml {}", cluster.format_resource_name()))
            .contains("<forward")
    );

    let multiline_domain = NetworkSpec {
        domain: "k8s.test\nport=0".into(),
        ..network
    };
    assert_eq!(
        harness
            .run(harness.provider.ensure_network(multiline_domain))
            .unwrap_err()
            .kind,
        ErrorKind::BadInput
    );
}

#[test]
#[ignore = "needs root and libvirt"]
fn external_pool_and_network_are_used_and_unchanged() {
    let libvirtd = Libvirtd::default();
    let harness = Harness::new(&libvirtd, json!({ "pool": "shared", "network": "default" }));
    let cluster = TestCluster::new("lab", 1);
    let findings = harness.run_ok(harness.provider.diagnose(Demand::default()));
    assert_eq!(
        findings
            .iter()
            .filter(|finding| finding.severity == Severity::Problem)
            .count(),
        2,
        "{findings:?}"
    );
    assert_eq!(
        harness
            .run(harness.provider.ensure_network(cluster.build_network_spec()))
            .unwrap_err()
            .key,
        ["network"]
    );

    libvirtd.create_external_pool_and_network();
    let get_state = || (libvirtd.contents(), libvirtd.virsh("net-dumpxml default"));
    let before = get_state();
    assert!(!harness.provider.capabilities().creates_networks);
    harness.boot_machine(&harness.create_cluster(&cluster));
    assert!(libvirtd.virsh("vol-list shared").contains("lab-m-1.disk0"));
    let leased = HostEntry {
        address: Ipv4Addr::new(192, 168, 122, 50),
        ..cluster.build_host_entry(1)
    };
    // The real guest sends no packets, so the bridge learns the MAC only from the fake guest.
    let guest = attach_fake_guest(&libvirtd, "default", &leased);
    let get_address = || harness.run_ok(harness.provider.inventory(None)).machines[0].address;
    assert_eq!(
        wait_until("the lease", Duration::from_secs(10), get_address),
        leased.address
    );
    guest.sh("ip link delete guest168");

    libvirtd.virsh("pool-destroy shared");
    assert_eq!(
        harness
            .run(harness.provider.delete_cluster(cluster.owner.clone()))
            .unwrap_err()
            .key,
        ["pool"]
    );
    libvirtd.virsh("pool-start shared");
    // As after the loss of the cluster's file and state.
    Harness::new(&libvirtd, json!({})).delete_cluster(&cluster);
    assert_eq!(get_state(), before);
}
