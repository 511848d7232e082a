//! Blocking file and process operations whose errors name their operands.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use kprov_core::{Context, Error, Result, fs};
use serde::Serialize;
use serde::de::DeserializeOwned;

const RETRY_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns the standard output of a command that must succeed.
pub fn run_command(command: &mut Command) -> Result<String> {
    let output = command.output().context(format_args!("starting {command:?}"))?;
    if !output.status.success() {
        let error = Error::failed(format!("{command:?} exited with {}", output.status));
        return Err(error.output(&String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn read_file(path: impl AsRef<Path>) -> Result<String> {
    std::fs::read_to_string(&path).context(format_args!("reading {}", path.as_ref().display()))
}

pub fn write_file(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
    std::fs::write(&path, content).context(format_args!("writing {}", path.as_ref().display()))
}

pub fn create_directory(path: impl AsRef<Path>) -> Result<()> {
    std::fs::create_dir_all(&path).context(format_args!("creating {}", path.as_ref().display()))
}

/// Creates the link's parent directories too.
pub fn create_symlink(target: impl AsRef<Path>, link: impl AsRef<Path>) -> Result<()> {
    let link = link.as_ref();
    link.parent().map_or(Ok(()), create_directory)?;
    std::os::unix::fs::symlink(target, link).context(format_args!("creating the symlink {}", link.display()))
}

/// `None` if the file does not exist.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let action = format!("reading {}", path.display());
    let json = fs::if_present(std::fs::read(path)).context(&action)?;
    json.map(|json| serde_json::from_slice(&json))
        .transpose()
        .context(&action)
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    fs::write_private(path, serde_json::to_vec(value).context("encoding JSON")?)
}

/// Blocks until it has the exclusive lock, which lasts until every duplicate of the descriptor is closed.
pub fn lock_directory(path: &Path) -> Result<File> {
    File::open(path)
        .and_then(|file| file.lock().map(|()| file))
        .context(format_args!("locking {}", path.display()))
}

/// Repeats `operation` until it succeeds, or returns its last error after `RETRY_TIMEOUT`.
pub fn retry_until_ok(mut operation: impl FnMut() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + RETRY_TIMEOUT;
    loop {
        match operation() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
            result => return result,
        }
    }
}
