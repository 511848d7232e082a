//! `switch KPROV`: compares TCP throughput through kprov's switch and through vde_switch.
#![allow(clippy::unwrap_used, reason = "any failure invalidates the benchmark")]

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::time::{Duration, Instant};

use kprov_test_harness::{build_tool_command, wait_until};
use kprov_test_qemu::{Namespace, TIMEOUT, TapGuest, TestCluster};
use serde_json::json;

fn measure_megabits_per_second([sender, receiver]: &[TapGuest; 2]) -> u64 {
    let listener = receiver
        .namespace
        .run_inside(|| TcpListener::bind("0.0.0.0:0").unwrap());
    let address = (TestCluster::get_address(10), listener.local_addr().unwrap().port());
    let mut client = sender.namespace.run_inside(|| TcpStream::connect(address).unwrap());
    let (mut server, _) = listener.accept().unwrap();
    let started = Instant::now();
    std::thread::spawn(move || {
        let block = vec![0; 1 << 16];
        while started.elapsed() < Duration::from_secs(2) {
            client.write_all(&block).unwrap();
        }
    });
    let mut buffer = vec![0; 1 << 16];
    let mut byte_count = 0;
    while let count @ 1.. = server.read(&mut buffer).unwrap() {
        byte_count += count as u64;
    }
    byte_count * 8 / started.elapsed().as_micros() as u64
}

/// The guests are network namespaces behind QEMU's netdevs, since emulated CPUs would be the bottleneck.
fn main() {
    Namespace::create_isolated().enter();
    let cluster = TestCluster::new(&std::env::args().nth(1).unwrap(), json!({}));
    cluster.start_network(false);
    let kprov_guests = [9, 10].map(|last_octet| TapGuest::connect(&cluster, last_octet).with_address(last_octet));
    cluster.start_network(false);

    let socket = cluster.directory.path().join("vde");
    let mut vde = build_tool_command("vde_switch")
        .arg("--sock")
        .arg(&socket)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("vde_switch", TIMEOUT, || socket.join("ctl").exists().then_some(()));
    let vde_guests = [9, 10].map(|last_octet| {
        TapGuest::from_netdev(&format!("vde,sock={}", socket.display()), last_octet).with_address(last_octet)
    });

    let rounds = [(); 3].map(|()| [&kprov_guests, &vde_guests].map(measure_megabits_per_second));
    vde.kill().and_then(|()| vde.wait()).unwrap();
    let [kprov_rate, vde_rate] = [0, 1].map(|index| {
        let mut rates = rounds.map(|round| round[index]);
        rates.sort_unstable();
        rates[1]
    });
    println!("TCP, median of three: kprov {kprov_rate} Mbit/s, vde_switch {vde_rate} Mbit/s");
}
