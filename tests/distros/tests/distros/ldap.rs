//! LDAP settings, against a real slapd.

use std::fs;
use std::path::Path;

use kprov_pki::CertifiedKey;
use kprov_test_distros::ChildGuard;
use kprov_test_distros::okd::oauth::OAUTH;
use kprov_test_distros::okd::running_cluster::FakeOkdCluster;
use kprov_test_harness::{Kprov, build_tool_command, find_free_port, run, wait_for_port};
use serde_json::json;

use crate::fixture::run_addons;

/// Starts slapd in `directory`, and writes its CA certificate to `ca.pem` there.
fn start_slapd(directory: &Path, ldap_port: u16, ldaps_port: u16) -> ChildGuard {
    let ca = CertifiedKey::generate_ca("ldap").unwrap();
    let identity = CertifiedKey::generate_server(Some(&ca), &["127.0.0.1"]).unwrap();
    for (name, content) in [
        ("slapd.conf", include_str!("templates/slapd.conf")),
        ("entries.ldif", include_str!("templates/entries.ldif")),
        ("tls.crt", &identity.certificate),
        ("tls.key", &identity.key),
        ("ca.pem", &ca.certificate),
    ] {
        fs::write(directory.join(name), content).unwrap();
    }
    run(build_tool_command("slapadd")
        .args(["-f", "slapd.conf", "-l", "entries.ldif"])
        .current_dir(directory));
    let urls = format!("ldap://127.0.0.1:{ldap_port} ldaps://127.0.0.1:{ldaps_port}");
    let slapd = ChildGuard::spawn(
        build_tool_command("slapd")
            .args(["-d", "0", "-f", "slapd.conf", "-h", &urls])
            .current_dir(directory),
    );
    wait_for_port(ldaps_port);
    slapd
}

#[test]
#[ignore = "needs slapd, kube-apiserver and upstream's CRDs"]
fn only_settings_that_bind_and_find_the_admin_are_applied_with_test_data() {
    let cluster = FakeOkdCluster::start();
    let kprov = Kprov::default();
    let ldap_port = find_free_port();
    let ldaps_port = find_free_port();
    let _slapd = start_slapd(kprov.dir(), ldap_port, ldaps_port);
    let other_ca = CertifiedKey::generate_ca("other").unwrap();
    fs::write(kprov.dir().join("other.pem"), other_ca.certificate).unwrap();
    let settings = json!({
        "url": format!("ldaps://127.0.0.1:{ldaps_port}/o=lab?cn"),
        "bind_dn": "cn=reader,o=lab",
        "bind_password": "canary-of-ldap",
        "ca": "ca.pem",
        "admin": "teacher",
    });
    kprov.write_file(&json!({ "distro": "okd", "addons": { "authentication": { "ldap": settings } } }).to_string());
    let apply_with_setting = |setting: &str| {
        let assignment = format!("addons.authentication.ldap.{setting}");
        run_addons(&kprov, &cluster.server, &["apply", "--set", &assignment])
    };
    let get_added_provider = || cluster.server.api.get_object(OAUTH)["spec"]["identityProviders"][1].clone();

    let unknown_base_dn = format!("url=ldaps://127.0.0.1:{ldaps_port}/o=other?cn");
    for (setting, expected_message) in [
        ("bind_password=canary-wrong", "binding as"),
        ("ca=other.pem", "connecting"),
        ("admin=*", "nothing under"),
        (&unknown_base_dn, "searching"),
    ] {
        apply_with_setting(setting)
            .assert_exit_code(1)
            .assert_output_contains(expected_message);
        assert!(get_added_provider().is_null());
    }
    apply_with_setting("admin=teacher").assert_success();
    assert_eq!(get_added_provider()["ldap"]["bindDN"], "cn=reader,o=lab");
    apply_with_setting(&format!("url=ldap://127.0.0.1:{ldap_port}/o=lab?cn")).assert_success();
}
