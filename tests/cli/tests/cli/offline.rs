//! The commands that need no machine.

use std::process::Stdio;

use kprov_test_harness::{CommandOutput, Kprov, run};
use serde_json::json;

#[test]
fn validate_defaults_to_one_control_plane_and_one_worker() {
    let layout = Kprov::default().json(&["validate"]);
    let machines = layout["machines"].as_array().unwrap();
    let names: Vec<_> = machines
        .iter()
        .map(|machine| (&machine["name"], &machine["role"]))
        .collect();
    assert_eq!(
        json!(names),
        json!([
            ["kprov-qemu-control-plane-1", "control-plane"],
            ["kprov-qemu-worker-1", "worker"]
        ])
    );
    assert_eq!(layout["distro"], "kubeadm");
}

#[test]
fn plan_lists_the_actions_and_writes_no_state() {
    let kprov = Kprov::default().with_file("name: lab");
    let plan = kprov.json(&["plan"]);
    let has_action = |verb: &str, target: &str| {
        plan["actions"]
            .as_array()
            .unwrap()
            .iter()
            .any(|action| action["verb"] == verb && action["target"] == target)
    };
    assert!(
        has_action("create", "lab-worker-1")
            && has_action("init", "lab-control-plane-1")
            && has_action("verify", "cluster"),
        "{plan}"
    );
    assert!(!kprov.dir().join("home").exists());
}

#[test]
fn render_masks_secrets_and_ignores_the_hosts_proxy() {
    let file = "name: lab\nlogin: { password: canary-1 }\n\
                registries: { r.test: { username: canary-user, password: canary-2 } }";
    let kprov = Kprov::default().with_file(file);
    kprov.run(&["render", "plain"]);
    run(kprov
        .command(&["render", "proxied"])
        .env("HTTPS_PROXY", "http://127.0.0.1:9")
        .env("http_proxy", "http://127.0.0.1:9"));
    run(kprov.build_host_command("diff").args(["-r", "plain", "proxied"]));

    let find_matching_files =
        |pattern: &str| CommandOutput::of(kprov.build_host_command("grep").args(["-rlE", pattern, "plain"])).stdout;
    assert_eq!(find_matching_files("canary|PRIVATE KEY"), "");
    assert_eq!(
        find_matching_files("InitConfiguration"),
        "plain/lab-control-plane-1/etc/kprov/kubeadm-init.yaml\n"
    );
}

#[test]
fn doctor_reports_a_missing_program_and_its_install_command() {
    let kprov = Kprov::default().env("PATH", "/nonexistent");
    let output = kprov.try_run(&["doctor"]).assert_exit_code(1);
    assert!(
        output.stdout.contains("qemu-system-x86_64 is not installed"),
        "{}",
        output.stdout
    );
    assert!(output.stdout.contains("install qemu-system-x86"), "{}", output.stdout);
}

#[test]
fn doctor_offers_a_stock_os_on_a_host_without_mmdebstrap() {
    let kprov = Kprov::default();
    let cache = kprov.dir().join("cache");
    let kprov = kprov.env("KPROV_CACHE", cache).env("PATH", "/nonexistent");
    let findings = kprov.try_run(&["doctor"]).assert_exit_code(1).stdout;
    let expected_help = "install mmdebstrap`, or set `os` to a stock image such as `ubuntu-24.04`";
    assert!(findings.contains(expected_help), "{findings}");

    kprov.write_file("{ os: ubuntu-24.04, source: upstream, version: 1.34.3 }");
    let findings = kprov.try_run(&["doctor"]).assert_exit_code(1).stdout;
    assert!(
        findings.contains("qemu-system-x86_64") && !findings.contains("mmdebstrap"),
        "{findings}"
    );
}

#[test]
fn closed_stdout_pipe_is_not_an_error() {
    let kprov = Kprov::default();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = kprov
        .command(&["validate"])
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
