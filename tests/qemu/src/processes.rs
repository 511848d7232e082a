//! A cluster's resources outside its directory: processes and legacy sockets.

use std::path::{Path, PathBuf};

use kprov_core::fs;
use kprov_core::id::ClusterId;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags, Signal};

/// The directory in which kprov 0.1.0 kept the sockets.
pub fn get_legacy_socket_directory(cluster: ClusterId) -> PathBuf {
    format!("/tmp/kprov-{}/qemu-{cluster}", rustix::process::geteuid().as_raw()).into()
}

/// Lists the cluster's processes that have `argument_fragment` in their arguments.
pub fn list_cluster_processes(cluster: ClusterId, argument_fragment: &str) -> Vec<Pid> {
    let read_matching_pid = |directory: &PathBuf| -> Option<Pid> {
        let pid = Pid::from_raw(directory.file_name()?.to_str()?.parse().ok()?)?;
        let arguments = std::fs::read_to_string(directory.join("cmdline")).ok()?;
        let is_daemon = ["qemu-system", "--kprov-qemu-switch"]
            .iter()
            .any(|program| arguments.contains(program));
        (is_daemon && arguments.contains(&cluster.to_string()) && arguments.contains(argument_fragment)).then_some(pid)
    };
    fs::entries(Path::new("/proc"))
        .expect("/proc is mounted")
        .iter()
        .filter_map(read_matching_pid)
        .collect()
}

/// Kills a process, and waits until it has exited.
pub fn kill_and_wait(pid: Pid) {
    let process = rustix::process::pidfd_open(pid, PidfdFlags::empty()).expect("the process exists");
    rustix::process::pidfd_send_signal(&process, Signal::KILL).expect("the process can be signalled");
    let poll_fds = &mut [PollFd::new(&process, PollFlags::IN)];
    rustix::io::retry_on_intr(|| rustix::event::poll(poll_fds, None)).expect("the process exits");
}
