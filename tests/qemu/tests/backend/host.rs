//! The backend's description and diagnosis of the host.

use kprov_core::provider::{Demand, Finding, Severity};
use kprov_test_harness::{build_tool_command, run};
use kprov_test_qemu::{Namespace, TestCluster};
use serde_json::json;

use crate::{HOST_PROGRAM, create_cluster};

fn list_problems(cluster: &TestCluster, demand: Demand) -> Vec<Finding> {
    let findings = cluster.expect_ok(cluster.provider.diagnose(demand));
    findings
        .into_iter()
        .filter(|finding| finding.severity == Severity::Problem)
        .collect()
}

#[test]
#[ignore = "needs root and QEMU"]
fn used_cidrs_include_all_routing_tables_and_clusters() {
    let host = Namespace::create_isolated();
    for command in [
        "address add 172.30.1.1/16 dev lo",
        "route add 10.200.0.0/20 dev lo table 52",
        "route add default dev lo",
    ] {
        host.run_ip(command);
    }
    host.enter();
    let cluster = create_cluster();
    cluster.start_network(false);
    let taken = cluster.expect_ok(cluster.provider.describe()).taken_ranges;
    assert_eq!(
        json!(taken),
        json!(["10.200.0.0/20", "127.0.0.0/8", "172.30.0.0/16", "10.77.0.0/24"])
    );
}

#[test]
#[ignore = "needs QEMU"]
fn diagnosis_runs_qemu_outside_the_process_group_that_receives_ctrl_c() {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("qemu");
    let log = directory.path().join("qemu.groups");
    let script = include_str!("scripts/log-process-group.sh");
    // Another thread's child could inherit a descriptor that is open for writing, which would make `exec` fail.
    run(build_tool_command("sh")
        .args(["-c", r#"printf %s "$1" >"$0" && chmod +x "$0""#])
        .arg(&program)
        .arg(script));
    assert_eq!(
        list_problems(
            &TestCluster::new(HOST_PROGRAM, json!({ "program": program })),
            Demand::default()
        ),
        []
    );
    let groups = std::fs::read_to_string(log).unwrap();
    let test_group = rustix::process::getpgrp().to_string();
    assert!(groups.lines().all(|group| group != test_group), "{groups}");
}

#[test]
#[ignore = "needs QEMU and OVMF"]
fn diagnosis_reports_every_missing_requirement() {
    let small_demand = Demand {
        machines: 1,
        memory_mib: 128,
        disk_gib: 1,
        uefi: true,
        ..Demand::default()
    };
    assert_eq!(list_problems(&create_cluster(), small_demand), []);

    let without_qemu = TestCluster::new(HOST_PROGRAM, json!({ "program": "/no/such/qemu" }));
    let problems = list_problems(
        &without_qemu,
        Demand {
            machines: u32::MAX,
            memory_mib: 1 << 30,
            ..Demand::default()
        },
    );
    assert_eq!(problems.len(), 3, "{problems:?}");
    for (finding, subject) in problems.iter().zip(["/no/such/qemu", "memory", "too little"]) {
        assert!(
            finding.message.contains(subject) && finding.fix.is_some(),
            "{finding:?}"
        );
    }
}

#[test]
#[ignore = "needs QEMU"]
fn forcing_kvm_is_a_problem_exactly_where_guests_would_be_emulated() {
    let automatic = create_cluster();
    let forced = TestCluster::new(HOST_PROGRAM, json!({ "accelerator": "kvm" }));
    assert!(!forced.expect_ok(forced.provider.describe()).emulated);
    assert_eq!(
        list_problems(&forced, Demand::default()).len(),
        usize::from(automatic.expect_ok(automatic.provider.describe()).emulated)
    );
}
