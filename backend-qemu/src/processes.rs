//! Finds the processes of a daemon in `/proc`, also those that were started from another copy of the data directory.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use kprov_core::{Result, fs};
use rustix::process::{Pid, PidfdFlags};

use crate::filesystem::get_file_name;

/// The suffix that the kernel appends to the path of an open file that was unlinked.
const DELETED_SUFFIX: &str = " (deleted)";

/// The standard input of a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stdin {
    Linked(PathBuf),
    Deleted(PathBuf),
    /// Only the owner of a process and root can read its descriptors.
    Unreadable,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: Pid,
    pub stdin: Stdin,
}

impl Process {
    pub fn list_all() -> Result<Vec<Self>> {
        let read = |directory: &PathBuf| Self::read(Pid::from_raw(get_file_name(directory)?.parse().ok()?)?);
        Ok(fs::entries(Path::new("/proc"))?.iter().filter_map(read).collect())
    }

    /// `None` if the process has exited or has no standard input.
    pub fn read(pid: Pid) -> Option<Self> {
        let stdin = match std::fs::read_link(format!("/proc/{pid}/fd/0")) {
            Ok(target) => strip_deleted_suffix(&target).map_or(Stdin::Linked(target), Stdin::Deleted),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Stdin::Unreadable,
            Err(_) => return None,
        };
        Some(Self { pid, stdin })
    }

    fn get_proc_path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    fn read_status_field(&self, key: &str) -> Option<String> {
        let status = std::fs::read_to_string(self.get_proc_path("status")).ok()?;
        Some(
            status
                .lines()
                .find_map(|line| line.strip_prefix(key))?
                .split_whitespace()
                .next()?
                .to_owned(),
        )
    }

    /// The real user ID of the process, if it is not the caller's.
    pub fn get_foreign_uid(&self) -> Option<u32> {
        self.read_status_field("Uid:")?
            .parse()
            .ok()
            .filter(|&uid| uid != rustix::process::getuid().as_raw())
    }

    pub fn is_stopped_by_signal(&self) -> bool {
        self.read_status_field("State:").as_deref() == Some("T")
    }

    pub fn has_arguments(&self, fragments: &[String]) -> bool {
        let command_line = std::fs::read(self.get_proc_path("cmdline")).unwrap_or_default();
        let command_line = String::from_utf8_lossy(&command_line);
        fragments.iter().all(|fragment| command_line.contains(fragment))
    }

    pub fn has_as_stdin(&self, file: &Path) -> bool {
        is_same_file(&self.get_proc_path("fd/0"), file)
    }

    /// The former paths of the files that the process has open and that were unlinked since.
    pub fn list_deleted_files(&self) -> Vec<PathBuf> {
        let descriptors = fs::entries(&self.get_proc_path("fd")).unwrap_or_default();
        descriptors
            .iter()
            .filter_map(|descriptor| strip_deleted_suffix(&descriptor.read_link().ok()?))
            .collect()
    }

    /// `None` if the process has exited. The second read proves that its PID was not reused.
    pub fn open_pidfd(&self) -> Option<OwnedFd> {
        let pidfd = rustix::process::pidfd_open(self.pid, PidfdFlags::empty()).ok()?;
        (Self::read(self.pid)?.stdin == self.stdin).then_some(pidfd)
    }
}

fn strip_deleted_suffix(target: &Path) -> Option<PathBuf> {
    Some(target.with_file_name(get_file_name(target)?.strip_suffix(DELETED_SUFFIX)?))
}

pub fn is_same_file(first: &Path, second: &Path) -> bool {
    let get_inode = |path: &Path| path.metadata().map(|file| (file.dev(), file.ino())).ok();
    get_inode(first).is_some_and(|inode| Some(inode) == get_inode(second))
}
