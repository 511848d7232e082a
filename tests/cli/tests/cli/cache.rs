//! Corrupt cache entries, and the cleanup after a failed or interrupted image build.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;
use std::time::Duration;

use kprov_test_harness::{Kprov, copy_test_cache, find_free_port, run, wait_until};
use serde_json::{Value, json};

use crate::os_image::{create_fixture, run_script};

const BACKEND_IMAGE: &str = "cache/backends/qemu/images/*.qcow2";
const SECURITY_URL: &str = "http://security.debian.org/debian-security";

#[test]
fn corrupt_image_is_rebuilt_and_not_reported_as_ready() {
    let kprov = create_fixture();
    let is_ready = || {
        kprov
            .try_run(&["doctor"])
            .stdout
            .lines()
            .any(|line| line.contains("the image of") && line.contains("is ready"))
    };
    kprov.run(&["image", "build"]);
    for corruption in [
        "truncate -s 1M cache/base/*/content",
        "echo x | dd of=$(echo cache/base/*/content) bs=1 seek=500000 conv=notrunc",
        "rm -f cache/base/*/integrity.json; truncate -s 1M cache/base/*/content",
        &format!("rm -r cache/base; truncate -s 1M {BACKEND_IMAGE}"),
    ] {
        assert!(is_ready(), "{corruption}");
        run_script(&kprov, corruption);
        assert!(!is_ready(), "{corruption}");
        kprov.run(&["image", "build"]);
        run_script(
            &kprov,
            &format!("cmp disk.qcow2 cache/base/*/content; cmp disk.qcow2 {BACKEND_IMAGE}"),
        );
    }
}

#[test]
fn prune_keeps_files_that_kprov_did_not_create() {
    let kprov = create_fixture();
    kprov.run(&["image", "build"]);
    let foreign_files = ["0123456789abcdef0123456789abcdef/notes", "file", "photos/content"]
        .map(|name| format!("cache/download/{name}"));
    for file in &foreign_files {
        run_script(&kprov, &format!("install -D /dev/null {file}"));
    }
    kprov.run(&["image", "prune", "--yes"]);
    assert_eq!(
        run_script(&kprov, "find cache/base cache/download -type f | sort")
            .lines()
            .collect::<Vec<&str>>(),
        foreign_files
    );
}

#[test]
fn list_shows_the_age_of_each_image() {
    let kprov = create_fixture();
    kprov.run(&["image", "build"]);
    run_script(
        &kprov,
        "touch -d '72 hours ago' cache/base/*/content; rm cache/base/*/integrity.json",
    );
    let get_age_hours = |image: &Value| image["age_seconds"].as_u64().map(|seconds| seconds / 3600);
    let list_ages = || {
        let output = kprov.json(&["image", "list"]);
        output["images"]
            .as_array()
            .unwrap()
            .iter()
            .map(get_age_hours)
            .collect::<Vec<_>>()
    };
    assert_eq!(list_ages(), [Some(72), Some(72)]);
    let table = kprov.run(&["image", "list"]).stdout;
    assert!(table.contains(" AGE ") && table.contains(" 3 days "), "{table}");

    run_script(&kprov, "rm -r cache/base");
    assert_eq!(list_ages(), [None]);
}

#[test]
#[ignore = "needs mmdebstrap, and root or subordinate ids"]
fn build_with_mirrors_requests_the_security_suite() {
    let port = find_free_port();
    let server_url = format!("http://127.0.0.1:{port}");
    let mirrors = json!({
        "debian": format!("{server_url}/main"),
        SECURITY_URL: format!("{server_url}/security"),
        "conda-forge": server_url,
    });
    let kprov = create_fixture().env("no_proxy", "127.0.0.1");
    let log_file = std::fs::File::create(kprov.dir().join("httpd.log")).unwrap();
    let mut server = kprov
        .build_host_command("busybox")
        .args(["httpd", "-f", "-vv", "-p", &format!("127.0.0.1:{port}")])
        .stderr(log_file)
        .spawn()
        .unwrap();
    kprov_test_harness::wait_for_port(port);
    // With `bake: false`, only the base image is built. The server has no archive, so the build fails at once.
    let output = kprov.try_run(&[
        "image",
        "build",
        "--set",
        "os=builtin",
        "--set",
        &format!("mirrors={mirrors}"),
    ]);
    server.kill().unwrap();
    server.wait().unwrap();

    output.assert_exit_code(1).assert_output_contains(SECURITY_URL);
    let log = run_script(&kprov, "cat httpd.log");
    for path in [
        "/main/dists/trixie/",
        "/main/dists/trixie-updates/",
        "/security/dists/trixie-security/",
    ] {
        assert!(log.contains(path), "{path} is not in:\n{log}");
    }
}

#[test]
fn connection_error_names_the_proxy() {
    let proxy = format!("127.0.0.1:{}", find_free_port());
    let kprov = create_fixture()
        .env("HTTPS_PROXY", format!("http://me:canary@{proxy}"))
        .env("NO_PROXY", "")
        .env("no_proxy", "");
    let os = json!({ "url": format!("https://127.0.0.1:{}/disk.qcow2", find_free_port()), "sha256": "0".repeat(64) });
    let output = kprov
        .try_run(&["image", "build", "--set", &format!("os={os}")])
        .assert_exit_code(1)
        .assert_output_contains(&format!("through the proxy {proxy}"));
    assert!(!output.stderr.contains("canary"), "{output:?}");
}

#[test]
#[ignore = "needs QEMU and the filled cache"]
fn interrupted_bundle_leaves_no_cluster_process_or_file() {
    let cache = copy_test_cache();
    let kprov = create_fixture().env("KPROV_CACHE", cache.path());
    // The bake machine cannot boot this image, so the run lasts until the signal.
    kprov.write_file("{ name: lab, os: ./disk.qcow2, source: packages, network: { egress: false } }");
    let mut child = kprov
        .command(&["bundle", "lab.tar"])
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map_while(Result::ok);
    assert!(lines.any(|line| line.ends_with("booting the base image")));
    let id = kprov.json(&["list"])["clusters"][0]["id"].as_str().unwrap().to_owned();
    run_script(&kprov, &format!("kill -TERM {}", child.id()));
    assert_eq!(child.wait().unwrap().code(), Some(143));

    assert_eq!(kprov.json(&["list"])["clusters"], json!([]));
    assert_eq!(kprov.processes(&id), []);
    assert_eq!(
        run_script(&kprov, "find . -type f | sort"),
        "./disk.qcow2\n./kprov.yaml\n"
    );
}

#[test]
#[ignore = "needs mmdebstrap, and root or subordinate ids"]
fn failed_build_leaves_no_build_directory() {
    let debian = TcpListener::bind("127.0.0.1:0").unwrap();
    let conda = TcpListener::bind("127.0.0.1:0").unwrap();
    let get_url = |listener: &TcpListener| format!("http://{}", listener.local_addr().unwrap());
    let mirrors = json!({ "debian": get_url(&debian), SECURITY_URL: get_url(&debian), "conda-forge": get_url(&conda) });
    let kprov = Kprov::default().with_file(&json!({ "network": { "egress": false }, "mirrors": mirrors }).to_string());
    run_script(&kprov, "chmod 755 .; mkdir -m 1777 tmp");
    let cache = kprov.dir().join("cache");
    let temporary_directory = kprov.dir().join("tmp");
    let kprov = kprov
        .env("KPROV_CACHE", cache)
        .env("TMPDIR", temporary_directory)
        .env("no_proxy", "127.0.0.1");
    let mut child = kprov
        .command(&["image", "build"])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    debian.set_nonblocking(true).unwrap();
    // mmdebstrap waits for a response on this connection while the download from the other mirror fails.
    let _connection = wait_until("mmdebstrap to connect", Duration::from_secs(60), || {
        debian.accept().ok()
    });
    drop(conda);
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert_eq!(
        run(kprov
            .build_host_command("find")
            .args(["tmp", "-maxdepth", "1", "-name", "kprov-build-*"])),
        ""
    );
}
