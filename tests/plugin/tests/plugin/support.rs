//! The shared libraries that the tests load.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use kprov_backend_memory::Memory;
use kprov_core::conformance::Fixture;
use kprov_core::provider::Config;
use kprov_core::{Backend, plugin};
use kprov_test_harness::{build_tool_command, get_built_path, run};
use serde_json::{Value, json};

pub fn get_memory_library() -> PathBuf {
    get_built_path("libkprov_backend_memory.so")
}

pub fn load_memory_plugin() -> Arc<dyn Backend> {
    plugin::load("memory", &get_memory_library()).expect("the plug-in loads")
}

/// Builds the configuration of a backend that uses no directory.
pub fn build_config(settings: Value) -> Config {
    Config {
        settings,
        data_dir: "/nonexistent".into(),
        cache_dir: "/nonexistent".into(),
    }
}

/// Builds a fixture with every optional input.
pub fn build_full_fixture(hypervisor: &Memory, scratch_directory: &Path) -> Fixture {
    Fixture::new(json!({}), scratch_directory)
        .hooks(hypervisor.clone())
        .unreachable(json!({ "unreachable": true }))
        .refused(json!({ "wrong_password": true }))
}

/// Compiles a file of `stubs/` into `dir`, as the plug-in of the backend `stub`.
pub fn compile_stub(directory: &Path, source: &str, flags: &[&str]) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/plugin/stubs")
        .join(source);
    let library = directory.join(plugin::file_name("stub"));
    run(build_tool_command("cc")
        .args(["-shared", "-fPIC", "-o"])
        .arg(&library)
        .arg(source)
        .args(flags));
    library
}

fn get_workspace_directory() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("this package is in tests/")
}

/// Returns the workspace's target directory, so that the example reuses its compiled dependencies.
fn get_target_directory() -> PathBuf {
    get_workspace_directory().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Builds a cargo command in the example's directory, which is outside the workspace.
pub fn build_example_cargo_command(subcommand: &str) -> Command {
    let example = get_workspace_directory().join("examples/backend-example");
    // The workspace's versions are already downloaded. Cargo prunes the copy.
    let lock = std::fs::read(get_workspace_directory().join("Cargo.lock")).expect("the workspace has a lock file");
    kprov_core::fs::write_private(&example.join("Cargo.lock"), lock).expect("the example's directory is writable");
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(example)
        .env("CARGO_TARGET_DIR", get_target_directory())
        .env("CARGO_PROFILE_DEV_DEBUG", "false");
    cargo.args([subcommand, "--offline", "--quiet"]);
    cargo
}

/// Builds the example's plug-in once, and returns its path.
pub fn build_example_library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
        run(&mut build_example_cargo_command("build"));
        // Cargo recreates the link in `debug/` when another test runs it.
        let name = plugin::file_name("example");
        let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join(&name);
        std::fs::copy(get_target_directory().join("debug").join(name), &copy).expect("cargo has built the library");
        copy
    });
    &LIBRARY
}

/// Compiles a library for the backend `stub` into `directory`, and returns the file that it creates when loaded.
pub fn compile_load_marker(directory: &Path) -> PathBuf {
    let marker_file = directory.join("loaded");
    compile_stub(directory, "load_marker.c", &[&format!("-DMARKER_FILE={marker_file:?}")]);
    marker_file
}
