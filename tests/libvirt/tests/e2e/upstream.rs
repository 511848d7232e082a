//! A stock system, and Kubernetes from servers that have upstream's layouts.

use kprov_test_harness::{Kprov, UPSTREAM_ADDRESS, UpstreamServers, get_test_cache, run};
use kprov_test_libvirt::Libvirtd;
use serde_json::json;

#[test]
#[ignore = "needs root and libvirt, and takes minutes"]
fn stock_debian_with_upstream_kubernetes() {
    let libvirtd = Libvirtd::default();
    let kprov = Kprov::default()
        .in_namespace(&libvirtd.netns)
        .env("KPROV_CACHE", libvirtd.file("cache"))
        .env("no_proxy", UPSTREAM_ADDRESS)
        .env("NO_PROXY", UPSTREAM_ADDRESS);
    let directory = get_test_cache().join("upstream");
    let servers = UpstreamServers::start(&kprov, &libvirtd.netns, &directory);
    for (source, target) in [
        ("coredns", "coredns/coredns:v1.12.1"),
        ("etcd", "etcd:3.5.16-0"),
        ("pause", "pause:3.10"),
        ("pause", "pause:3.10.1"),
    ] {
        servers.registry.push_image(&directory.join("images"), source, target);
    }
    let file = json!({
        "name": "lab",
        "os": directory.join("debian.qcow2"),
        "source": "upstream",
        "version": "1.34",
        "hypervisors": { "libvirt": {} },
        "pools": { "control-plane": { "firmware": "uefi" } },
        "mirrors": servers.mirrors,
        "registries": servers.registries,
        "login": { "user": "ops" },
        "packages": ["tree"],
        "commands": ["echo \"it's $((1 + 1))\" >/etc/greeting"],
        "certificate_names": ["lab.example.test"],
        // Debian's etcd is older than the one that kubeadm would pass options for.
        "kubeadm": { "cluster_configuration": { "etcd": { "local": { "imageTag": "3.5.16-0" } } } },
    });
    kprov.write_file(&file.to_string());
    kprov.run_with_progress(&["up"]);

    assert_eq!(kprov.list_ready_nodes(), ["lab-control-plane-1"]);
    let output = kprov.run(&[
        "ssh",
        "control-plane-1",
        "--",
        "whoami; cat /etc/greeting; ls -d /sys/firmware/efi /usr/bin/tree",
    ]);
    assert_eq!(output.stdout, "ops\nit's 2\n/sys/firmware/efi\n/usr/bin/tree\n");
    assert_eq!(
        run(&mut kprov.kubectl_command("--tls-server-name lab.example.test get --raw /readyz")),
        "ok"
    );
    assert_eq!(kprov.json(&["plan"])["actions"], json!([]));
}
