//! The importers terminate on any input, and name the file in their errors.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const TOKENS: &[&str] = &[
    "k8s:",
    "nodes:",
    "kind: Cluster",
    "control_plane:",
    "worker_nodes:",
    "vms:",
    "role:",
    "controlplane",
    "labels:",
    "rook_ceph:",
    "install_rook: true",
    "prefix",
    "vsphere_user",
    "worker_count",
    "variable \"prefix\"",
    "default",
    "export TF_VAR_",
    "extraPortMappings:",
    "hostPort:",
    "=",
    " ",
    "\n",
    "\n  ",
    "\n- ",
    "{",
    "}",
    "[",
    "]",
    ",",
    "\"",
    "'",
    "${",
    "é",
    "4294967295",
    "3",
    "-1",
    "&a",
    "*a",
    "<<",
    "#",
];

const FILE_NAMES: &[&str] = &["in.yml", "in.tfvars"];

/// Imports a file with `content`. Returns the error message, or `None` on success.
fn get_import_error(file_name: &str, content: &str) -> Option<String> {
    let directory = tempfile::tempdir().expect("the temporary directory can be created");
    let path = directory.path().join(file_name);
    std::fs::write(&path, content).expect("the temporary directory is writable");
    kprov_import::read_source(&path).err().map(|error| error.to_string())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn error_names_the_file(tokens in vec(select(TOKENS), 0..24), file_name in select(FILE_NAMES)) {
        if let Some(error) = get_import_error(file_name, &tokens.concat()) {
            prop_assert!(error.contains(file_name), "{error}");
        }
    }
}

#[test]
fn deeply_nested_hcl_is_rejected() {
    for (open, close) in [("1+", ""), ("a ? b : ", ""), ("[", "]"), ("(", ")"), ("\"${", "}\"")] {
        let import_nested = |depth: usize| {
            let content = format!("worker_count = 1\na = {}1{}", open.repeat(depth), close.repeat(depth));
            get_import_error("in.tfvars", &content)
        };
        assert_eq!(import_nested(8), None);
        assert!(import_nested(20_000).is_some_and(|error| error.contains("nests too deeply")));
    }
}
