//! The kit passes a conforming backend, and each of its rules fails a backend with the matching fault.

use std::collections::BTreeSet;
use std::time::Duration;

use kprov_backend_memory::Fault::{self, *};
use kprov_backend_memory::Memory;
use kprov_core::conformance::{self, Fixture, Outcome, Report};
use kprov_core::plugin;
use serde_json::json;
use tempfile::tempdir;

use crate::support::{build_full_fixture, load_memory_plugin};

/// A rule, a fault that it must detect, and text that its error must contain.
const DETECTED_FAULTS: &[(&str, Fault, &str)] = &[
    ("backend::about", BadName, "must be lower-case"),
    ("backend::identity", IdentityChanges, "identity was"),
    (
        "backend::diagnose",
        DiagnoseStartsMachines,
        "diagnose changed the inventory",
    ),
    (
        "backend::unreachable",
        UnreachableIsAbsent,
        "delete_machine must return Unavailable",
    ),
    ("backend::refused_login", RetriesPassword, "a refused login"),
    ("backend::outlives_provider", CloseStopsMachines, "was closed"),
    (
        "networks::repeated",
        NetworkRestartsMachines,
        "after a repeated ensure_network",
    ),
    ("networks::range_taken", HidesRanges, "is not in `taken_ranges`"),
    (
        "networks::delete_absent",
        AbsentClusterIsAnError,
        "delete_cluster: AbsentCluster",
    ),
    ("networks::route", UnstableRoute, "the route to one port"),
    (
        "images::repeated",
        ImageDependsOnFile,
        "ensure_machine: the image is missing",
    ),
    ("images::repeated", DeleteClusterDeletesImages, "deleted an image"),
    ("images::qcow2", RawOnly, "ensure_image: RawOnly"),
    (
        "images::delete_absent",
        AbsentImageIsAnError,
        "delete_image: AbsentImage",
    ),
    (
        "images::in_use",
        DeletesImageInUse,
        "set_power(on): the image is missing",
    ),
    (
        "images::template",
        TemplateUnusable,
        "ensure_machine: the image is missing",
    ),
    (
        "images::capture",
        CaptureDependsOnBase,
        "delete_image: the image is in use",
    ),
    ("images::export", ExportsNothing, "not a standalone qcow2 file"),
    ("machines::repeated", RecreatesMachine, "of a running machine"),
    (
        "machines::absent",
        AbsentMachineIsAnError,
        "delete_machine of an absent machine",
    ),
    ("machines::absent_image", IgnoresAbsentImage, "from an absent image"),
    ("machines::ignition", NoIgnition, "ensure_machine: NoIgnition"),
    ("machines::extra_disks", LeavesExtraDisks, "already exists"),
    ("machines::console", IgnoresConsoleLimit, "more than the 8 bytes"),
    ("machines::concurrent", LosesConcurrentWrites, "kit-"),
    ("machines::longest_names", TruncatesNames, "already exists"),
    ("machines::cache_deleted", DisksInCache, "set_power(on): DisksInCache"),
    ("machines::resize", CannotResize, "resize_machine: CannotResize"),
    (
        "power::on_and_off",
        OnTwiceIsAnError,
        "with a machine that is on: set_power(on)",
    ),
    (
        "power::pause",
        PausesOnlyWhenOn,
        "with a machine that is off: set_power(paused)",
    ),
    (
        "power::delete_bios",
        CannotDeleteWhenOff,
        "with a machine that is off: delete_machine",
    ),
    ("power::delete_uefi", LeavesUefiVariables, "already exists"),
    (
        "power::observed",
        ReportsOffAsUnknown,
        "must report a machine that is off",
    ),
    ("snapshots::verified", VerifiesAbsentSnapshot, "must return NotFound"),
    (
        "snapshots::disks_only",
        RestoresDisksWithMemory,
        "after restore_snapshot_disks",
    ),
    ("snapshots::disk", DuplicatesSnapshots, "after save_snapshot"),
    ("snapshots::memory", NoMemorySnapshots, "save_snapshot: NoMemory"),
    ("snapshots::absent", RestoresAbsentSnapshot, "must return NotFound"),
    ("ownership::inventory", InventoryIgnoresOwner, "an empty cluster"),
    ("ownership::same_name", DeletesByName, "calls for another cluster"),
    ("ownership::similar_name", DeletesByPrefix, "calls for another cluster"),
    ("decoys::machine", DeletesUntagged, "modified a foreign resource"),
    ("decoys::copy", AdoptsCopies, "has one machine"),
    ("decoys::disk", DeletesForeignDisks, "modified a foreign resource"),
    ("decoys::tenant", EmptiesPool, "modified a foreign resource"),
    (
        "interrupted::ensure_image",
        ListsUnfinishedImage,
        "the image is missing or broken",
    ),
    (
        "interrupted::ensure_network",
        TagsNetworkLate,
        "the hypervisor still has a network",
    ),
    ("interrupted::ensure_machine", TagsMachineLate, "already exists"),
    (
        "interrupted::set_power",
        LockOutlivesCall,
        "set_power(on): LockOutlivesCall",
    ),
    ("interrupted::delete_machine", UntagsBeforeDeleting, "already exists"),
    (
        "interrupted::half_made_network",
        AlwaysReady,
        "a partially created network is listed",
    ),
    (
        "interrupted::half_made_machine",
        AlwaysComplete,
        "a partially created machine is listed",
    ),
];

#[track_caller]
fn get_failure_message(report: &Report, rule: &str) -> String {
    assert!(!report.passed(), "{report}");
    match report
        .rulings
        .iter()
        .find(|rule_result| rule_result.rule == rule)
        .map(|rule_result| &rule_result.outcome)
    {
        Some(Outcome::Failed(error)) => error.to_string(),
        _ => panic!("{rule} did not fail:\n{report}"),
    }
}

#[tokio::test]
async fn conforming_backend_passes_every_rule_and_every_rule_has_a_fault() {
    let backend = Memory::default();
    let scratch_directory = tempdir().unwrap();
    let report = conformance::run(&backend, build_full_fixture(&backend, scratch_directory.path())).await;
    report.assert_passed();
    assert_eq!(report.skipped(), [""; 0]);
    assert!(backend.lock_state().is_empty(), "{:?}", backend.lock_state());
    let rules: BTreeSet<&str> = report.rulings.iter().map(|rule_result| rule_result.rule).collect();
    assert_eq!(rules, DETECTED_FAULTS.iter().map(|(rule, ..)| *rule).collect());
}

#[tokio::test]
async fn each_rule_detects_its_fault() {
    for &(rule, fault, expected_text) in DETECTED_FAULTS {
        let backend = Memory::with_fault(fault);
        let scratch_directory = tempdir().unwrap();
        let report = conformance::run(
            &backend,
            build_full_fixture(&backend, scratch_directory.path()).only(rule),
        )
        .await;
        assert!(
            get_failure_message(&report, rule).contains(expected_text),
            "{fault:?} must be reported with `{expected_text}`:\n{report}"
        );
    }
}

#[tokio::test]
async fn conforming_backend_passes_through_the_abi() {
    let backend = Memory::default();
    let scratch_directory = tempdir().unwrap();
    let remote = plugin::through_abi(backend.clone()).unwrap();
    conformance::run(remote.as_ref(), build_full_fixture(&backend, scratch_directory.path()))
        .await
        .assert_passed();
    assert!(backend.lock_state().is_empty(), "{:?}", backend.lock_state());
    assert_eq!(backend.lock_state().session_count, 0);
}

#[tokio::test]
async fn conforming_backend_passes_as_a_shared_library() {
    let scratch_directory = tempdir().unwrap();
    let fixture = Fixture::new(json!({}), scratch_directory.path()).unreachable(json!({ "unreachable": true }));
    conformance::run(load_memory_plugin().as_ref(), fixture)
        .await
        .assert_passed();
}

#[tokio::test]
async fn report_lists_skipped_rules_with_reasons() {
    let scratch_directory = tempdir().unwrap();
    let report = conformance::run(
        &Memory::default(),
        Fixture::new(json!({ "bare": true }), scratch_directory.path()),
    )
    .await;
    report.assert_passed();
    for line in [
        "ok       power::on_and_off (",
        "skipped  power::pause: no capability `pause`",
        "skipped  interrupted::half_made_machine: no hook `half_make_machine`",
        "skipped  backend::unreachable: no `unreachable` settings",
    ] {
        assert!(report.to_string().contains(line), "`{line}` is not in:\n{report}");
    }
}

#[tokio::test]
async fn run_without_a_passed_rule_fails() {
    for prefix in ["no_such_rule", "snapshots::"] {
        let scratch_directory = tempdir().unwrap();
        let fixture = Fixture::new(json!({ "bare": true }), scratch_directory.path()).only(prefix);
        let report = conformance::run(&Memory::default(), fixture).await;
        assert!(report.to_string().ends_with("no rule ran"), "{report}");
        assert!(std::panic::catch_unwind(|| report.assert_passed()).is_err());
    }
}

#[tokio::test]
async fn bad_settings_fail_the_set_up() {
    let scratch_directory = tempdir().unwrap();
    let report = conformance::run(
        &Memory::default(),
        Fixture::new(json!({ "colour": 1 }), scratch_directory.path()),
    )
    .await;
    assert!(
        get_failure_message(&report, "set_up").contains("unknown field `colour`"),
        "{report}"
    );
}

#[tokio::test]
async fn a_failed_clean_up_fails_the_run() {
    let scratch_directory = tempdir().unwrap();
    let fixture = Fixture::new(json!({ "panic_in": "close" }), scratch_directory.path()).only("power::on_and_off");
    let report = conformance::run(&Memory::default(), fixture).await;
    assert!(
        get_failure_message(&report, "clean_up").contains("injected panic in close"),
        "{report}"
    );
}

#[tokio::test]
async fn kit_continues_and_cleans_up_after_a_failure_panic_or_timeout() {
    for (backend, settings, expected_text) in [
        (Memory::with_fault(UnstableRoute), json!({}), "the route to one port"),
        (
            Memory::default(),
            json!({ "panic_in": "route" }),
            "panicked: injected panic in route",
        ),
        (Memory::default(), json!({ "hang_in": "route" }), "timed out after 3s"),
    ] {
        let scratch_directory = tempdir().unwrap();
        let fixture = Fixture::new(settings, scratch_directory.path())
            .hooks(backend.clone())
            .patience(Duration::from_secs(3));
        let report = conformance::run(&backend, fixture).await;
        assert!(
            get_failure_message(&report, "networks::route").contains(expected_text),
            "{report}"
        );
        assert!(report.to_string().ends_with(" 1 failed"), "{report}");
        assert!(backend.lock_state().is_empty(), "{:?}", backend.lock_state());
    }
}
