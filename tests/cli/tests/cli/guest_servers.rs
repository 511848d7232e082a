//! The validation of the guests' proxy and name servers.

use kprov_test_harness::Kprov;
use serde_json::{Value, json};

use crate::blank_guests::{UP, create_kprov, write_project};
use crate::os_image::run_script;

#[test]
fn invalid_proxy_url_is_rejected_without_printing_it() {
    for (url, expected_message) in [
        ("http://me:canary@127.0.0.1:3128", "loopback"),
        ("http://me:canary@LocalHost.:3128", "loopback"),
        ("http://me:canary@[::1]:3128", "loopback"),
        ("http://me:canary@[::ffff:127.0.0.1]:3128", "loopback"),
        ("socks5://me:canary@127.8.0.1:1080", "loopback"),
        ("http://me:canary@0.0.0.0:3128", "unspecified"),
        ("me:canary@proxy.test:3128", "expected a scheme"),
        ("http://me:canary @proxy.test", "white space"),
        ("canary://proxy.test", "the scheme is not one of"),
        ("http://me:canary@proxy.test:99999", "invalid port"),
        ("http://me:canary@", "empty host"),
        ("http://me:canary/x@proxy.test", "percent-encode"),
        ("http://me:12/canary@proxy.test", "expected no path"),
    ] {
        let kprov = Kprov::default().with_file(&format!("proxy:\n  url: '{url}'"));
        let assignment = format!("proxy.url={url}");
        for arguments in [&["validate"][..], &["validate", "--set", &assignment]] {
            let output = kprov
                .try_run(arguments)
                .assert_exit_code(2)
                .assert_output_contains("proxy.url: ")
                .assert_output_contains(expected_message)
                .assert_output_contains("help: ");
            assert!(!output.stderr.contains("canary"), "{output:?}");
        }
    }
}

#[test]
fn valid_proxy_url_is_accepted() {
    for url in [
        json!("http://me:p%2Fw@proxy.test:3128/"),
        json!("https://localhost.example.test"),
        json!("socks5h://10.0.0.1:1080"),
        json!({ "env": "UNSET_PROXY_URL" }),
    ] {
        let file = json!({ "proxy": { "url": url } });
        Kprov::default().with_file(&file.to_string()).run(&["validate"]);
    }
}

#[test]
fn invalid_nameserver_is_rejected() {
    for (address, expected_message) in [
        ("127.0.0.53", "is a loopback address"),
        ("0.0.0.0", "is not a unicast address"),
        ("224.0.0.251", "is not a unicast address"),
        ("10.0.0.2:53", "is not an IPv4 address"),
    ] {
        Kprov::default()
            .with_file(&format!("network:\n  nameservers:\n    - 10.0.0.2\n    - {address}"))
            .try_run(&["validate"])
            .assert_exit_code(2)
            .assert_output_contains("kprov.yaml:4:")
            .assert_output_contains("network.nameservers")
            .assert_output_contains(expected_message);
    }
}

#[test]
#[ignore = "needs QEMU"]
fn invalid_proxy_url_from_the_environment_is_rejected_before_anything_is_created() {
    let kprov = create_kprov().env("PROXY_URL", "http://me:canary@127.0.0.1:3128");
    write_project(kprov.dir(), "name: lab\nproxy: { url: { env: PROXY_URL } }");
    let output = kprov
        .try_run(&UP)
        .assert_exit_code(2)
        .assert_output_contains("proxy.url")
        .assert_output_contains("loopback");
    assert!(!output.stderr.contains("canary"), "{output:?}");
    assert_eq!(kprov.json(&["list"])["clusters"], json!([]));
}

#[test]
#[ignore = "needs QEMU"]
fn changed_nameservers_are_reported_under_their_own_key() {
    let kprov = create_kprov();
    write_project(kprov.dir(), "name: lab");
    kprov.run(&UP);
    kprov
        .try_run(&["plan", "--set", "network.nameservers=[10.0.0.2]"])
        .assert_exit_code(2)
        .assert_output_contains("network.nameservers: ");
}

#[test]
#[ignore = "needs QEMU"]
fn stored_cluster_with_loopback_servers_can_be_inspected_and_deleted() {
    let kprov = create_kprov();
    write_project(kprov.dir(), "name: lab");
    kprov.run(&UP);
    let state_path = kprov
        .dir()
        .join(run_script(&kprov, "find home -path '*/lab/state.json'").trim());
    let mut state: Value = serde_json::from_slice(&std::fs::read(&state_path).unwrap()).unwrap();
    state["spec"]["proxy"] = json!({ "url": "http://127.0.0.1:3128" });
    state["spec"]["network"]["nameservers"] = json!(["127.0.0.53"]);
    std::fs::write(&state_path, state.to_string()).unwrap();
    kprov.write_file(&state["spec"].to_string());

    kprov
        .try_run(&["validate"])
        .assert_exit_code(2)
        .assert_output_contains("2 problems");
    assert_eq!(kprov.json(&["status"])["machines"][0]["power"], "on");
    kprov.run(&["down", "--yes"]);
    assert_eq!(kprov.json(&["list"])["clusters"], json!([]));
}
