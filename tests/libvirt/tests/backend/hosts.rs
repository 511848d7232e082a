//! Kinds of hypervisor: remote, unprivileged, with and without KVM.

use kprov_core::ErrorKind;
use kprov_core::provider::{Demand, PortRef, Power, Severity};
use kprov_test_harness::run;
use kprov_test_libvirt::{Libvirtd, SshClient};
use serde_json::json;

use crate::harness::{Harness, NO_RESOURCES, TestCluster};

#[test]
#[ignore = "needs root, libvirt and sshd"]
fn remote_host_is_used_only_over_ssh() {
    let libvirtd = Libvirtd::default();
    let client = SshClient::new(&libvirtd);
    let uri = format!("{}&command={}", client.uri, client.ssh.display());
    let harness = Harness::new(&libvirtd, json!({ "uri": uri })).with_client(&client.netns);
    let cluster = TestCluster::new("lab", 1);
    libvirtd.netns.sh("ip route add 172.20.0.0/16 dev lan");
    let description = harness.run_ok(harness.provider.describe());
    assert!(
        description.taken_ranges.contains(&"172.20.0.0/16".parse().unwrap()),
        "{description:?}"
    );
    let local = Harness::new(&libvirtd, json!({}));
    assert_eq!(description.identity, local.run_ok(local.provider.describe()).identity);

    let machine = harness.create_cluster(&cluster);
    harness.boot_machine(&machine);
    let route = harness.run_ok(harness.provider.route(PortRef {
        machine,
        address: cluster.build_host_entry(1).address,
        port: 22,
    }));
    let hop = route.via.unwrap();
    let mut ssh = client.netns.command("ssh");
    ssh.args(hop.options.iter().flat_map(|option| ["-o", option]))
        .arg(hop.destination);
    assert!(run(ssh.args(["ip", "route", "get", &route.address.ip().to_string()])).contains("dev kprov"));
    harness.delete_cluster(&cluster);
    assert_eq!(libvirtd.contents(), ["lan"]);

    libvirtd.write("key.pub", "");
    let unauthorized = Harness::new(&libvirtd, json!({ "uri": uri })).with_client(&client.netns);
    assert_eq!(
        unauthorized.run(unauthorized.provider.describe()).unwrap_err().kind,
        ErrorKind::Failed
    );
    let unreachable =
        Harness::new(&libvirtd, json!({ "uri": uri.replace(":2222", ":2223") })).with_client(&client.netns);
    assert_eq!(
        unreachable.run(unreachable.provider.describe()).unwrap_err().kind,
        ErrorKind::Unavailable
    );
}

#[test]
#[ignore = "needs root and libvirt"]
fn session_works_on_an_existing_bridge() {
    let libvirtd = Libvirtd::stopped();
    libvirtd
        .netns
        .sh("for b in br0 br1; do ip link add $b up type bridge; done; ip address add 10.1.0.1/24 dev br0");
    let (uri, home) = libvirtd.start_session("br0");
    let create_harness = |bridge: &str| {
        Harness::new(
            &libvirtd,
            json!({ "uri": uri, "bridge": bridge, "pool_dir": home.join("pools") }),
        )
    };
    let harness = create_harness("br0");
    let cluster = TestCluster::new("lab", 1);
    let findings = harness.run_ok(harness.provider.diagnose(Demand::default()));
    assert!(
        findings.iter().all(|finding| finding.severity == Severity::Ok),
        "{findings:?}"
    );
    harness.boot_machine(&harness.create_cluster(&cluster));
    assert!(libvirtd.netns.sh("ip link show master br0").contains("tap0"));

    let forbidden = create_harness("br1");
    let other = TestCluster::new("other", 2);
    let error = forbidden
        .run(
            forbidden
                .provider
                .set_power(forbidden.create_cluster(&other), Power::On),
        )
        .unwrap_err();
    assert!(error.to_string().contains("allow BRIDGE"), "{error}");
    harness.delete_cluster(&other);
    harness.delete_cluster(&cluster);
    assert_eq!(
        std::fs::read_dir(home.join("pools")).unwrap().count(),
        1,
        "only the image pool remains"
    );
}

/// Whether or not this host's KVM works, the selected accelerator runs a guest and is the one reported.
#[test]
#[ignore = "needs root and libvirt"]
fn selected_accelerator_runs_a_guest() {
    // As root, QEMU can open /dev/kvm on a host without udev too.
    let libvirtd = Libvirtd::with_qemu_conf("user = \"root\"\ngroup = \"root\"\n");
    let harness = Harness::new(&libvirtd, json!({ "accelerator": null }));
    let description = harness.run_ok(harness.provider.describe());
    assert_eq!(libvirtd.contents(), NO_RESOURCES);
    let findings = harness.run_ok(harness.provider.diagnose(Demand::default()));
    println!("{findings:#?}");
    assert_eq!(
        findings.iter().any(|finding| finding.message.contains("emulated")),
        description.emulated
    );

    harness.boot_machine(&harness.create_cluster(&TestCluster::new("lab", 1)));
    let xml = libvirtd.virsh("dumpxml lab-m-1");
    assert_eq!(
        [xml.contains("kprov-emulated"), !xml.contains("<domain type='kvm'")],
        [description.emulated; 2]
    );

    libvirtd.kill();
    libvirtd.start();
    let restarted = Harness::new(&libvirtd, json!({ "accelerator": null }));
    let new_description = restarted.run_ok(restarted.provider.describe());
    assert_eq!(
        (new_description.identity, new_description.emulated),
        (description.identity, description.emulated)
    );
}
