//! The test backend's cleanup.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use kprov_test_harness::{NativeCluster, Power, list_cgroups, wait_until};
use rustix::process::{Pid, Signal, kill_process_group};

const NODE: &str = "lab-control-plane-1";
/// Makes a test create a cluster and block until it is killed.
const CHILD_VARIABLE: &str = "KPROV_TEST_BLOCK_UNTIL_KILLED";

#[test]
#[ignore = "needs root and the node image"]
fn a_killed_test_leaks_no_process_cgroup_or_directory() {
    if std::env::var_os(CHILD_VARIABLE).is_some() {
        let cluster = NativeCluster::new("");
        cluster.run(&["up", "--until", "reachable"]);
        cluster.set_power(NODE, Power::Paused);
        println!(
            "\ndirectories\t{}\t{}",
            cluster.host_directory().display(),
            cluster.dir().display()
        );
        std::io::read_to_string(std::io::stdin()).unwrap();
        return;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([
        "--ignored",
        "--nocapture",
        "--exact",
        std::thread::current().name().unwrap(),
    ]);
    command
        .env(CHILD_VARIABLE, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .process_group(0);
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .map_while(Result::ok);
    let line = lines
        .find(|line| line.starts_with("directories\t"))
        .expect("the child creates a cluster");
    let directories: Vec<&Path> = line.split('\t').skip(1).map(Path::new).collect();
    assert_ne!(list_cgroups(directories[0]), "");

    kill_process_group(Pid::from_child(&child), Signal::KILL).unwrap();
    child.wait().unwrap();
    let is_deleted = || directories.iter().all(|directory| !directory.exists()).then_some(());
    wait_until("the directories to be deleted", Duration::from_secs(60), is_deleted);
    // A cgroup that has a process cannot be removed, and a mount namespace ends with its last process.
    assert_eq!(list_cgroups(directories[0]), "");
}
