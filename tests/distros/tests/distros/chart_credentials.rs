//! A chart repository whose URL has a password.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::mpsc::{self, Sender};

use kprov_test_harness::{CommandOutput, HttpFixture, Kprov, build_tool_command};
use serde_json::json;

use crate::fixture::{AddonFixture, build_config_map};

const PASSWORD: &str = "canary-of-charts";
/// `me:PASSWORD`, in Base64.
const AUTHORIZATION: &str = "Authorization: Basic bWU6Y2FuYXJ5LW9mLWNoYXJ0cw==";

/// Serves a file under `root` to a client that sends [`AUTHORIZATION`]. Sends to `leaks` the processes whose
/// arguments contain the password during the request.
fn serve_request(mut connection: TcpStream, root: &Path, leaks: &Sender<String>) {
    let lines = BufReader::new(&connection).lines().map(Result::unwrap);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let pgrep_output = CommandOutput::of(build_tool_command("pgrep").args(["--list-full", "--full", PASSWORD]));
    leaks.send(pgrep_output.stdout).unwrap();
    let mut response = b"HTTP/1.0 401 Unauthorized\r\n\r\n".to_vec();
    if head.iter().any(|line| line == AUTHORIZATION) {
        response = b"HTTP/1.0 200 OK\r\n\r\n".to_vec();
        let path = head[0].split(' ').nth(1).unwrap().trim_start_matches('/');
        response.extend(std::fs::read(root.join(path)).unwrap());
    }
    connection.write_all(&response).unwrap();
}

#[test]
#[ignore = "needs kube-apiserver and Helm"]
fn the_password_reaches_the_server_and_no_process_arguments() {
    let fixture = AddonFixture::default();
    let chart_files = HttpFixture::default();
    chart_files.publish_chart("1.0.0", &build_config_map("settings").to_string());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (sender, receiver) = mpsc::channel();
    let apply_chart = |repository: String| {
        fixture.write_addons(json!({ "charts": { "web": { "repository": repository, "version": "1.0.0" } } }));
        fixture.run_addons("apply")
    };
    let root = chart_files.path("");
    std::thread::spawn(move || {
        for connection in listener.incoming() {
            serve_request(connection.unwrap(), &root, &sender);
        }
    });
    apply_chart(format!("http://me:canary-wrong@{address}"))
        .assert_exit_code(1)
        .assert_output_contains("401");
    apply_chart(format!("http://me:{PASSWORD}@{address}")).assert_success();
    assert_eq!(
        receiver.try_iter().collect::<BTreeSet<String>>(),
        [String::new()].into()
    );
    assert!(fixture.find_uid("v1/ConfigMap web/settings").is_some());
    apply_chart(format!("oci://me:{PASSWORD}@{address}"))
        .assert_exit_code(2)
        .assert_output_contains("helm registry login");
}

#[test]
fn validate_rejects_credentials_in_an_oci_url_without_printing_them() {
    let create_project = |url: &str| {
        Kprov::default().with_file(&format!(
            "addons: {{ charts: {{ web: {{ repository: '{url}', version: 1.0.0 }} }} }}"
        ))
    };
    create_project("oci://127.0.0.1:9/charts").run(&["validate"]);
    let kprov = create_project("oci://canary-user:canary-password@127.0.0.1:9/charts");
    for arguments in [&["validate"][..], &["validate", "-o", "json"]] {
        let output = kprov
            .try_run(arguments)
            .assert_exit_code(2)
            .assert_output_contains("addons.charts.web.repository")
            .assert_output_contains("helm registry login");
        assert!(
            !output.stdout.contains("canary") && !output.stderr.contains("canary"),
            "{output:?}"
        );
    }
}
