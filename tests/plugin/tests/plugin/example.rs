//! The example backend, built outside the workspace.

use kprov_core::conformance::{self, Fixture};
use kprov_core::{fs, plugin};
use kprov_test_harness::run;
use serde_json::json;

use crate::support::{build_example_cargo_command, build_example_library};

#[tokio::test]
async fn the_loaded_plug_in_passes_the_kit() {
    let scratch_directory = tempfile::tempdir().unwrap();
    let store = scratch_directory.path().join("store");
    let backend = plugin::load("example", build_example_library()).unwrap();
    let report = conformance::run(
        backend.as_ref(),
        Fixture::new(json!({ "directory": store }), scratch_directory.path()),
    )
    .await;
    report.assert_passed();
    for rule in ["ownership::same_name", "power::pause", "images::capture"] {
        assert!(!report.skipped().contains(&rule), "{report}");
    }
    assert_eq!(
        fs::entries(&store).unwrap(),
        [store.join("clusters"), store.join("images")]
    );
    assert!(fs::entries(&store.join("clusters")).unwrap().is_empty());
}

#[test]
fn example_crate_tests_pass() {
    // The other tests need their copy before cargo runs again.
    build_example_library();
    let output = run(build_example_cargo_command("test").args(["--test", "conformance"]));
    assert!(output.contains("2 passed"), "{output}");
}
