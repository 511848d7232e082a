//! The `kprov` binary with plug-ins.

use std::path::{Path, PathBuf};

use kprov_core::{fs, plugin};
use kprov_test_harness::{Kprov, build_tool_command, get_built_path, run};
use serde_json::Value;

use crate::support::{build_example_library, compile_load_marker, compile_stub, get_memory_library};

const CLUSTER_FILE: &str = "\
name: lab
os: ./blank.raw
network: { egress: false }
hypervisors:
  here:
    backend: example
    directory: ./store
";

/// Returns a `kprov` runner and its empty plug-in directory.
fn create_runner_with_plugin_directory() -> (Kprov, PathBuf) {
    let kprov = Kprov::default();
    let directory = kprov.dir().join("extra");
    let cache = kprov.dir().join("cache");
    fs::private_dir(&directory).expect("the scratch directory is writable");
    (
        kprov.env("KPROV_PLUGIN_PATH", &directory).env("KPROV_CACHE", cache),
        directory,
    )
}

fn install_plugin(name: &str, library: &Path, directory: &Path) -> PathBuf {
    let installed = directory.join(plugin::file_name(name));
    fs::private_dir(directory).expect("the scratch directory is writable");
    std::os::unix::fs::symlink(library, &installed).expect("the scratch directory is writable");
    installed
}

fn create_runner_with_example(file: &str) -> (Kprov, PathBuf) {
    let (kprov, directory) = create_runner_with_plugin_directory();
    install_plugin("example", build_example_library(), &directory);
    fs::write_private(&kprov.dir().join("blank.raw"), [&[0; 510][..], b"\x55\xaa"].concat())
        .expect("the scratch directory is writable");
    (kprov.with_file(file), directory)
}

fn find_listed_backend(kprov: &Kprov, name: &str) -> Option<Value> {
    kprov.json(&["backends"])["backends"]
        .as_array()?
        .iter()
        .find(|backend| backend["name"] == name)
        .cloned()
}

#[test]
fn backends_lists_each_with_its_version_and_source() {
    let (kprov, directory) = create_runner_with_plugin_directory();
    let example = install_plugin("example", build_example_library(), &directory);
    let memory = install_plugin("memory", &get_memory_library(), &kprov.dir().join("home/plugins"));
    for (name, version, source) in [
        ("example", "0.1.0", example.to_str().unwrap()),
        ("memory", "1.2.3", memory.to_str().unwrap()),
        ("qemu", env!("CARGO_PKG_VERSION"), "built-in"),
    ] {
        let backend = find_listed_backend(&kprov, name).unwrap_or_else(|| panic!("{name} is not listed"));
        assert!(
            backend["version"] == version && backend["source"] == source,
            "{backend}"
        );
        assert!(kprov.run(&["backends"]).stdout.contains(source));
    }
}

#[test]
fn incompatible_plug_in_is_reported() {
    let (kprov, directory) = create_runner_with_plugin_directory();
    compile_stub(&directory, "plugin.c", &["-DVERSION=2"]);
    assert!(
        find_listed_backend(&kprov, "stub").unwrap()["error"]
            .as_str()
            .unwrap()
            .contains("ABI version 2")
    );
    let output = kprov
        .try_run(&["--backend", "stub", "validate"])
        .assert_output_contains("ABI version 2")
        .assert_output_contains("upgrade kprov");
    assert!(matches!(output.code, Some(1 | 2)), "{output:?}");
}

#[test]
fn a_panic_in_a_plug_in_is_an_ordinary_failure() {
    let (kprov, directory) = create_runner_with_plugin_directory();
    install_plugin("memory", &get_memory_library(), &directory);
    kprov.write_file("hypervisors: { here: { backend: memory, panic_in: describe } }\n");
    kprov
        .try_run(&["plan"])
        .assert_exit_code(1)
        .assert_output_contains("the plug-in panicked in `describe`");
}

#[test]
fn a_plug_ins_keys_get_errors_with_lines() {
    let (kprov, _) = create_runner_with_example(CLUSTER_FILE);
    assert_eq!(kprov.json(&["validate"])["machines"][0]["hypervisor"], "here");
    for (file, line, expected_text) in [
        (format!("{CLUSTER_FILE}    max_cpu: 4\n"), 8, "max_cpus"),
        (format!("{CLUSTER_FILE}    max_cpus: many\n"), 8, "max_cpus"),
        // This error comes from the plug-in's `configure`, and not from its schema.
        (CLUSTER_FILE.replace("./store", "./blank.raw"), 7, "is a file"),
    ] {
        kprov.write_file(&file);
        kprov
            .try_run(&["validate"])
            .assert_exit_code(2)
            .assert_output_contains(&format!("kprov.yaml:{line}"))
            .assert_output_contains(expected_text);
    }
}

#[test]
#[ignore = "needs unshare and user namespaces"]
fn up_and_down_work_with_a_plug_in() {
    // With no uplink, a download would fail the test.
    let kprov = create_runner_with_example(&format!("{CLUSTER_FILE}version: 1.34.3\nbake: false"))
        .0
        .with_wrapper(["unshare", "--map-root-user", "--net"]);
    let list_clusters = || fs::entries(&kprov.dir().join("store/clusters")).unwrap();
    kprov.run(&["up", "--until", "machines"]);
    let [cluster] = &list_clusters()[..] else {
        panic!("the store must have one cluster")
    };
    let records = ["lab-control-plane-1.json", "lab-worker-1.json"].map(|name| cluster.join("machines").join(name));
    assert_eq!(fs::entries(&cluster.join("machines")).unwrap(), records);
    for record in records {
        assert_eq!(
            serde_json::from_slice::<Value>(&std::fs::read(record).unwrap()).unwrap()["power"],
            "on"
        );
    }
    kprov.run(&["down", "--yes"]);
    assert!(list_clusters().is_empty());
}

#[test]
fn only_the_named_plug_in_is_loaded() {
    let (kprov, directory) = create_runner_with_example(CLUSTER_FILE);
    let marker_file = compile_load_marker(&directory);
    kprov.run(&["validate"]);
    kprov.write_file("name: lab\n");
    kprov.run(&["validate"]);
    kprov
        .try_run(&["--backend", "stib", "validate"])
        .assert_exit_code(2)
        .assert_output_contains("stub");
    assert!(!marker_file.exists());
    kprov
        .try_run(&["--backend", "stub", "validate"])
        .assert_output_contains("is not a kprov plug-in");
    assert!(marker_file.exists(), "loading the library must create the marker file");
}

#[test]
fn nothing_is_loaded_from_the_working_directory() {
    for path in ["", ".", ":", "./:../nowhere"] {
        let kprov = Kprov::default().env("KPROV_PLUGIN_PATH", path);
        let marker_file = compile_load_marker(kprov.dir());
        assert_eq!(find_listed_backend(&kprov, "stub"), None);
        kprov
            .try_run(&["--backend", "stub", "validate"])
            .assert_exit_code(2)
            .assert_output_contains("no backend named `stub`");
        assert!(!marker_file.exists(), "KPROV_PLUGIN_PATH={path}");
    }
}

#[test]
fn missing_libvirt_plug_in_has_installation_help() {
    let (kprov, _) = create_runner_with_plugin_directory();
    let output = kprov.try_run(&["--backend", "libvirt", "validate"]).assert_exit_code(2);
    let help = output
        .assert_output_contains("the libvirt plug-in is not installed")
        .stderr;
    assert!(
        help.split_once("help:")
            .is_some_and(|(_, help)| help.contains("install")),
        "{help}"
    );
}

#[test]
fn the_binary_does_not_link_libvirt() {
    let libraries = run(build_tool_command("ldd").arg(get_built_path("kprov")));
    assert!(
        libraries.contains("libc.so") && !libraries.contains("libvirt"),
        "{libraries}"
    );
}
