//! The userinfo component of a URL appears in no output.

use kprov_test_harness::{CommandOutput, Kprov, find_free_port};

use crate::os_image::{create_fixture, run_script};

#[track_caller]
fn assert_has_no_canary(output: &CommandOutput) {
    assert!(
        !output.stdout.contains("canary") && !output.stderr.contains("canary"),
        "{output:?}"
    );
}

#[test]
fn validate_and_render_mask_credentials() {
    let sha256 = "0".repeat(64);
    for (index, software) in ["", "source: upstream\nruntime: cri-o", "distro: rke2", "distro: okd"]
        .iter()
        .enumerate()
    {
        let kprov = Kprov::default().with_file(&format!(
            "{software}\nos: {{ url: 'https://canary@os.test/a.img', sha256: '{sha256}' }}\n\
             registries: {{ docker.io: {{ mirrors: ['https://me:canary@mirror.test'] }} }}\n\
             addons: {{ charts: {{ web: {{ repository: 'https://me:canary@charts.test', version: 1.0.0 }} }} }}"
        ));
        assert_has_no_canary(&kprov.run(&["validate"]));
        assert_has_no_canary(&kprov.run(&["validate", "-o", "json"]));
        kprov.run(&["render", "output"]);
        assert_eq!(run_script(&kprov, "grep -r canary output || true"), "", "{index}");
        run_script(&kprov, "grep -rq '<secret>@charts.test' output");
    }
}

#[test]
fn credentials_of_a_registry_mirror_become_the_login_of_its_host() {
    let kprov = Kprov::default().with_file("registries: { docker.io: { mirrors: ['https://me:canary@mirror.test'] } }");
    kprov.run(&["render", "output"]);
    let hosts = run_script(&kprov, "cat $(find output -path '*worker*/docker.io/hosts.toml')");
    assert!(hosts.contains(r#"[host."https://mirror.test"]"#), "{hosts}");
    run_script(
        &kprov,
        "find output -path '*/certs.d/mirror.test/hosts.toml' | grep -q .",
    );
}

#[test]
fn configuration_errors_mask_credentials() {
    for file in [
        "os: https://canary@os.test/a.img",
        "os: { url: 'https://me:canary/x@os.test/a.img' }",
        "os: me:canary@os.test/a.img",
        "version: https://me:canary@a.test",
        "registries: { 'me:canary@a.test': {} }",
        "registries: { 'https://me:canary@a.test': {} }",
        "mirrors: { 'https://me:canary@a.test': not a url }",
        "mirrors: { debain: 'https://canary@a.test' }",
        "addons: { charts: { web: { repository: 'https://me:canary#x@charts.test', version: 1.0.0 } } }",
        "endpoint: https://canary@a.test",
    ] {
        assert_has_no_canary(
            &Kprov::default()
                .with_file(file)
                .try_run(&["validate"])
                .assert_exit_code(2),
        );
    }
    assert_has_no_canary(
        &Kprov::default()
            .try_run(&["validate", "--set", "os=https://canary@a.test/a.img"])
            .assert_exit_code(2),
    );
}

#[test]
fn download_sends_credentials_and_prints_none() {
    let kprov = create_fixture().env("no_proxy", "127.0.0.1");
    let port = find_free_port();
    let sha256 = run_script(
        &kprov,
        "echo /:me:canary >httpd.conf; sha256sum disk.qcow2 | cut -c -64",
    );
    let mut server = kprov.build_host_command("busybox");
    let mut server = server
        .args(["httpd", "-f", "-c", "httpd.conf", "-p", &format!("127.0.0.1:{port}")])
        .spawn()
        .unwrap();
    kprov_test_harness::wait_for_port(port);
    let outputs = ["canary-wrong", "canary"].map(|password| {
        let os = format!(
            "os={{ url: 'http://me:{password}@127.0.0.1:{port}/disk.qcow2', sha256: '{}' }}",
            sha256.trim()
        );
        kprov.try_run(&["-v", "image", "build", "--set", &os])
    });
    server.kill().unwrap();
    server.wait().unwrap();
    let [rejected, accepted] = outputs;
    assert_has_no_canary(&rejected.assert_exit_code(1).assert_output_contains("401"));
    assert_has_no_canary(&accepted.assert_success());

    run_script(
        &kprov,
        "echo 'a node on https://me:canary@os.test/a.img' | tee cache/base/*/title",
    );
    assert_has_no_canary(&kprov.run(&["image", "list"]));
}

#[test]
fn secret_over_the_size_limit_is_bad_input() {
    let kprov = create_fixture();
    run_script(&kprov, "head -c 2000000 /dev/zero >large");
    for source in ["{ file: large }", "{ command: cat large }"] {
        let assignment = format!("login.password={source}");
        kprov
            .try_run(&["image", "build", "--set", &assignment])
            .assert_exit_code(2)
            .assert_output_contains("over the limit of 1 MiB");
    }
}
