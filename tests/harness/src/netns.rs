//! Linux namespaces that act as a separate host with no uplink.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{build_tool_command, run};

/// PID 1 of the namespace. It reaps orphans until its standard input is closed, and its exit kills all other processes.
const INIT: &str = "ip link set lo up && echo ready && cat; exit";

/// A network namespace that has only loopback, with mounts, processes and a host name of its own. Needs root.
///
/// Every process in it ends when this is dropped, and also when the test is killed.
#[derive(Debug)]
pub struct Netns {
    unshare_process: Child,
}

impl Default for Netns {
    /// `/sys` is remounted to show this namespace's links, and none of the host's cgroups.
    fn default() -> Self {
        let netns = Self::with_host_sysfs();
        netns.sh("umount -l /sys; mount -t sysfs sysfs /sys");
        netns
    }
}

impl Netns {
    /// Keeps the host's `/sys`, and so its cgroup mounts.
    pub fn with_host_sysfs() -> Self {
        let mut unshare_process = build_tool_command("unshare")
            .args([
                "--net",
                "--mount",
                "--uts",
                "--pid",
                "--fork",
                "--kill-child",
                "--mount-proc",
                "sh",
                "-c",
                INIT,
            ])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("unshare starts");
        let mut first_line = String::new();
        BufReader::new(unshare_process.stdout.take().expect("stdout is piped"))
            .read_line(&mut first_line)
            .expect("stdout is readable");
        assert_eq!(first_line, "ready\n", "creating a namespace needs root and iproute2");
        Self { unshare_process }
    }

    /// Returns the command prefix that enters the namespaces and keeps the working directory. See
    /// [`Kprov::with_wrapper`](crate::Kprov::with_wrapper).
    pub fn wrapper(&self) -> Vec<OsString> {
        let script = r#"exec nsenter -t "$0" -n -m -u --pid="/proc/$0/ns/pid_for_children" env -C "$PWD" "$@""#;
        ["sh", "-c", script, &self.unshare_process.id().to_string()]
            .map(OsString::from)
            .into()
    }

    /// Returns a command that runs `program` in the namespaces. Killing the child kills only the wrapper, and
    /// `program` runs until the namespaces are dropped.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let wrapper = self.wrapper();
        let mut command = Command::new(&wrapper[0]);
        command.args(&wrapper[1..]).arg(program).stdin(Stdio::null());
        command
    }

    /// Runs a shell script that must succeed in the namespaces, and returns its standard output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        run(self.command("sh").args(["-ec", script]))
    }

    /// Bind-mounts `source` on `target` in the mount namespace.
    #[track_caller]
    pub fn bind(&self, source: impl AsRef<Path>, target: impl AsRef<Path>) {
        run(self
            .command("mount")
            .arg("--bind")
            .args([source.as_ref(), target.as_ref()]));
    }

    /// Creates a veth pair to `peer`. Both interfaces are called `name`, and have addresses such as `10.99.0.1/24`.
    #[track_caller]
    pub fn link(&self, name: &str, address: &str, peer: &Self, peer_address: &str) {
        let veth_arguments = [
            "link",
            "add",
            name,
            "type",
            "veth",
            "peer",
            "name",
            name,
            "netns",
            &peer.unshare_process.id().to_string(),
        ];
        self.enter(|| run(build_tool_command("ip").args(veth_arguments)));
        for (netns, address) in [(self, address), (peer, peer_address)] {
            netns.sh(&format!("ip address add {address} dev {name}; ip link set {name} up"));
        }
    }

    /// Runs `operation` on a thread that has entered only the network namespace. The sockets, threads and processes
    /// that it creates are in that namespace too.
    pub fn enter<T: Send>(&self, operation: impl FnOnce() -> T + Send) -> T {
        let network =
            File::open(format!("/proc/{}/ns/net", self.unshare_process.id())).expect("the namespace is alive");
        let run_in_namespace = || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))
                .expect("root may enter the namespace");
            operation()
        };
        std::thread::scope(|scope| scope.spawn(run_in_namespace).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Netns {
    fn drop(&mut self) {
        // `wait` closes standard input first.
        self.unshare_process.wait().ok();
    }
}
