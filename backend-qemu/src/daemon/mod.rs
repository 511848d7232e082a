//! Processes that outlive kprov.
//!
//! A daemon's standard input is a locked file. The lock is acquired before the process is spawned and released when it
//! exits, so it always shows whether the daemon runs. No PID is stored.

mod login;
mod probe;

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Context, Error, Result, fs};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, FdFlags};
use rustix::process::Signal;
use tokio::process::Command;

use self::probe::Origin;
pub use self::probe::{OPERATION_TIMEOUT, STATUS_TIMEOUT};
use crate::sockets;
use crate::store::ClusterDirectory;

/// The content of the lock file of a daemon whose sockets are in the cluster's directory. kprov 0.1.0 left it empty.
const LOCK_CONTENT: &[u8] = b"2\n";
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// The time between SIGTERM and SIGKILL, in which a daemon closes its files.
const TERMINATION_GRACE_PERIOD: Duration = Duration::from_secs(10);
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A detached process of a cluster: a machine's QEMU, the switch or the uplink.
#[derive(Debug)]
pub struct Daemon {
    /// Names the daemon in messages.
    description: String,
    cluster: ClusterDirectory,
    lock: PathBuf,
    /// The path of `lock` relative to the data directory, which is the same in every copy of that directory.
    relative_lock: PathBuf,
    log: PathBuf,
    /// Fragments of the command line that identify the daemon when another user runs it.
    signature: [String; 2],
}

impl Daemon {
    /// Describes the daemon whose files are `<stem>.lock` and `<stem>.log`. Its command line contains the cluster id
    /// and `argument`, which is unique among the cluster's daemons. Callers serialize starting and stopping.
    pub fn new(
        description: impl Into<String>,
        cluster: &ClusterDirectory,
        stem: &Path,
        argument: impl Into<String>,
    ) -> Self {
        let lock = stem.with_extension("lock");
        Self {
            description: description.into(),
            cluster: cluster.clone(),
            relative_lock: cluster.get_relative_path(&lock),
            lock,
            log: stem.with_extension("log"),
            signature: [argument.into(), cluster.id.to_string()],
        }
    }

    /// The directory in which the running daemon has its sockets.
    pub fn get_socket_directory(&self) -> PathBuf {
        let is_legacy = self.lock.metadata().is_ok_and(|lock| lock.len() == 0);
        if is_legacy && let Some(directory) = sockets::find_legacy_directory(self.cluster.id) {
            return directory;
        }
        self.cluster.get_socket_directory()
    }

    /// Whether the lock in this directory is held. [`Self::probe`] also finds a daemon that holds another copy of it.
    pub fn is_running(&self) -> Result<bool> {
        let is_locked = File::open(&self.lock).and_then(|file| match file.try_lock_shared() {
            // Closing the file does not release the lock while another thread is between fork and exec.
            Ok(()) => file.unlock().map(|()| false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        });
        Ok(fs::if_present(is_locked)
            .context(format_args!("checking the lock file of {}", self.description))?
            .unwrap_or(false))
    }

    /// Starts a daemon that is not running, with the cluster's socket directory as its working directory.
    pub fn spawn(&self, command: &mut Command) -> Result<()> {
        tracing::debug!("starting {:?}", command.as_std());
        fs::private_dir(&self.cluster.get_socket_directory())?;
        let mut spawn_process = || -> io::Result<()> {
            // A hard-linked copy of the directory must not share the new lock file.
            fs::if_present(std::fs::remove_file(&self.lock))?;
            let mut lock = File::create(&self.lock)?;
            let log = File::create(&self.log)?;
            lock.write_all(LOCK_CONTENT)?;
            lock.lock()?;
            command
                .stdin(lock)
                .stdout(log.try_clone()?)
                .stderr(log)
                .current_dir(self.cluster.get_socket_directory());
            detach(command)?;
            let mut child = command.spawn()?;
            if let Some(pid) = child.id() {
                login::leave_login(pid, &self.description);
            }
            tokio::spawn(async move { child.wait().await });
            Ok(())
        };
        let result = spawn_process();
        // Closes the command's descriptor of the lock file.
        command.stdin(std::process::Stdio::null());
        result
            .context(format_args!("starting {}", self.description))
            .map_err(|error| error.fix("run `kprov doctor`"))
    }

    /// Retries `connect` until it succeeds. If the daemon exits first, the error includes its log.
    pub async fn wait_for_connection<T, F>(&self, connect: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        wait_until(&self.description, START_TIMEOUT, POLL_INTERVAL, || async {
            let result = connect().await;
            if result.is_err() && !self.is_running()? {
                let log = std::fs::read_to_string(&self.log).unwrap_or_default();
                return Err(Error::failed(format!("{} exited", self.description))
                    .output(&log)
                    .fix("run `kprov doctor`"));
            }
            result.map(PollStatus::Ready)
        })
        .await
    }

    /// Sends SIGTERM, and SIGKILL if the daemon has not exited within [`TERMINATION_GRACE_PERIOD`].
    pub async fn stop(&self) -> Result<()> {
        match tokio::time::timeout(TERMINATION_GRACE_PERIOD, self.terminate(&[Signal::TERM, Signal::CONT])).await {
            Ok(result) => result,
            Err(_) => self.kill().await,
        }
    }

    /// Sends SIGKILL, and waits until the daemon has exited.
    pub async fn kill(&self) -> Result<()> {
        self.terminate(&[Signal::KILL]).await
    }

    /// Signals every process of the daemon, except those of another copy of the data directory.
    async fn terminate(&self, signals: &[Signal]) -> Result<()> {
        wait_until(
            &format!("{} to exit", self.description),
            STOP_TIMEOUT,
            POLL_INTERVAL,
            || async {
                let mut is_locked_by_copy = false;
                for (process, origin) in self.list_processes()? {
                    if origin == Origin::OtherCopy {
                        is_locked_by_copy |= process.has_as_stdin(&self.lock);
                    } else if let Some(pidfd) = process.open_pidfd() {
                        self.require_same_user(&process)?;
                        signal_and_wait(pidfd, signals)
                            .await
                            .context(format_args!("stopping {}", self.description))?;
                    }
                }
                Ok(if self.is_running()? && !is_locked_by_copy {
                    PollStatus::Pending(format!("{} is locked", self.lock.display()))
                } else {
                    PollStatus::Ready(())
                })
            },
        )
        .await
    }
}

async fn signal_and_wait(process: OwnedFd, signals: &[Signal]) -> io::Result<()> {
    for &signal in signals {
        match rustix::process::pidfd_send_signal(&process, signal) {
            Ok(()) | Err(Errno::SRCH) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let poll_exit = || rustix::event::poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&Timespec::default()));
    while rustix::io::retry_on_intr(poll_exit)? == 0 {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

/// Starts the process in a new session, without the pipes and locks that kprov inherited.
#[expect(unsafe_code, reason = "the standard library has no safe way to start a session")]
fn detach(command: &mut Command) -> io::Result<()> {
    let inherited_fds: Vec<RawFd> = std::fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(|&fd| fd > 2)
        .collect();
    let pre_exec_hook = move || -> io::Result<()> {
        for &fd in &inherited_fds {
            // SAFETY: the child has one thread, and setting a flag on a closed descriptor only returns an error.
            rustix::io::fcntl_setfd(unsafe { BorrowedFd::borrow_raw(fd) }, FdFlags::CLOEXEC).ok();
        }
        rustix::process::setsid()?;
        Ok(())
    };
    // SAFETY: the closure only makes system calls. It neither allocates nor locks.
    unsafe { command.pre_exec(pre_exec_hook) };
    Ok(())
}
