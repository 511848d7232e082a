//! Port forwards and egress. The host is a network namespace with no uplink, and the "external" address is a second
//! address of its loopback interface.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use etherparse::PacketBuilder;
use kprov_test_harness::{CommandOutput, build_tool_command, run, wait_until};
use kprov_test_qemu::{Namespace, RawPort, TIMEOUT, TapGuest, TestCluster, kill_and_wait};
use serde_json::json;

use crate::{HOST_PROGRAM, create_cluster};

const EXTERNAL_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);

fn enter_host_namespace() {
    let host = Namespace::create_isolated();
    host.run_ip(&format!("address add {EXTERNAL_ADDRESS}/32 dev lo"));
    host.enter();
}

fn start_guest(cluster: &TestCluster, egress: bool) -> TapGuest {
    cluster.start_network(egress);
    let guest = TapGuest::connect(cluster, 9).with_address(9);
    cluster.start_network(egress);
    guest
}

fn write_script(path: &Path, script: &str) {
    // Written by another process, since a file that this process has open for writing cannot be executed.
    run(build_tool_command("sh")
        .args(["-c", r#"printf %s "$1" >"$0""#])
        .arg(path)
        .arg(script));
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

/// Sends 1 MiB through a connection to `listener`.
#[track_caller]
fn assert_transfers(mut client: TcpStream, listener: &TcpListener) {
    let sent: Vec<u8> = (0..1 << 20).map(|n: u32| (n % 251) as u8).collect();
    rustix::net::sockopt::set_socket_timeout(listener, rustix::net::sockopt::Timeout::Recv, Some(TIMEOUT)).unwrap();
    let (mut server, _) = listener.accept().unwrap();
    let mut received = vec![0; sent.len()];
    std::thread::scope(|scope| {
        scope.spawn(|| client.write_all(&sent).unwrap());
        server.read_exact(&mut received).unwrap();
    });
    assert!(received == sent);
}

#[test]
#[ignore = "needs root and QEMU"]
fn forwarded_port_is_on_loopback_and_stable_while_free() {
    enter_host_namespace();
    let cluster = create_cluster();
    let guest = start_guest(&cluster, false);
    let listener = guest.namespace.run_inside(|| TcpListener::bind("0.0.0.0:22").unwrap());
    let route = cluster.get_route(9, 22);
    assert_transfers(TcpStream::connect(route).unwrap(), &listener);
    assert!(route.ip().is_loopback() && TcpStream::connect((EXTERNAL_ADDRESS, route.port())).is_err());

    kill_and_wait(cluster.get_process("switch"));
    kill_and_wait(cluster.get_process("lab-uplink"));
    assert_eq!(cluster.get_route(9, 22), route);
    cluster.start_network(false);
    assert_transfers(TcpStream::connect(route).unwrap(), &listener);

    kill_and_wait(cluster.get_process("lab-uplink"));
    let _conflicting_listener = TcpListener::bind(route).unwrap();
    cluster.start_network(false);
    let new_route = cluster.get_route(9, 22);
    assert_ne!(new_route, route);
    assert_transfers(TcpStream::connect(new_route).unwrap(), &listener);

    cluster.expect_ok(cluster.provider.delete_machine(cluster.get_machine_ref("node-9")));
    assert!(TcpStream::connect(new_route).is_err());
}

#[test]
#[ignore = "needs root and QEMU"]
fn busy_connection_survives_switch_restarts() {
    enter_host_namespace();
    let cluster = create_cluster();
    let guests = [
        start_guest(&cluster, false),
        TapGuest::connect(&cluster, 10).with_address(10),
    ];
    cluster.start_network(false);
    let listener = guests[1]
        .namespace
        .run_inside(|| TcpListener::bind("0.0.0.0:80").unwrap());
    let mut client = guests[0]
        .namespace
        .run_inside(|| TcpStream::connect((TestCluster::get_address(10), 80)).unwrap());
    let (mut server, _) = listener.accept().unwrap();
    server.set_read_timeout(Some(TIMEOUT)).unwrap();
    std::thread::spawn(move || std::io::copy(&mut std::io::repeat(7), &mut client));

    // More than the socket buffers on the path can hold.
    let mut received = vec![0; 16 << 20];
    for _ in 0..3 {
        // SIGSTOP first, so that the switch is killed while QEMU is in the middle of a frame.
        rustix::process::kill_process(cluster.get_process("switch"), rustix::process::Signal::STOP).unwrap();
        std::thread::sleep(Duration::from_millis(50));
        kill_and_wait(cluster.get_process("switch"));
        cluster.start_network(false);
        server.read_exact(&mut received).unwrap();
        assert!(received == vec![7; received.len()]);
    }
}

#[test]
#[ignore = "needs root and QEMU"]
fn outbound_tcp_needs_egress_and_never_reaches_loopback() {
    enter_host_namespace();
    let cluster = create_cluster();
    let guest = start_guest(&cluster, true);
    let listener = TcpListener::bind("0.0.0.0:8080").unwrap();
    let connect = |address: Ipv4Addr, timeout: Duration| {
        guest
            .namespace
            .run_inside(|| TcpStream::connect_timeout(&SocketAddr::from((address, 8080)), timeout))
    };
    assert_transfers(connect(EXTERNAL_ADDRESS, TIMEOUT).unwrap(), &listener);
    let short_timeout = Duration::from_millis(500);
    assert!(
        connect(TestCluster::get_address(1), short_timeout).is_err()
            && connect(TestCluster::get_address(2), short_timeout).is_err()
    );

    cluster.start_network(false);
    assert_eq!(
        connect(EXTERNAL_ADDRESS, TIMEOUT).unwrap_err().kind(),
        std::io::ErrorKind::ConnectionRefused
    );
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
#[ignore = "needs root and QEMU"]
fn switch_drops_addresses_that_the_uplink_maps_to_loopback() {
    enter_host_namespace();
    let cluster = create_cluster();
    cluster.start_network(true);
    let port = RawPort::connect(&cluster, 9);
    let listener = UdpSocket::bind("0.0.0.0:8080").unwrap();
    listener.set_read_timeout(Some(TIMEOUT)).unwrap();
    let build_datagram = |destination: Ipv4Addr| {
        let mut frame = Vec::new();
        let link = PacketBuilder::ethernet2(port.mac, [0x52, 0x55, 10, 77, 0, 1]);
        link.ipv4(TestCluster::get_address(9).octets(), destination.octets(), 64)
            .udp(4000, 8080)
            .write(&mut frame, &destination.octets())
            .unwrap();
        frame
    };
    let receive_destination = || {
        let mut destination = [0; 4];
        listener.recv(&mut destination).unwrap();
        Ipv4Addr::from(destination)
    };

    let aliases = [
        TestCluster::get_address(1),
        Ipv4Addr::BROADCAST,
        Ipv4Addr::LOCALHOST,
        Ipv4Addr::UNSPECIFIED,
    ];
    for destination in aliases.into_iter().chain([
        TestCluster::get_address(2),
        TestCluster::get_address(5),
        TestCluster::get_address(255),
        EXTERNAL_ADDRESS,
    ]) {
        port.send(&build_datagram(destination));
    }
    assert_eq!(receive_destination(), EXTERNAL_ADDRESS);

    // Without the switch the same frames arrive, which proves that the switch dropped them.
    kill_and_wait(cluster.get_process("switch"));
    let mut uplink = UnixStream::connect(cluster.get_socket_directory().join("uplink.net")).unwrap();
    for destination in aliases {
        uplink
            .write_all(&RawPort::encode_frame(&build_datagram(destination)))
            .unwrap();
        assert_eq!(receive_destination(), destination);
    }
}

#[test]
#[ignore = "needs root, QEMU and busybox"]
fn dhcp_client_gets_a_lease_once_it_is_listed() {
    enter_host_namespace();
    let cluster = create_cluster();
    let mut network = cluster.build_network_spec(false);
    network.hosts.remove(0);
    cluster.expect_ok(cluster.provider.ensure_network(network.clone()));
    let guest = TapGuest::connect(&cluster, 9);
    cluster.expect_ok(cluster.provider.ensure_network(network));
    let lease_script = cluster.directory.path().join("report");
    write_script(&lease_script, include_str!("scripts/print-lease.sh"));
    let request_lease = |attempt_count: &str| {
        let mut client = build_tool_command("busybox");
        client
            .args(["udhcpc", "-fqn", "-T1", "-t", attempt_count, "-i", "eth0", "-s"])
            .arg(&lease_script);
        guest.namespace.run_inside(|| CommandOutput::of(&mut client))
    };

    assert_eq!(request_lease("1").stdout, "");
    cluster.start_network(false);
    assert_eq!(
        request_lease("20").assert_success().stdout,
        "10.77.0.9/24 10.77.0.1 10.77.0.2 node-9 k8s.test 1209600\n"
    );
}

#[test]
#[ignore = "needs root and QEMU"]
fn dhcp_acknowledges_a_unicast_renewal() {
    enter_host_namespace();
    let cluster = create_cluster();
    let guest = start_guest(&cluster, false);
    let address = TestCluster::get_address(9);
    // RFC 2131, 4.3.2: a renewal has `ciaddr`, and neither a server identifier nor a requested address.
    let mut request = vec![0; 236];
    request[..3].copy_from_slice(&[1, 1, 6]);
    request[12..16].copy_from_slice(&address.octets());
    request[28..34].copy_from_slice(&TestCluster::get_mac(9).0);
    request.extend([99, 130, 83, 99, 53, 1, 3, 255]);

    let socket = guest.namespace.run_inside(|| UdpSocket::bind((address, 68)).unwrap());
    socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    socket.connect((TestCluster::get_address(1), 67)).unwrap();
    let mut reply = [0; 576];
    // A datagram can be lost while the link comes up, so the request is retransmitted, as a DHCP client does.
    wait_until("the DHCP reply", TIMEOUT, || {
        socket.send(&request).ok()?;
        socket.recv(&mut reply).ok()
    });
    assert_eq!(reply[16..20], address.octets());
    let has_option = |option: &[u8]| reply[240..].windows(option.len()).any(|bytes| bytes == option);
    assert!(has_option(&[53, 1, 5]), "expected DHCPACK: {reply:?}");
    assert!(has_option(&[51, 4, 0, 0x12, 0x75, 0]), "expected 14 days: {reply:?}");
}

#[test]
#[ignore = "needs root, QEMU and busybox"]
fn dns_resolves_machine_names_and_forwards_other_queries() {
    enter_host_namespace();
    // A QEMU wrapper whose host resolver is this test, on loopback as systemd-resolved is.
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("qemu");
    std::fs::write(directory.path().join("qemu.conf"), "nameserver 127.0.0.53\n").unwrap();
    write_script(&program, include_str!("scripts/qemu-with-resolver.sh"));
    let resolver = UdpSocket::bind("127.0.0.53:53").unwrap();
    resolver.set_read_timeout(Some(TIMEOUT)).unwrap();

    let cluster = TestCluster::new(HOST_PROGRAM, json!({ "program": program }));
    let guest = start_guest(&cluster, true);
    let nameserver = cluster.expect_ok(cluster.provider.inventory(None)).networks[0].nameservers[0].to_string();
    let resolve_name = |name: &str| {
        guest.namespace.run_inside(|| {
            CommandOutput::of(build_tool_command("busybox").args(["nslookup", "-type=a", name, &nameserver])).stdout
        })
    };
    assert!(resolve_name("Node-10.k8s.test").contains("Address: 10.77.0.10\n"));

    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut query = [0; 512];
            let (length, client) = resolver.recv_from(&mut query).unwrap();
            query[2] = 0x81; // QR and RD
            query[7] = 1; // ANCOUNT
            let record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4, 203, 0, 113, 7];
            resolver.send_to(&[&query[..length], &record].concat(), client).unwrap();
        });
        assert!(resolve_name("elsewhere.test").contains("Address: 203.0.113.7\n"));
    });

    cluster.start_network(false);
    assert!(resolve_name("elsewhere.test").contains("NXDOMAIN"));
}
