//! `hypervisors.qemu.ports` on a running cluster.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use kprov_test_harness::{Kprov, find_free_port};

#[test]
#[ignore = "needs QEMU, and takes minutes"]
fn a_port_of_a_running_cluster_is_published_and_removed() {
    let kprov = Kprov::default().with_file("name: lab\nnetwork: { egress: false }\npools: { worker: { cpus: 1 } }");
    kprov.run_with_progress(&["up"]);
    let port = find_free_port();
    let address = ("127.0.0.1", port);
    let setting = format!("hypervisors.qemu.ports=[{{host: {port}, machine: worker-1, port: 22}}]");

    let conflicting_listener = TcpListener::bind(address).unwrap();
    kprov
        .try_run(&["up", "--set", &setting])
        .assert_exit_code(1)
        .assert_output_contains("is in use");
    drop(conflicting_listener);

    kprov.run(&["up", "--set", &setting]);
    let mut banner = [0; 4];
    TcpStream::connect(address).unwrap().read_exact(&mut banner).unwrap();
    assert_eq!(&banner, b"SSH-");

    kprov.run(&["up"]);
    assert!(TcpStream::connect(address).is_err());
}
