//! Locates and runs the programs that `cargo xtask` builds and downloads.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::CommandOutput;

/// Returns the path of a file that cargo built in the running test's profile, such as `kprov`.
pub fn get_built_path(name: &str) -> PathBuf {
    let executable = std::env::current_exe().expect("the executable has a path");
    executable
        .ancestors()
        .map(|directory| directory.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is not built: run `cargo xtask test`"))
}

/// Returns the directory that persists between test runs: `KPROV_TEST_CACHE`, or `~/.cache/kprov-tests`.
pub fn get_test_cache() -> PathBuf {
    match std::env::var_os("KPROV_TEST_CACHE") {
        Some(directory) => directory.into(),
        None => std::env::home_dir().expect("HOME is set").join(".cache/kprov-tests"),
    }
}

/// Returns a hard-linked copy of the shared image cache, which a test may add to or delete.
pub fn copy_test_cache() -> tempfile::TempDir {
    let copy = tempfile::tempdir_in(get_test_cache()).expect("the test cache is writable");
    for kind in ["baked", "base", "containers", "download", "extract"] {
        let source = get_test_cache().join("images").join(kind);
        run(Command::new("cp").arg("-al").args([&source, copy.path()]));
    }
    copy
}

/// Returns the directory of third-party files, for the tests whose names contain `with_test_data`.
pub fn get_test_data() -> PathBuf {
    std::env::var_os("KPROV_TEST_DATA")
        .expect("KPROV_TEST_DATA is not set: see docs/contributing.md")
        .into()
}

/// Returns a command for the program `name` in the test cache, or else on the host.
pub fn build_tool_command(name: &str) -> Command {
    let cached_path = get_test_cache().join("bin").join(name);
    if cached_path.exists() {
        return Command::new(cached_path);
    }
    let host_path = kprov_core::process::find(name);
    Command::new(host_path.unwrap_or_else(|| panic!("{name} is not installed: run `cargo xtask test`")))
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    CommandOutput::of(command).assert_success().stdout
}

/// Calls `poll` until it returns a value. Panics with `description` after `timeout`.
#[track_caller]
pub fn wait_until<T>(description: &str, timeout: Duration, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + timeout;
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(
            Instant::now() < deadline,
            "timed out after {timeout:?} waiting for {description}"
        );
        std::thread::sleep((timeout / 200).min(Duration::from_millis(500)));
    }
}
