//! Frame forwarding between machines.

use std::io::{Read, Write};

use kprov_core::provider::Power;
use kprov_test_qemu::{BROADCAST, RawPort, TestCluster, kill_and_wait};

use crate::create_cluster;

fn connect_ports<const N: usize>(cluster: &TestCluster) -> [RawPort; N] {
    cluster.start_network(false);
    std::thread::scope(|scope| {
        let threads: [_; N] =
            std::array::from_fn(|index| scope.spawn(move || RawPort::connect(cluster, 9 + index as u8)));
        threads.map(|port| port.join().unwrap())
    })
}

#[track_caller]
fn assert_connected(port_a: &RawPort, port_b: &RawPort) {
    port_a.send_text(port_b.mac, "ping");
    assert_eq!(port_b.receive_text(), "ping");
    port_b.send_text(port_a.mac, "pong");
    assert_eq!(port_a.receive_text(), "pong");
}

#[test]
#[ignore = "needs QEMU"]
fn unicast_goes_only_to_the_learned_port() {
    let cluster = create_cluster();
    let [port_a, port_b, port_c] = connect_ports(&cluster);
    assert_connected(&port_a, &port_b);
    assert_connected(&port_a, &port_b);
    port_a.send_text(BROADCAST, "everyone");
    assert_eq!(
        [port_c.receive_text(), port_c.receive_text(), port_b.receive_text()],
        ["ping", "everyone", "everyone"]
    );
}

#[test]
#[ignore = "needs QEMU"]
fn fragmented_frames_are_reassembled_and_an_invalid_length_closes_one_port() {
    let cluster = create_cluster();
    let [mut port_a, port_b] = connect_ports(&cluster);
    let texts: Vec<String> = (0..300)
        .map(|index| format!("{index} ").repeat(index * 7 % 1000))
        .collect();
    let bytes: Vec<u8> = texts
        .iter()
        .flat_map(|text| RawPort::encode_frame(&port_a.build_frame(port_b.mac, text)))
        .collect();
    port_a.send(b"runt");
    for chunk in bytes.chunks(997) {
        port_a.stream.write_all(chunk).unwrap();
    }
    assert!(texts.iter().all(|text| port_b.receive_text() == *text));

    port_a.stream.write_all(&[0xff; 4]).unwrap();
    assert_eq!(port_a.stream.read(&mut [0]).unwrap(), 0);
    port_a.reconnect();
    assert_connected(&port_a, &port_b);
}

#[test]
#[ignore = "needs QEMU"]
fn paused_or_killed_machine_does_not_block_others() {
    let cluster = create_cluster();
    let [port_a, port_b] = connect_ports(&cluster);
    cluster.start_machine(cluster.build_machine_spec("paused"), Power::Paused);
    let switch = cluster.get_process("switch");

    // Far more than the switch queues for a machine.
    let text = "x".repeat(1400);
    for _ in 0..400 {
        for _ in 0..100 {
            port_a.send_text(BROADCAST, &text);
        }
        for _ in 0..100 {
            assert_eq!(port_b.receive_text().len(), text.len());
        }
    }
    let memory = std::fs::read_to_string(format!("/proc/{}/statm", switch.as_raw_pid())).unwrap();
    let resident_mib = memory.split(' ').nth(1).unwrap().parse::<u64>().unwrap() / 256;
    assert!(resident_mib < 30, "the switch uses {resident_mib} MiB");

    kill_and_wait(cluster.get_process("guest=paused"));
    assert_connected(&port_a, &port_b);
    assert_eq!(cluster.get_power("paused"), Some(Power::Off));
    assert_eq!(cluster.get_process("switch"), switch);
}

#[test]
#[ignore = "needs QEMU"]
fn a_killed_switch_is_replaced_and_nothing_else_is() {
    let cluster = create_cluster();
    let [mut port_a, mut port_b] = connect_ports(&cluster);
    cluster.start_machine(cluster.build_machine_spec("one"), Power::On);
    let qemu_pids = cluster.list_processes("qemu-system");

    kill_and_wait(cluster.get_process("switch"));
    assert!(!cluster.is_network_ready());
    cluster.start_network(false);
    port_a.reconnect();
    port_b.reconnect();
    assert_connected(&port_a, &port_b);
    assert_eq!(cluster.list_processes("qemu-system"), qemu_pids);
    assert_eq!(cluster.get_power("one"), Some(Power::On));
}

#[test]
#[ignore = "needs QEMU"]
fn clusters_with_the_same_name_and_cidr_are_isolated() {
    let first = create_cluster();
    let second = first.create_sibling();
    let [port_a, port_b] = connect_ports(&first);
    let [port_c, port_d] = connect_ports(&second);
    first.start_machine(first.build_machine_spec("one"), Power::On);
    second.start_machine(second.build_machine_spec("one"), Power::On);
    assert_ne!(first.get_route(9, 22), second.get_route(9, 22));

    port_a.send_text(BROADCAST, "first");
    assert_eq!(port_b.receive_text(), "first");
    drop(first);
    assert_connected(&port_c, &port_d);
    assert_eq!(second.get_power("one"), Some(Power::On));
}
