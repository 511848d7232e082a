//! The input that validation rejects.

use std::sync::Arc;

use kprov_distros::Kubeadm;
use kprov_engine::commands;
use kprov_model::Bootstrapper;
use kprov_test_engine::EngineFixture;
use kprov_test_harness::Kprov;
use serde_json::json;

#[test]
fn invalid_settings_are_rejected_with_their_line_and_cause() {
    for (cluster_file, expected_message) in [
        ("distro: rke\nversion: v1.24.10-rancher4-1", "RKE1"),
        (
            "distro: rke2\nrke2: { server: { secret-encryption: true } }",
            "secrets-encryption",
        ),
        ("distro: rke2\nrke2: { agent: { etcd-arg: [a] } }", "etcd-arg"),
        ("distro: rke2\nrke2: { server: { prime: true } }", "RKE2 1.36 or later"),
        ("distro: okd\npools: { control-plane: { count: 5 } }", "1 or 3"),
        ("distro: okd\npools: { worker: { memory: 1G } }", "memory"),
        ("distro: okd\nsource: openshift\nversion: 4.21.3", "pull secret"),
        ("distro: okd\nendpoint: floating", "balancer"),
        ("distro: okd\naddons: { metallb: {} }", "metallb"),
        (
            "distro: okd\npools: { worker: { autoscale: { min: 1, max: 3 } } }",
            "Machine API",
        ),
        ("distro: okd\naddons: { logging: {} }", "object store"),
        (
            "distro: okd\naddons: { authentication: { ldap: { url: 'https://a.test' } } }",
            "not an LDAP URL",
        ),
        (
            "distro: okd\n\
             addons: { authentication: { remove_kubeadmin: true, ldap: { url: 'ldaps://a.test/dc=a' } } }",
            "has logged in",
        ),
        ("pools: { worker: { autoscale: { min: 1, max: 3 } } }", "Machine API"),
        ("addons: { authentication: {} }", "authentication"),
        ("addons: { ingress: { controller: nginx } }", "traefik"),
        ("addons: { rook: { pool: worker } }", "extra_disks"),
        ("addons: { vsphere: {} }", "vSphere"),
        (
            "network: { cidr: 10.7.0.0/24 }\n\
             pools: { worker: { machines: { 1: { address: 10.7.0.20 } } } }\n\
             addons: { metallb: { addresses: [10.7.0.10-10.7.0.30] } }",
            "10.7.0.20",
        ),
        (
            "addons: { charts: { web: { repository: 'https://a.test' } } }",
            "`version`",
        ),
        ("addons: { manifests: { web: absent.yaml } }", "absent.yaml"),
    ] {
        Kprov::default()
            .with_file(cluster_file)
            .try_run(&["validate"])
            .assert_exit_code(2)
            .assert_output_contains("kprov.yaml:")
            .assert_output_contains(expected_message);
    }
}

#[test]
fn vsphere_cannot_be_added_to_an_existing_kubeadm_cluster() {
    let fixture = EngineFixture {
        distro: Arc::new(Kubeadm),
        ..EngineFixture::default()
    };
    fixture.write_file("kprov.yaml", "{ name: lab, distro: kubeadm, os: ./base.raw }");
    let without_vsphere = commands::validate_cluster(&fixture.build_engine(), &fixture.build_request(&[])).unwrap();
    let mut with_vsphere = without_vsphere.clone();
    with_vsphere.addons.insert("vsphere".to_owned(), json!({}));
    let errors = Kubeadm.validate_change(&without_vsphere, &with_vsphere);
    let error_keys: Vec<String> = errors.iter().map(|error| error.key.join(".")).collect();
    assert_eq!(error_keys, ["addons.vsphere"]);
    assert_eq!(Kubeadm.validate_change(&with_vsphere, &with_vsphere), []);
}
