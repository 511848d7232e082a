//! Paged results, queued and failed tasks, expired sessions and dropped connections.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::Duration;

use kprov_test_harness::{Kprov, wait_until};
use kprov_test_vsphere::{FaultKind, VCenter};

use crate::harness::{UP, assert_running, create_kprov_with_workers};

const DOWN: &[&str] = &["down", "--yes"];

fn record_methods(vcenter: &VCenter, kprov: &Kprov, command: &[&str]) -> BTreeSet<String> {
    kprov.run(command);
    let methods = std::mem::take(&mut vcenter.lock_faults().requests)
        .into_iter()
        .map(|(method, _)| method);
    methods.filter(|method| method != "Logout").collect()
}

/// Calls `run_command` once for each API method of `up` and of `down`, with `fault` armed for that method.
fn inject_at_each_method(fault: FaultKind, run_command: impl Fn(&VCenter, &Kprov, &[&str])) {
    let vcenter = VCenter::default();
    let before = vcenter.contents();
    let kprov = create_kprov_with_workers(&vcenter, 2);
    let up_methods = record_methods(&vcenter, &kprov, UP);
    let down_methods = record_methods(&vcenter, &kprov, DOWN);
    assert!(up_methods.contains("CloneVM_Task") && down_methods.contains("Destroy_Task"));
    let run_with_fault = |command: &[&str], method: &String| {
        eprintln!("{fault:?} at {method} of {}", command[0]);
        vcenter.lock_faults().fault = Some((method.clone(), fault));
        vcenter.lock_faults().was_injected = false;
        run_command(&vcenter, &kprov, command);
        assert!(vcenter.lock_faults().was_injected);
    };
    for (up_method, down_method) in up_methods.iter().zip(down_methods.iter().cycle()) {
        run_with_fault(UP, up_method);
        assert_running(&vcenter, 3);
        run_with_fault(DOWN, down_method);
        assert_eq!(vcenter.contents(), before);
    }
}

fn assert_recovery(fault: FaultKind) {
    inject_at_each_method(fault, |_, kprov, command| {
        kprov.run(command);
    });
}

#[test]
fn status_503_is_retried() {
    assert_recovery(FaultKind::Busy);
}

#[test]
fn dropped_request_is_retried() {
    assert_recovery(FaultKind::DropRequest);
}

#[test]
fn dropped_reply_is_retried() {
    assert_recovery(FaultKind::DropReply);
}

#[test]
fn expired_session_is_renewed() {
    assert_recovery(FaultKind::ExpireSession);
}

#[test]
fn next_run_completes_a_killed_run() {
    for after_effect in [false, true] {
        inject_at_each_method(FaultKind::Hang { after_effect }, |vcenter, kprov, command| {
            let mut child = kprov.command(command).stderr(Stdio::null()).spawn().unwrap();
            wait_until("the call", Duration::from_secs(20), || {
                vcenter.lock_faults().was_injected.then_some(())
            });
            child.kill().and_then(|()| child.wait()).unwrap();
            kprov.run(command);
        });
    }
}

#[test]
fn pages_and_queued_tasks_change_nothing() {
    let vcenter = VCenter::default();
    let before = vcenter.contents();
    let kprov = create_kprov_with_workers(&vcenter, 7);
    vcenter.lock_faults().page_size = Some(3);
    vcenter.lock_faults().slow_tasks = true;
    kprov.run(UP);
    assert_running(&vcenter, 8);
    kprov.run(DOWN);
    assert_eq!(vcenter.contents(), before);
    assert!(
        ["ContinueRetrievePropertiesEx", "WaitForUpdatesEx"]
            .iter()
            .all(|method| vcenter.lock_faults().count_calls(method) > 0)
    );
    vcenter.assert_requests_match_schema();
}

#[test]
fn failed_task_is_reported_and_the_next_up_resumes() {
    let vcenter = VCenter::default();
    let kprov = create_kprov_with_workers(&vcenter, 2);
    for method in ["CloneVM_Task", "ReconfigVM_Task"] {
        vcenter.lock_faults().fault = Some((method.to_owned(), FaultKind::FailTask));
        kprov
            .try_run(UP)
            .assert_exit_code(1)
            .assert_output_contains("Insufficient disk space on datastore 'LocalDS_0'")
            .assert_output_contains("create lab-");
    }
    kprov.run(UP);
    assert_running(&vcenter, 3);
}
