//! Runs upstream's `e2e.test` against a new native cluster.
//!
//! The arguments are `GINKGO E2E_TEST REPORT_DIRECTORY FOCUS SKIP VERSION [IMAGE_ARCHIVE...]`. Paths are absolute.
//! `VERSION` is one that `KPROV_TEST_UPSTREAM` has, or empty for the default cluster.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;

use kprov_test_harness::{UpstreamServers, build_tool_command, create_upstream_cluster, get_upstream_releases};
use serde_json::Value;

/// Most of a test's time is spent waiting, so this exceeds the CPU count of a small host.
const PROCESS_COUNT: usize = 8;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [ginkgo, e2e_test, report_directory, focus, skip, version, archives @ ..] = &arguments[..] else {
        eprintln!("run this program through `cargo xtask conformance`");
        return ExitCode::FAILURE;
    };
    let (cluster, _cache) = create_upstream_cluster();
    let mut file = "pools: { worker: { count: 2 } }".to_owned();
    if !version.is_empty() {
        let servers = UpstreamServers::start(&cluster, cluster.netns(), &get_upstream_releases());
        file += &format!("\nsource: upstream\n{}", servers.format_keys(version));
    }
    cluster.write_file(&file);
    cluster.run_with_progress(&["up"]);
    println!("{}", cluster.kubectl("get nodes --output wide"));
    for archive in archives {
        cluster.run_with_progress(&["image", "load", archive]);
    }
    let json_report = Path::new(report_directory).join("report.json");
    kprov_core::fs::remove(&json_report).expect("the report directory is writable");

    let mut command = cluster.build_host_command(ginkgo);
    command.args([
        "--no-color",
        "--timeout=6h",
        &format!("--procs={PROCESS_COUNT}"),
        "--focus",
        focus,
        "--skip",
        skip,
    ]);
    command.args([
        "--output-dir",
        report_directory,
        "--junit-report=junit.xml",
        "--json-report=report.json",
    ]);
    command.args([
        e2e_test,
        "--",
        "--provider=skeleton",
        "--disable-log-dump",
        "--kubeconfig",
    ]);
    command.arg(cluster.run(&["kubeconfig", "--path"]).stdout.trim());
    let status = command
        .arg("--kubectl-path")
        .arg(build_tool_command("kubectl").get_program())
        .status()
        .expect("ginkgo starts");

    let report = std::fs::read(json_report).expect("ginkgo writes a JSON report");
    let counts = count_states(&serde_json::from_slice(&report).expect("the report is JSON"));
    for (state, count) in &counts {
        println!("{state}: {count}");
    }
    println!("The JUnit report is {report_directory}/junit.xml.");
    if status.success() && counts.contains_key("passed") {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// The number of tests in each of Ginkgo's states. Suite-level hooks are not tests.
fn count_states(report: &Value) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for spec in report[0]["SpecReports"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|spec| spec["LeafNodeType"] == "It")
    {
        *counts
            .entry(spec["State"].as_str().unwrap_or("unknown").to_owned())
            .or_default() += 1;
    }
    counts
}
