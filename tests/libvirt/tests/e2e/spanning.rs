//! One cluster on two hypervisors that share no network.

use kprov_test_harness::Kprov;
use kprov_test_libvirt::{Libvirtd, SshClient};
use serde_json::{Value, json};

#[test]
#[ignore = "needs root and libvirt, and takes minutes"]
fn control_plane_on_libvirt_and_worker_on_qemu() {
    let libvirtd = Libvirtd::default();
    assert_joined(&libvirtd, json!({ "backend": "libvirt" }), json!({ "backend": "qemu" }));
}

#[test]
#[ignore = "needs root, libvirt and sshd, and takes minutes"]
fn two_libvirt_hosts_with_only_nat() {
    let local = Libvirtd::default();
    let remote = Libvirtd::default();
    remote.netns.sh("hostname far");
    let (uri, _) = SshClient::connect(&local.netns, &remote);
    assert_joined(
        &local,
        json!({ "backend": "libvirt", "uri": uri }),
        json!({ "backend": "libvirt" }),
    );
}

fn assert_joined(local: &Libvirtd, first: Value, second: Value) {
    let pools = json!({ "control-plane": { "on": ["first"] }, "worker": { "on": ["second"], "cpus": 1 } });
    let file = json!({ "name": "lab", "hypervisors": { "first": first, "second": second }, "pools": pools });
    let before = local.contents();
    let kprov = Kprov::default().in_namespace(&local.netns).with_file(&file.to_string());
    kprov.run_with_progress(&["up"]);
    kprov.load_busybox();
    kprov.assert_traffic("lab-worker-1", "lab-control-plane-1");
    assert_eq!(
        kprov.get("node lab-worker-1")["metadata"]["labels"]["topology.kubernetes.io/zone"],
        "second"
    );
    assert_eq!(kprov.json(&["plan"])["actions"], json!([]));
    kprov.run(&["down", "--yes"]);
    assert_eq!(local.contents(), before);
}
