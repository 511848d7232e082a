//! The binary on a real libvirtd.

use std::collections::BTreeSet;

use kprov_test_harness::{Kprov, Netns};
use kprov_test_libvirt::{Libvirtd, SshClient};

const UP: [&str; 3] = ["up", "--until", "machines"];

fn create_kprov(netns: &Netns, additional_keys: &str) -> Kprov {
    let kprov = Kprov::default().with_file(&format!(
        "os: ./blank.raw\nsource: packages\nbake: false\n{additional_keys}"
    ));
    std::fs::write(kprov.dir().join("blank.raw"), [&[0; 510][..], b"\x55\xaa"].concat()).unwrap();
    let cache = kprov.dir().join("cache");
    kprov.env("KPROV_CACHE", cache).in_namespace(netns)
}

#[test]
#[ignore = "needs root and libvirt"]
fn concurrent_clusters_get_distinct_cidrs() {
    let libvirtd = Libvirtd::default();
    let file = "hypervisors: { libvirt: {} }\npools: { control-plane: {} }";
    let start_cluster = |index: usize| {
        let kprov = create_kprov(&libvirtd.netns, &format!("name: lab{index}\n{file}"));
        kprov.run(&UP);
        kprov
    };
    let clusters: Vec<Kprov> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|index| scope.spawn(move || start_cluster(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let ranges = clusters
        .iter()
        .map(|kprov| kprov.json(&["validate"])["network"]["cidr"].to_string());
    assert_eq!(ranges.collect::<BTreeSet<String>>().len(), 4);
}

#[test]
#[ignore = "needs root, libvirt and sshd"]
fn tunnel_survives_a_power_change_and_closes_on_down() {
    let libvirtd = Libvirtd::default();
    let client = SshClient::new(&libvirtd);
    let pools = "pools: { control-plane: {}, names: { role: machine, services: [dns] } }";
    let file = format!(
        "name: lab\nhypervisors: {{ libvirt: {{ uri: \"{}\" }} }}\n{pools}",
        client.uri
    );
    let kprov = create_kprov(&client.netns, &file);
    kprov.run(&UP);
    let address = kprov.json(&["services"])["services"][0]["address"]
        .as_str()
        .unwrap()
        .to_owned();
    let is_listening = || client.netns.sh("ss --listening --tcp --numeric").contains(&address);
    assert!(is_listening());
    kprov.run(&["snapshot", "save", "one"]);
    assert!(is_listening());
    kprov.run(&["down", "--yes"]);
    assert!(!is_listening());
}
