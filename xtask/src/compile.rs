//! Compiles the workspace with clippy-driver, so that one compilation both builds and lints it.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::process::{Result, build_cargo_command, get_workspace_root, read_stdout, remove_package_variables};

/// The targets that tests and `kprov-test-prepare` run or load. One test target is among them so that dev-dependencies
/// take part in feature resolution, as they do in every later build.
pub const PROGRAM_TARGETS: &[&str] = &["--lib", "--bins", "--test", "native"];
/// The targets of `cargo test`.
pub const TEST_TARGETS: &[&str] = &["--tests", "--examples"];

/// Configures any cargo that `command` starts. Tests get the same settings, since some of them run cargo.
pub fn set_compiler_variables(command: &mut Command) {
    let clippy_driver = Path::new(env!("CARGO")).with_file_name("clippy-driver");
    command.env("RUSTC_WORKSPACE_WRAPPER", clippy_driver);
    // `cargo clippy -- -Dwarnings` sets the same variable. RUSTFLAGS would recompile every dependency.
    command.env("CLIPPY_ARGS", "-Dwarnings");
    // Incremental compilation slows a first build down. Plain `cargo` commands keep separate, incremental artifacts.
    if std::env::var_os("CARGO_INCREMENTAL").is_none() {
        command.env("CARGO_INCREMENTAL", "0");
    }
}

/// Returns `cargo SUBCOMMAND` for the whole workspace. Selecting packages would change the features of dependencies.
pub fn build_workspace_command(subcommand: &str, arguments: &[&str]) -> Command {
    let mut cargo = build_cargo_command(&[subcommand, "--locked", "--workspace"]);
    cargo.args(arguments);
    set_compiler_variables(&mut cargo);
    cargo
}

/// A compiled test target.
pub struct TestSuite {
    /// The package's directory, relative to the workspace root.
    pub package_directory: PathBuf,
    pub target_name: String,
    executable: PathBuf,
}

impl TestSuite {
    /// Lists the test suites among `targets`, which are already built.
    pub fn list(targets: &[&str]) -> Result<Vec<Self>> {
        let mut cargo = build_workspace_command("build", targets);
        cargo.arg("--message-format=json");
        let mut suites = Vec::new();
        for line in read_stdout(cargo)?.lines() {
            let message: Value = serde_json::from_str(line)?;
            if message["profile"]["test"] == true {
                suites.push(Self::from_message(&message).ok_or_else(|| format!("unexpected cargo message: {line}"))?);
            }
        }
        suites.sort_by_key(Self::format_name);
        Ok(suites)
    }

    fn from_message(message: &Value) -> Option<Self> {
        let package_directory = Path::new(message["manifest_path"].as_str()?).parent()?;
        Some(Self {
            package_directory: package_directory.strip_prefix(get_workspace_root()).ok()?.to_owned(),
            target_name: message["target"]["name"].as_str()?.to_owned(),
            executable: message["executable"].as_str()?.into(),
        })
    }

    pub fn format_name(&self) -> String {
        format!("{} ({})", self.package_directory.display(), self.target_name)
    }

    /// Returns a command that runs the suite in its package's directory, as `cargo test` does. Cargo itself cannot
    /// select one of several targets that share a name without changing features.
    pub fn build_command(&self) -> Command {
        let directory = get_workspace_root().join(&self.package_directory);
        let mut command = Command::new(&self.executable);
        remove_package_variables(&mut command);
        set_compiler_variables(&mut command);
        command.env("CARGO_MANIFEST_DIR", &directory).current_dir(directory);
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::get_target_directory;

    #[test]
    fn a_clippy_warning_fails_the_build() {
        let directory = get_target_directory().join("xtask-lint-test");
        std::fs::create_dir_all(directory.join("src")).unwrap();
        let manifest = "[package]\nname = 'linted'\nedition = '2024'\n[workspace]\n";
        std::fs::write(directory.join("Cargo.toml"), manifest).unwrap();
        std::fs::write(directory.join("src/lib.rs"), "pub fn one() -> u8 { return 1; }").unwrap();
        let mut cargo = build_cargo_command(&["build", "--target-dir", "target"]);
        set_compiler_variables(&mut cargo);
        cargo.current_dir(directory);
        let error = read_stdout(cargo).unwrap_err().to_string();
        assert!(error.contains("needless_return"), "{error}");
    }
}
