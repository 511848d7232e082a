//! Runs `kprov render`, and finds the files that kprov wrote.

use std::path::PathBuf;

use kprov_test_harness::{Kprov, build_tool_command, run};

/// The settings of a vCenter that is never contacted.
pub const VSPHERE_SETTINGS: &str = "
hypervisors:
  vsphere:
    url: 'https://127.0.0.1:9'
    user: lab
    password: canary-of-vcenter
    datacenter: DC
    cluster: C
    datastore: DS
    network: VM Network
network: { cidr: 10.20.0.0/24, range: 10.20.0.50-10.20.0.69 }
";

/// Renders the cluster `lab` into the directory `out`.
pub fn render_cluster(cluster_file: &str) -> Kprov {
    let kprov = Kprov::default().with_file(&format!("name: lab\n{cluster_file}"));
    kprov.run(&["render", "out"]);
    kprov
}

/// Returns the files in `kprov`'s directory whose paths match `pattern`. Panics if there is none.
#[track_caller]
pub fn find_files(kprov: &Kprov, pattern: &str) -> Vec<PathBuf> {
    let mut command = build_tool_command("find");
    command.arg(kprov.dir()).args(["-type", "f", "-path", pattern]);
    let paths: Vec<PathBuf> = run(&mut command).lines().map(PathBuf::from).collect();
    assert!(!paths.is_empty(), "no file matches {pattern}");
    paths
}

/// Returns the first result of [`find_files`].
#[track_caller]
pub fn find_file(kprov: &Kprov, pattern: &str) -> PathBuf {
    find_files(kprov, pattern).remove(0)
}
