//! A temporary directory in which mmdebstrap creates a root file system.
//!
//! For an unprivileged user the files belong to subordinate ids, which cannot traverse a private home directory. So the
//! directory is under `/var/tmp` instead of in the cache, its name identifies the cache, and only a process in
//! mmdebstrap's user namespace can remove the files.

use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use kprov_core::lock::DirectoryLock;
use kprov_core::{Context, Error, Result, fs, id, process, progress};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::apt_sources::{self, SECURITY_URL};
use super::mmdebstrap::{self, KEYRING, SUITE};
use super::prerequisites;
use crate::blocking::run_blocking;
use crate::sources::context::SourceContext;

const LOCK_FILE: &str = "lock";
const ROOT_DIRECTORY: &str = "root";
const FILES_DIRECTORY: &str = "files";
const TERMINATION_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub struct BuildDirectory {
    path: PathBuf,
    /// The lines of `sources.list`. Empty for the defaults of mmdebstrap.
    sources: Vec<String>,
    /// `None` after `remove`. Child processes must keep this lock after it is dropped here, and a `DirectoryLock` would
    /// release it for them too.
    lock: Option<File>,
    /// The process group of mmdebstrap, while it runs.
    process_group: Option<Pid>,
}

impl BuildDirectory {
    /// Removes the directories of killed builds, checks the prerequisites of mmdebstrap, and creates a directory.
    pub async fn create(context: &SourceContext) -> Result<Self> {
        let existing_directories = list_directories(&context.store.directory)?;
        run_blocking(move || {
            for directory in existing_directories {
                remove_if_unlocked(&directory)?;
            }
            Ok(())
        })
        .await?;
        prerequisites::require_no_problem(prerequisites::check_mmdebstrap().await)?;

        let sources = apt_sources::list_sources(&context.mirrors)?.unwrap_or_default();
        let parent = mmdebstrap::get_temporary_directory();
        let prefix = build_name_prefix(&context.store.directory);
        let create_locked = || -> std::io::Result<Self> {
            let directory = tempfile::Builder::new().prefix(&prefix).tempdir_in(&parent)?;
            let files_directory = directory.path().join(FILES_DIRECTORY);
            std::fs::create_dir(&files_directory)?;
            for path in [directory.path(), &files_directory] {
                std::fs::set_permissions(path, Permissions::from_mode(0o755))?;
            }
            // The file is locked before it has the name that other processes look for.
            let lock = tempfile::NamedTempFile::new_in(&directory)?;
            lock.as_file().lock()?;
            let lock = lock.persist(directory.path().join(LOCK_FILE))?;
            Ok(Self {
                path: directory.keep(),
                sources,
                lock: Some(lock),
                process_group: None,
            })
        };
        create_locked().context(format_args!("creating a directory in {}", parent.display()))
    }

    /// Returns the path of the root file system.
    pub fn get_root(&self) -> PathBuf {
        self.path.join(ROOT_DIRECTORY)
    }

    /// Writes a file that hooks read as `$1/../files/<name>`.
    pub fn add_file(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path.join(FILES_DIRECTORY).join(name);
        let operation = format!("writing {}", path.display());
        std::fs::write(&path, text).context(&operation)?;
        std::fs::set_permissions(&path, Permissions::from_mode(0o644)).context(&operation)
    }

    /// Creates the root file system, and reports the progress under `title`.
    pub async fn run_mmdebstrap(&mut self, title: &str, packages: &[&str], options: &[&str]) -> Result<()> {
        let mut command = Command::from(mmdebstrap::build_command());
        command
            .args(["--mode=unshare", "--format=directory", "--architectures=amd64"])
            .arg(format!("--keyring={KEYRING}"))
            .arg(format!("--include={}", packages.join(",")))
            .args(options)
            .args(["--", SUITE])
            .arg(self.get_root())
            .args(&self.sources);
        self.run_command(command, |step| progress::note(format!("{title}: {step}")))
            .await
    }

    /// Runs the script at `script_path` in the root file system, as its root user.
    pub async fn run_in_chroot(&mut self, script_path: &str) -> Result<()> {
        let chroot = process::find("chroot").ok_or_else(|| Error::failed("chroot is not installed"))?;
        let mut command = Command::from(mmdebstrap::build_unshare_command());
        command.arg(chroot).arg(self.get_root()).args(["/bin/sh", script_path]);
        self.run_command(command, |_| ()).await
    }

    /// mmdebstrap and its children hold the lock as their standard input, so it is free only when all have exited.
    async fn run_command(&mut self, mut command: Command, on_step: impl Fn(&str)) -> Result<()> {
        tracing::debug!("running {:?}", command.as_std());
        let lock = self.lock.as_ref().expect("only `remove` and `drop` take the lock");
        command
            .stdin(lock.try_clone().context("duplicating the build directory's lock")?)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(0);
        let mut child = command.spawn().context("starting mmdebstrap")?;
        self.process_group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let mut lines = BufReader::new(child.stderr.take().expect("stderr is piped")).split(b'\n');
        let mut log = String::new();
        while let Some(line) = lines.next_segment().await.context("reading from mmdebstrap")? {
            let line = String::from_utf8_lossy(&line);
            tracing::debug!("mmdebstrap: {line}");
            let Some(info) = line.strip_prefix("I: ") else {
                log.push_str(&line);
                log.push('\n');
                continue;
            };
            if let Some(step) = info.strip_suffix("...") {
                on_step(step);
            }
        }
        let status = child.wait().await.context("waiting for mmdebstrap")?;
        self.process_group = None;
        if !status.success() {
            let fix = format!(
                "check `packages`, and that this host reaches Debian's archive and its security archive; \
                 their keys in `mirrors` are `debian` and `{SECURITY_URL}`"
            );
            return Err(Error::failed(format!("mmdebstrap failed with {status}"))
                .output(&log)
                .fix(fix));
        }
        Ok(())
    }

    /// Removes the directory, which blocks for a second or two.
    pub fn remove(mut self) -> Result<()> {
        let _lock = self.lock.take();
        remove_directory(&self.path)
    }
}

impl Drop for BuildDirectory {
    fn drop(&mut self) {
        let Some(lock) = self.lock.take() else { return };
        drop(lock);
        if let Some(process_group) = self.process_group {
            // Unlike SIGKILL, SIGTERM lets mmdebstrap unmount what it has mounted in the root file system.
            kill_process_group(process_group, Signal::TERM).ok();
        }
        // A directory that remains is listed as partial, and the next build removes it.
        let deadline = Instant::now() + TERMINATION_TIMEOUT;
        while remove_if_unlocked(&self.path) == Ok(false) && Instant::now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

fn build_name_prefix(cache_directory: &Path) -> String {
    let digest = id::sha256(cache_directory.as_os_str().as_encoded_bytes());
    format!("kprov-build-{}-", &digest[..12])
}

/// Lists the build directories of this user and cache, whether locked or not.
pub fn list_directories(cache_directory: &Path) -> Result<Vec<PathBuf>> {
    let prefix = build_name_prefix(cache_directory);
    let uid = rustix::process::geteuid().as_raw();
    let mut directories = fs::entries(&mmdebstrap::get_temporary_directory())?;
    directories.retain(|path| {
        path.file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with(&prefix))
            && path
                .symlink_metadata()
                .is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == uid)
            && path.join(LOCK_FILE).exists()
    });
    Ok(directories)
}

/// Removes a build directory. Returns `false` if a process holds its lock.
pub fn remove_if_unlocked(directory: &Path) -> Result<bool> {
    // `flock` treats a file like a directory.
    let Some(_lock) = DirectoryLock::try_acquire(&directory.join(LOCK_FILE))? else {
        return Ok(!directory.exists());
    };
    remove_directory(directory)?;
    Ok(true)
}

fn remove_directory(directory: &Path) -> Result<()> {
    let root = directory.join(ROOT_DIRECTORY);
    if root.exists() && !rustix::process::geteuid().is_root() {
        // If this fails, `fs::remove` reports the remaining path.
        mmdebstrap::build_unshare_command()
            .arg("find")
            .arg(&root)
            .args(["-xdev", "-mindepth", "1", "-delete"])
            .output()
            .ok();
    }
    fs::remove(&root)?;
    fs::remove(directory)
}
