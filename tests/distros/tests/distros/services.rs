//! The rendered configuration of the load balancer and DNS, on the real HAProxy and dnsmasq.

use std::time::Duration;

use kprov_pki::CertifiedKey;
use kprov_test_distros::{ChildGuard, get_items};
use kprov_test_harness::{CommandOutput, Kprov, Netns, build_tool_command, run, wait_until};
use serde_json::Value;

use crate::rendering::{find_file, render_cluster};

const CLUSTER_SETTINGS: &str = "
network: { cidr: 10.7.0.0/24 }
pools: { control-plane: { count: 3 }, worker: {}, lb: { services: [balancer, dns] } }
";
/// An address in the cluster's subnet that no machine has.
const FOREIGN_ADDRESS: &str = "10.7.0.200";
const API_PORT: u16 = 6443;

fn get_machine_address<'a>(layout: &'a Value, name: &str) -> &'a str {
    let machine = get_items(&layout["machines"])
        .iter()
        .find(|machine| machine["name"] == name);
    machine.unwrap()["address"].as_str().unwrap()
}

fn spawn_in_namespace(netns: &Netns, program: &str, arguments: &[&str]) -> ChildGuard {
    ChildGuard::spawn(netns.command(build_tool_command(program).get_program()).args(arguments))
}

fn spawn_https_backend(kprov: &Kprov, netns: &Netns, address: &str, port: u16) -> ChildGuard {
    let identity = CertifiedKey::generate_server(None, &["backend"]).unwrap();
    let pem_path = kprov.dir().join(format!("{port}.pem"));
    std::fs::write(&pem_path, identity.certificate + &identity.key).unwrap();
    let script = include_str!("scripts/https_backend.py");
    spawn_in_namespace(
        netns,
        "python3",
        &["-c", script, address, &port.to_string(), pem_path.to_str().unwrap()],
    )
}

fn assert_services_work(distro: &str, internal_port: u16, backend_machine: &str) {
    let kprov = render_cluster(&format!("distro: {distro}{CLUSTER_SETTINGS}"));
    let layout = kprov.json(&["validate"]);
    let balancer_address = get_machine_address(&layout, "lab-lb-1");
    let backend_address = get_machine_address(&layout, backend_machine);
    let worker_address = get_machine_address(&layout, "lab-worker-1");
    let service_netns = Netns::default();
    let node_netns = Netns::default();
    service_netns.link(
        "lab",
        &format!("{balancer_address}/24"),
        &node_netns,
        &format!("{backend_address}/24"),
    );
    for address in [worker_address, FOREIGN_ADDRESS] {
        node_netns.sh(&format!("ip address add {address}/24 dev lab"));
    }
    let ports = [API_PORT, internal_port];
    let _backends = ports.map(|port| spawn_https_backend(&kprov, &node_netns, backend_address, port));
    let haproxy_config = find_file(&kprov, "*/haproxy/kprov.cfg");
    let _haproxy = spawn_in_namespace(
        &service_netns,
        "haproxy",
        &["-db", "-q", "-f", haproxy_config.to_str().unwrap()],
    );
    let dnsmasq_config = find_file(&kprov, "*/lab-lb-1/*/dnsmasq.conf");
    let dnsmasq_arguments = [
        "-k",
        "--pid-file",
        "--user=root",
        "-C",
        dnsmasq_config.to_str().unwrap(),
    ];
    let _dnsmasq = spawn_in_namespace(&service_netns, "dnsmasq", &dnsmasq_arguments);

    let can_reach_backend = |source_address: &str, port: u16| {
        let mut curl = node_netns.command("curl");
        curl.args(["-sk", "--noproxy", "*", "-m", "2", "--interface", source_address])
            .arg(format!("https://{balancer_address}:{port}/"));
        CommandOutput::of(&mut curl).stdout == "ok"
    };
    for port in ports {
        wait_until(&format!("the backend on port {port}"), Duration::from_secs(60), || {
            can_reach_backend(worker_address, port).then_some(())
        });
    }
    assert!((0..5).all(|_| !can_reach_backend(FOREIGN_ADDRESS, internal_port)));
    assert!((0..5).any(|_| can_reach_backend(FOREIGN_ADDRESS, API_PORT)));

    let query_dns = |arguments: &[&str]| {
        let mut dig = node_netns.command("dig");
        dig.args(["+short", &format!("@{balancer_address}")]).args(arguments);
        run(&mut dig).trim().to_owned()
    };
    for name in ["api", "api-int", "any.apps"] {
        assert_eq!(
            query_dns(&[&format!("{name}.lab.k8s.test")]),
            balancer_address,
            "{name}"
        );
    }
    assert_eq!(query_dns(&["-x", worker_address]), "lab-worker-1.lab.k8s.test.");
}

#[test]
#[ignore = "needs root, HAProxy and dnsmasq"]
fn haproxy_and_dnsmasq_serve_both_distros_and_only_machines_reach_internal_ports() {
    assert_services_work("okd", 22623, "lab-bootstrap-1");
    assert_services_work("rke2", 9345, "lab-control-plane-1");
}
