//! The DNS, load balancer and registry services, on a cluster created from a bundle.

use kprov_test_harness::workload::pod;
use kprov_test_harness::{Kprov, Netns, build_tool_command, push_image, run};
use serde_json::{Value, json};

const CLUSTER_FILE: &str = "
name: lab
network: { egress: false, cidr: 192.168.77.0/24, domain: test }
pools:
  control-plane: {}
  lb: { services: [balancer, dns, registry] }
";

#[test]
#[ignore = "needs root and QEMU, and takes minutes"]
fn a_bundle_creates_a_cluster_with_dns_and_a_registry() {
    let source = Kprov::default().with_file(CLUSTER_FILE);
    let netns = Netns::default();
    source.run(&["bundle"]);
    let kprov = Kprov::default()
        .with_wrapper(netns.wrapper())
        .with_file(CLUSTER_FILE)
        .env("KPROV_CACHE", source.dir().join("empty"));
    kprov.run_with_progress(&[
        "up",
        "--bundle",
        &source.dir().join("kprov-bundle.tar").to_string_lossy(),
    ]);

    let services = kprov.json(&["services"]);
    let inventory = kprov.json(&["inventory"]);
    let get_string = |value: &Value| value.as_str().expect("the value is a string").to_owned();
    let get_service_address = |name: &str| {
        get_string(
            &services["services"]
                .as_array()
                .unwrap()
                .iter()
                .find(|endpoint| endpoint["service"] == name)
                .unwrap()["address"],
        )
    };
    let [node, lb] =
        ["lab-control-plane-1", "lab-lb-1"].map(|name| get_string(&inventory["all"]["hosts"][name]["address"]));
    let server = get_service_address("dns").replace(':', " -p ");
    let dig = |query: &str| {
        netns
            .sh(&format!("dig +tcp +short @{server} {query}"))
            .trim()
            .to_owned()
    };
    let names = [
        "lab-control-plane-1.lab.test",
        "api.lab.test",
        "api-int.lab.test",
        "any.apps.lab.test",
        "registry.lab.test",
    ];
    assert_eq!(names.map(dig), [&node, &node, &node, &lb, &lb].map(String::clone));
    assert_eq!(dig(&format!("-x {lb}")), "lab-lb-1.lab.test.");

    std::fs::write(kprov.dir().join("inventory.json"), inventory.to_string()).unwrap();
    let pings = run(kprov
        .build_host_command("ansible")
        .args(["-i", "inventory.json", "-m", "ping", "all"])
        .env("LC_ALL", "C.UTF-8")
        .env("ANSIBLE_HOME", "ansible"));
    assert_eq!(pings.matches("pong").count(), 2);

    let registry_directory = kprov.dir().join("home/clusters/lab/registry");
    let credentials = format!(
        "kprov:{}",
        std::fs::read_to_string(registry_directory.join("password")).unwrap()
    );
    let curl = || {
        let mut curl = kprov.build_host_command("curl");
        curl.args(["--noproxy", "*", "--user", &credentials, "--cacert"])
            .arg(registry_directory.join("ca.crt"));
        curl
    };
    kprov.build_busybox_archive(build_tool_command("busybox").get_program(), "custom");
    push_image(
        curl,
        &format!("https://{}", get_service_address("registry")),
        &kprov.dir().join("image"),
        "custom",
        "library/custom:1",
    );
    for (name, image) in [
        ("named", "registry.lab.test:5000/library/custom:1"),
        ("mirrored", "custom:1"),
    ] {
        let mut pod = pod(name, "lab-control-plane-1", "echo ran");
        pod["spec"]["containers"][0]["image"] = json!(image);
        kprov.apply(&[pod]);
        assert_eq!(kprov.wait_for_pod_log(name), "ran\n");
    }
}
