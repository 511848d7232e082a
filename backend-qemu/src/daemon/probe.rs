//! Whether a daemon is stopped, running or in an unknown state.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use kprov_core::{Error, Result};
use rustix::process::Pid;

use super::{Daemon, POLL_INTERVAL};
use crate::processes::{Process, Stdin, is_same_file};

/// The reply timeout of a call that only reports a state.
pub const STATUS_TIMEOUT: Duration = Duration::from_secs(4);
/// The reply timeout of a call that needs the daemon. A loaded host can delay a reply by many seconds.
pub const OPERATION_TIMEOUT: Duration = Duration::from_secs(25);
/// How long a daemon that is starting may take to create its sockets.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a reply may take before `/proc` is searched for the cause.
const DIAGNOSIS_DELAY: Duration = Duration::from_millis(250);
const RESTART_HELP: &str = "run `kprov stop`, then `kprov up`";

/// The data directory that a process was started from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    ThisDirectory,
    /// The data directory was moved to another file system, or replaced.
    DeletedDirectory,
    OtherCopy,
}

impl Daemon {
    /// The processes of this daemon, from any copy of the data directory.
    pub(super) fn list_processes(&self) -> Result<Vec<(Process, Origin)>> {
        let is_locked = self.is_running()?;
        let classify = |process: Process| {
            // Paths are compared first, since an unrelated standard input may be on a file system that hangs.
            let origin = match &process.stdin {
                Stdin::Linked(path) | Stdin::Deleted(path) if !path.ends_with(&self.relative_lock) => return None,
                Stdin::Unreadable if !process.has_arguments(&self.signature) => return None,
                Stdin::Unreadable if is_locked => Origin::ThisDirectory,
                Stdin::Deleted(_) => Origin::DeletedDirectory,
                Stdin::Linked(path) if self.is_own_lock(&process, path) => Origin::ThisDirectory,
                Stdin::Linked(_) | Stdin::Unreadable => Origin::OtherCopy,
            };
            Some((process, origin))
        };
        Ok(Process::list_all()?.into_iter().filter_map(classify).collect())
    }

    /// A hard-linked copy shares the lock file's inode, but not its directory.
    fn is_own_lock(&self, process: &Process, path: &Path) -> bool {
        process.has_as_stdin(&self.lock)
            && (!self.has_hard_linked_lock()
                || path
                    .parent()
                    .zip(self.lock.parent())
                    .is_some_and(|(actual, expected)| is_same_file(actual, expected)))
    }

    fn has_hard_linked_lock(&self) -> bool {
        self.lock.metadata().is_ok_and(|lock| lock.nlink() > 1)
    }

    /// Fails if the daemon runs from a directory with one of `origins`, and not from this one.
    fn reject_origins(&self, origins: &[Origin]) -> Result<()> {
        if self.is_running()? && !self.has_hard_linked_lock() {
            return Ok(());
        }
        let processes = self.list_processes()?;
        if processes.iter().any(|(_, origin)| *origin == Origin::ThisDirectory) {
            return Ok(());
        }
        let Some((process, origin)) = processes.iter().find(|(_, origin)| origins.contains(origin)) else {
            return Ok(());
        };
        self.require_same_user(process)?;
        Err(match &process.stdin {
            Stdin::Linked(path) if *origin == Origin::OtherCopy => {
                let directory = path
                    .ancestors()
                    .nth(self.relative_lock.iter().count())
                    .unwrap_or(path)
                    .display();
                let cause = format!("was started from another copy of KPROV_HOME, in {directory}");
                self.build_error(process, &cause).fix(format!(
                    "set KPROV_HOME to the directory that contains {directory}; \
                     to use this copy instead, run `kprov stop` there first"
                ))
            }
            _ => self.build_deleted_files_error(process),
        })
    }

    /// Fails if the daemon runs from another copy of the data directory, or from one that was deleted.
    pub fn require_no_other_instance(&self) -> Result<()> {
        self.reject_origins(&[Origin::DeletedDirectory, Origin::OtherCopy])
    }

    /// Fails if the daemon runs from another copy of the data directory.
    pub fn require_no_other_copy(&self) -> Result<()> {
        self.reject_origins(&[Origin::OtherCopy])
    }

    fn build_error(&self, process: &Process, cause: &str) -> Error {
        Error::conflict(format!("{} (PID {}) {cause}", self.description, process.pid))
    }

    fn build_deleted_files_error(&self, process: &Process) -> Error {
        let cause = "uses deleted files, because KPROV_HOME was moved to another file system or replaced while it ran";
        self.build_error(process, cause).fix(format!(
            "{RESTART_HELP}; machines then boot from the disks in KPROV_HOME, \
             which lack all writes since they were copied"
        ))
    }

    pub(super) fn require_same_user(&self, process: &Process) -> Result<()> {
        let Some(uid) = process.get_foreign_uid() else {
            return Ok(());
        };
        Err(self
            .build_error(process, &format!("belongs to the user with UID {uid}"))
            .fix(format!(
                "run kprov as that user, or terminate the process with `sudo kill {}`",
                process.pid
            )))
    }

    /// Fails if the process `pid` belongs to another user, or uses a deleted file that matches `is_state_file`.
    pub fn verify_peer(&self, pid: Option<Pid>, is_state_file: impl Fn(&Path) -> bool) -> Result<()> {
        let Some(process) = pid.and_then(Process::read) else {
            return Ok(());
        };
        self.require_same_user(&process)?;
        if process.list_deleted_files().iter().any(|file| is_state_file(file)) {
            return Err(self.build_deleted_files_error(&process));
        }
        Ok(())
    }

    /// Fails if `/proc` shows why the daemon cannot reply.
    fn diagnose_process(&self) -> Result<()> {
        for (process, _) in self
            .list_processes()?
            .iter()
            .filter(|(_, origin)| *origin == Origin::ThisDirectory)
        {
            self.require_same_user(process)?;
            if process.is_stopped_by_signal() {
                let help = format!("resume it with `kill -CONT {}`, or {RESTART_HELP}", process.pid);
                return Err(self.build_error(process, "is stopped by a signal").fix(help));
            }
        }
        Ok(())
    }

    /// Returns the result of `connect`, or `None` if the daemon is stopped. An error means that its state is unknown,
    /// and has the cause and the fix.
    pub async fn probe<T, F>(&self, reply_timeout: Duration, connect: impl Fn() -> F) -> Result<Option<T>>
    where
        F: Future<Output = Result<T>>,
    {
        let started = Instant::now();
        loop {
            let is_running = self.is_running()?;
            self.require_no_other_instance()?;
            if !is_running {
                return Ok(None);
            }
            let mut attempt = pin!(connect());
            let reply = match tokio::time::timeout(DIAGNOSIS_DELAY, &mut attempt).await {
                Ok(reply) => reply,
                Err(_) => {
                    self.diagnose_process()?;
                    let timeout_error = Error::unavailable(format!("no reply within {} s", reply_timeout.as_secs()));
                    tokio::time::timeout(reply_timeout, attempt)
                        .await
                        .unwrap_or(Err(timeout_error))
                }
            };
            match reply {
                Err(error) if error.is_retryable() => {
                    if started.elapsed() > SOCKET_TIMEOUT && self.is_running()? {
                        self.diagnose_process()?;
                        let message = format!("{} is running but unreachable: {}", self.description, error.message);
                        return Err(Error::conflict(message).fix(RESTART_HELP));
                    }
                }
                reply => return reply.map(Some),
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
