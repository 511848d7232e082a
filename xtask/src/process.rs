//! Builds and runs child processes, whose working directory is the workspace root.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub fn get_workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is a subdirectory of the workspace")
}

pub fn get_target_directory() -> PathBuf {
    get_workspace_root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

pub fn build_command(program: impl AsRef<Path>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(arguments).current_dir(get_workspace_root());
    command
}

pub fn build_cargo_command(arguments: &[&str]) -> Command {
    let mut cargo = build_command(env!("CARGO"), arguments);
    remove_package_variables(&mut cargo);
    cargo
}

/// Removes the variables that `cargo run` sets for xtask. Build scripts track them, so they would cause rebuilds.
pub fn remove_package_variables(command: &mut Command) {
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
}

/// Returns a command for the program at `path` in the target directory. It inherits the working directory.
pub fn build_artifact_command(path: &str) -> Command {
    Command::new(get_target_directory().join(path))
}

/// Returns a command that runs the file `name` in `xtask/scripts`.
pub fn build_script_command(name: &str) -> Command {
    build_command("sh", &["-eu", &format!("xtask/scripts/{name}")])
}

pub fn is_root() -> bool {
    std::fs::metadata("/proc/self").is_ok_and(|metadata| metadata.uid() == 0)
}

pub fn build_root_command(arguments: &[&str]) -> Command {
    if is_root() {
        build_command(arguments[0], &arguments[1..])
    } else {
        build_command("sudo", arguments)
    }
}

pub fn format_command(command: &Command) -> String {
    let mut line = command.get_program().to_string_lossy().into_owned();
    for argument in command.get_args() {
        line.push(' ');
        line.push_str(&argument.to_string_lossy());
    }
    line
}

/// Prints `command`, runs it, and fails unless it exits with status 0.
pub fn run_command(mut command: Command) -> Result {
    let line = format_command(&command);
    eprintln!("$ {line}");
    let status = command
        .status()
        .map_err(|error| format!("cannot start `{line}`: {error}"))?;
    if !status.success() {
        return Err(format!("`{line}` failed with {status}").into());
    }
    Ok(())
}

/// Returns the standard output of `command`, and fails unless it exits with status 0.
pub fn read_stdout(mut command: Command) -> Result<String> {
    let line = format_command(&command);
    let output = command
        .output()
        .map_err(|error| format!("cannot start `{line}`: {error}"))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(format!("`{line}` failed with {}\n{stderr}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
