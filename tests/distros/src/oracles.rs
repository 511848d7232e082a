//! Test oracles: upstream's schemas, key lists and validators.

use std::path::{Path, PathBuf};
use std::process::Command;

use kprov_test_harness::{CommandOutput, build_tool_command, get_test_data};
use serde_json::Value;

use crate::api_client::get_items;

/// Returns the path of the oracle file `name` in the test data.
pub fn get_path(name: &str) -> PathBuf {
    get_test_data().join("oracles").join(name)
}

/// Parses the YAML or JSON file at `path`.
pub fn read_document(path: impl AsRef<Path>) -> Value {
    let path = path.as_ref();
    let text = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("reading {}: {error}", path.display()));
    serde_json::from_str(&text).unwrap_or_else(|_| serde_saphyr::from_str(&text).expect("the file is YAML"))
}

/// Reads the oracle file `crds/NAME.yaml` for each of `names`.
pub fn read_crds(names: &[&str]) -> Vec<Value> {
    names
        .iter()
        .map(|name| read_document(get_path(&format!("crds/{name}.yaml"))))
        .collect()
}

/// Validates an `install-config.yaml` against the installer's schema. Unknown keys fail, although the installer only
/// warns of them.
#[track_caller]
pub fn assert_valid_install_config(path: &Path) {
    let mut python = Command::new("/usr/bin/python3");
    python
        .args(["-c", include_str!("scripts/validate_install_config.py")])
        .arg(get_path("installer/install-config.crd.yaml"))
        .arg(path);
    CommandOutput::of(&mut python).assert_success();
}

/// Asserts that `ignition-validate` prints nothing for `path`, since its exit code is 0 after a warning.
#[track_caller]
pub fn assert_valid_ignition_config(path: &Path) {
    let output = CommandOutput::of(build_tool_command("ignition-validate").arg(path)).assert_success();
    assert_eq!(output.stdout + &output.stderr, "");
}

/// Asserts that each key of `config` is in `known_keys[role]`, which lists the keys of an RKE2 release.
#[track_caller]
pub fn assert_known_rke2_keys(config: &Value, role: &str, known_keys: &Value) {
    for key in config.as_object().expect("the config is a map").keys() {
        let is_known = get_items(&known_keys[role]).iter().any(|known_key| known_key == key);
        assert!(is_known, "an RKE2 {role} has no key {key}");
    }
}
