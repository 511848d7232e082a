//! The configuration that kprov writes for RKE2 and OKD, validated by upstream's key lists, schemas and programs.

use std::time::Duration;

use kprov_test_distros::{ChildGuard, oracles, releases};
use kprov_test_harness::{CommandOutput, HttpFixture, Kprov, Netns, copy_test_cache, wait_until};
use kprov_test_vsphere::VCenter;
use serde_json::{Value, json};

use crate::rendering::{VSPHERE_SETTINGS, find_files, render_cluster};

const POOL_SETTINGS: &str = "
pools: { control-plane: { count: 3 }, worker: { count: 2, taints: ['a=b:NoSchedule'] } }
";
const REGISTRY_SETTINGS: &str = "
registries: { docker.io: { mirrors: ['https://m.test'] }, m.test: { username: a, password: canary } }
proxy: { url: 'http://canary@p.test:3128' }
";
const OPENSHIFT_SETTINGS: &str = r#"
source: openshift
version: 4.21.3
okd: { pull_secret: '{"auths": {"canary": {}}}' }
pools: { control-plane: {} }
"#;

fn assert_no_secret_rendered(kprov: &Kprov) {
    CommandOutput::of(kprov.build_host_command("grep").args(["-r", "canary", "out"])).assert_exit_code(1);
}

fn read_rke2_keys(version: &str) -> Value {
    oracles::read_document(oracles::get_path(&format!("rke2/config-keys-v{version}.json")))
}

#[test]
#[ignore = "needs upstream's key lists"]
fn rke2_supports_each_key_that_kprov_writes_or_accepts_with_test_data() {
    for version in ["1.34.3", "1.36.3"] {
        let known_keys = read_rke2_keys(version);
        for settings in [
            POOL_SETTINGS,
            &format!("{POOL_SETTINGS}{REGISTRY_SETTINGS}addons: {{ ingress: {{}}, metrics-server: {{}} }}"),
            &format!("{VSPHERE_SETTINGS}addons: {{ vsphere: {{}} }}"),
        ] {
            let kprov = render_cluster(&format!("distro: rke2\nversion: {version}\n{settings}"));
            for (role, pool) in [("server", "control-plane"), ("agent", "worker")] {
                for path in find_files(&kprov, &format!("*/lab-{pool}-*/etc/rancher/rke2/config.yaml*")) {
                    oracles::assert_known_rke2_keys(&oracles::read_document(path), role, &known_keys);
                }
            }
            assert_no_secret_rendered(&kprov);
        }
    }
    let schema = Kprov::default().json(&["schema"]);
    let known_keys = read_rke2_keys("1.36.3");
    for role in ["server", "agent"] {
        let accepted_settings = &schema["$defs"]["rke2"]["properties"][role]["properties"];
        oracles::assert_known_rke2_keys(accepted_settings, role, &known_keys);
    }
}

#[test]
#[ignore = "needs upstream's schema"]
fn install_config_and_ignition_configs_are_valid_with_test_data() {
    for settings in [POOL_SETTINGS, REGISTRY_SETTINGS, OPENSHIFT_SETTINGS] {
        let kprov = render_cluster(&format!("distro: okd\n{settings}"));
        let config_path = kprov.dir().join("out/host/install-config.yaml");
        oracles::assert_valid_install_config(&config_path);
        assert!(oracles::read_document(&config_path)["platform"]["none"].is_object());
        for path in find_files(&kprov, "*.ign") {
            oracles::assert_valid_ignition_config(&path);
        }
        assert_no_secret_rendered(&kprov);
    }
}

#[test]
#[ignore = "needs vcsim and upstream's schema"]
fn install_config_refers_to_existing_vcenter_objects_with_test_data() {
    let netns = Netns::default();
    // The installer's schema rejects a higher port for a vCenter.
    netns.sh("echo 20000 32000 >/proc/sys/net/ipv4/ip_local_port_range");
    netns.enter(assert_vsphere_topology_exists);
}

fn assert_vsphere_topology_exists() {
    let vcenter = VCenter::default();
    let mirror = HttpFixture::default();
    let cache_directory = copy_test_cache();
    releases::publish_okd_tools(&mirror);
    let cluster_file = json!({
        "name": "lab",
        "distro": "okd",
        "os": "./coreos.raw",
        "mirrors": mirror.mirrors(&["github.com"]),
        "hypervisors": { "vsphere": vcenter.settings() },
        "network": { "cidr": "10.20.0.0/24", "range": "10.20.0.50-10.20.0.69" },
        "pools": { "control-plane": { "cpus": 2, "memory": "4G" } },
    });
    let kprov = Kprov::default()
        .env("KPROV_CACHE", cache_directory.path())
        .with_file(&cluster_file.to_string());
    let bootable_disk = [&[0; 510][..], b"\x55\xaa", &[0; 3584]].concat();
    std::fs::write(kprov.dir().join("coreos.raw"), bootable_disk).unwrap();

    // `up` never finishes, since vcsim boots no guest. The fake installer validates install-config.yaml.
    let _up_process = ChildGuard::spawn(&mut kprov.command(&["up"]));
    let asset_directory = kprov.dir().join("home/clusters/lab/okd");
    wait_until("the installer's assets", Duration::from_secs(60), || {
        asset_directory.join("oc").metadata().ok()
    });
    let install_config = oracles::read_document(asset_directory.join(".openshift_install_state.json"));
    let topology = &install_config["platform"]["vsphere"]["failureDomains"][0]["topology"];
    for key in ["computeCluster", "datastore", "folder"] {
        let inventory_path = topology[key].as_str().unwrap();
        assert_ne!(vcenter.govc(&["ls", "-i", inventory_path]), "", "{topology}");
    }
    // The template's folder is named after the datastore's id, which contains slashes in vcsim.
    let template_name = topology["template"].as_str().unwrap().rsplit('/').next().unwrap();
    assert_ne!(vcenter.govc(&["find", "/DC0/vm", "-name", template_name]), "");
}
