//! A cluster on one libvirtd.

use kprov_test_harness::Kprov;
use kprov_test_libvirt::{Libvirtd, SshClient};
use serde_json::json;

#[test]
#[ignore = "needs root and libvirt, and takes minutes"]
fn local_cluster() {
    let libvirtd = Libvirtd::default();
    assert_lifecycle(&libvirtd, &Kprov::default().in_namespace(&libvirtd.netns));
}

#[test]
#[ignore = "needs root, libvirt and sshd, and takes minutes"]
fn remote_cluster() {
    let libvirtd = Libvirtd::default();
    let client = SshClient::new(&libvirtd);
    let file = format!(
        "hypervisors:\n  rack: {{ backend: libvirt, uri: \"{}\" }}\n",
        client.uri
    );
    assert_lifecycle(
        &libvirtd,
        &Kprov::default().in_namespace(&client.netns).with_file(&file),
    );
}

#[test]
#[ignore = "needs root and libvirt, and takes minutes"]
fn cluster_with_two_nics_and_small_mtu_is_resized_and_restored() {
    let libvirtd = Libvirtd::default();
    let other = "<network><name>other</name><ip address='10.77.0.1' prefix='24'>\
        <dhcp><range start='10.77.0.9' end='10.77.0.99'/></dhcp></ip></network>";
    libvirtd.virsh(&format!("net-create {}", libvirtd.write("other.xml", other).display()));
    let file = json!({
        "name": "lab", "hypervisors": { "libvirt": {} }, "commands": ["ip link set eth0 mtu 1400"],
        "pools": { "control-plane": { "networks": ["other"] }, "worker": { "cpus": 1, "networks": ["other"] } },
    });
    let kprov = Kprov::default()
        .in_namespace(&libvirtd.netns)
        .with_file(&file.to_string());
    kprov.run_with_progress(&["up"]);
    let run_on_worker = |script: &str| kprov.run(&["ssh", "worker-1", "--", script]).stdout;
    assert!(
        run_on_worker("ip -o address").contains("10.77.0.")
            && run_on_worker("ip -o link show eth0").contains("mtu 1400")
    );
    let status = kprov.json(&["status"]);
    for (index, node) in kprov.items("nodes").iter().enumerate() {
        assert_eq!(
            node["status"]["addresses"][0]["address"],
            status["machines"][index]["address"]
        );
    }

    let create_marker = |name: &str| {
        kprov.kubectl(&format!("create configmap {name} -n kube-public"));
        run_on_worker(&format!("touch {name}"));
    };
    create_marker("before");
    kprov.run_with_progress(&["snapshot", "save", "one"]);
    create_marker("after");
    kprov.run_with_progress(&["snapshot", "restore", "one", "--yes"]);
    let objects = kprov.kubectl("get configmaps -n kube-public");
    assert!(objects.contains("before") && !objects.contains("after"), "{objects}");
    assert_eq!(run_on_worker("ls"), "before\n");

    kprov.run_with_progress(&["up", "--set", "pools.worker.cpus=2", "--set", "pools.worker.disk=40G"]);
    let gibibytes: u32 = run_on_worker("df -BG --output=size / | tr -dc 0-9").parse().unwrap();
    assert!(run_on_worker("nproc") == "2\n" && gibibytes > 35);
}

fn assert_lifecycle(libvirtd: &Libvirtd, kprov: &Kprov) {
    let before = libvirtd.contents();
    kprov.run_with_progress(&["--backend", "libvirt", "up"]);

    let status = kprov.json(&["status"]);
    assert_eq!(status["ready"], true, "{status}");
    let machines = status["machines"].as_array().expect("a list");
    let mut names: Vec<&str> = machines.iter().filter_map(|machine| machine["name"].as_str()).collect();
    names.sort_unstable();
    assert_eq!(names.len(), 2);
    assert_eq!(
        libvirtd
            .virsh("list --state-running --persistent --name")
            .lines()
            .collect::<std::collections::BTreeSet<_>>(),
        names.iter().copied().collect()
    );
    for name in &names {
        let devices = libvirtd.virsh(&format!("domblklist {name}; domiflist {name}"));
        assert!(
            ["disk0.qcow2", "seed.iso", "virtio"]
                .iter()
                .all(|device| devices.contains(device)),
            "{devices}"
        );
        assert_eq!(kprov.run(&["ssh", name, "--", "hostname"]).stdout.trim(), *name);
        assert!(!kprov.run(&["logs", name]).stdout.trim().is_empty());
    }

    assert_eq!(kprov.list_ready_nodes(), names);
    assert_eq!(kprov.json(&["plan"])["actions"], json!([]));

    kprov.run(&["down", "--yes"]);
    assert_eq!(libvirtd.contents(), before);
}
