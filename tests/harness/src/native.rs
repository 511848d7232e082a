//! Clusters on the `native` test backend, whose nodes are Linux namespaces.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use kprov_core::provider::Power;

use crate::workload::POD_TIMEOUT;
use crate::{CommandOutput, Kprov, Netns, build_tool_command, get_built_path, get_test_cache, run, wait_until};

/// A cluster file's own top-level keys replace these. kube-proxy must not set the host's `nf_conntrack_max`, and
/// the host may have cgroup v1.
const DEFAULT_KEYS: &str = "<<:
  name: lab
  hypervisors: { native: {} }
  network: { egress: false }
  kubeadm:
    kube_proxy_configuration: { conntrack: { maxPerCore: 0 } }
    kubelet_configuration: { failCgroupV1: false }
";

/// Concurrent clusters would starve each other of CPU.
static EXCLUSIVE: Mutex<()> = Mutex::new(());

/// A [`Kprov`] whose backend is `native`, in namespaces with no uplink. Needs root.
///
/// ```no_run
/// let cluster = kprov_test_harness::NativeCluster::new("pools: { worker: { count: 2 } }");
/// cluster.run_with_progress(&["up"]);
/// assert_eq!(cluster.list_ready_nodes().len(), 3);
/// ```
///
/// Nodes survive a killed `kprov`. Everything is deleted when this is dropped, or when the test is killed. Only one
/// exists at a time in a process, and `--name` creates additional clusters in it.
#[derive(Debug)]
pub struct NativeCluster {
    // Fields drop in this order. The namespace cannot end until the supervisor has thawed its paused nodes.
    kprov: Kprov,
    supervisor: Supervisor,
    netns: Netns,
    _exclusive: MutexGuard<'static, ()>,
}

impl NativeCluster {
    /// Writes the cluster file, and creates no machine. `yaml` is a block mapping, and the default name is `lab`.
    pub fn new(yaml: &str) -> Self {
        Self::from_kprov(Kprov::default(), yaml)
    }

    /// As [`Self::new`], for a `Kprov` with another binary or environment.
    pub fn from_kprov(kprov: Kprov, yaml: &str) -> Self {
        let exclusive = EXCLUSIVE.lock().unwrap_or_else(PoisonError::into_inner);
        let supervisor = Supervisor::start(kprov.dir());
        let netns = Netns::with_host_sysfs();
        // A tmpfs ends with the namespace. Its nominal size keeps kubelets from reporting the host's disk pressure.
        let directory = supervisor.host_directory.join("clusters");
        run(netns
            .command("mount")
            .args(["-t", "tmpfs", "-o", "mode=700,size=100G", "tmpfs"])
            .arg(directory));
        let kprov = kprov
            .with_wrapper(netns.wrapper())
            .env(
                "KPROV_PLUGIN_PATH",
                get_built_path("libkprov_backend_native.so").with_file_name(""),
            )
            .env("KPROV_NATIVE_HOST", &supervisor.host_directory);
        let cluster = Self {
            kprov,
            supervisor,
            netns,
            _exclusive: exclusive,
        };
        cluster.write_file(yaml);
        cluster
    }

    /// Replaces the cluster file.
    pub fn write_file(&self, yaml: &str) {
        self.kprov.write_file(&format!("{DEFAULT_KEYS}{yaml}\n"));
    }

    /// The namespace in which `kprov` runs. It reaches every machine at its own address.
    pub fn netns(&self) -> &Netns {
        &self.netns
    }

    /// The backend's directory. Its name is also that of the parent cgroup of the machines.
    pub fn host_directory(&self) -> &Path {
        &self.supervisor.host_directory
    }

    /// Changes a machine's power state without kprov. `Power::Off` is a power failure.
    #[track_caller]
    pub fn set_power(&self, machine: &str, power: Power) {
        run(self
            .build_host_command(get_built_path("kprov-native"))
            .args(["power", machine, &power.to_string()]));
    }

    /// Deletes a machine and its disk without kprov.
    #[track_caller]
    pub fn delete_machine(&self, machine: &str) {
        run(self
            .build_host_command(get_built_path("kprov-native"))
            .args(["delete", machine]));
    }

    /// A `kubectl` command that creates a new ConfigMap each time it runs, and prints its name.
    pub fn build_write_command(&self) -> Command {
        let object = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "written-"}}"#;
        std::fs::write(self.dir().join("write.json"), object).expect("the scratch directory is writable");
        self.kubectl_command("--request-timeout 5s create --validate=false -o name -f write.json")
    }

    /// Powers off `control_planes`, asserts that the API accepts a write, and starts them again.
    #[track_caller]
    pub fn assert_writes_without(&self, control_planes: &[&str]) {
        let mut write = self.build_write_command();
        for machine in control_planes {
            self.set_power(machine, Power::Off);
        }
        let start = Instant::now();
        let try_write = || Some(CommandOutput::of(&mut write)).filter(|output| output.code == Some(0));
        let written = wait_until(&format!("a write without {control_planes:?}"), POD_TIMEOUT, try_write).stdout;
        eprintln!(
            "without {control_planes:?}, a write succeeded after {:.1?}",
            start.elapsed()
        );
        self.run_with_progress(&["start"]);
        self.kubectl(&format!("get {}", written.trim()));
    }

    /// The serial number of the certificate that `machine` serves on `port`.
    #[track_caller]
    pub fn read_certificate_serial(&self, machine: &str, port: u16) -> String {
        let script = format!("openssl s_client -connect $(hostname):{port} </dev/null | openssl x509 -noout -serial");
        self.run(&["ssh", machine, "--", &script]).stdout
    }

    /// Waits until each of CoreDNS's `expected_count` replicas is Ready on a node of its own.
    #[track_caller]
    pub fn wait_for_dns_nodes(&self, expected_count: usize) {
        wait_until(
            &format!("CoreDNS to be Ready on {expected_count} nodes"),
            POD_TIMEOUT,
            || {
                let pods = self.items("pods -n kube-system -l k8s-app=kube-dns");
                let ready_pods = pods
                    .iter()
                    .filter(|pod| pod["status"]["containerStatuses"][0]["ready"] == true);
                let nodes: BTreeSet<&str> = ready_pods.filter_map(|pod| pod["spec"]["nodeName"].as_str()).collect();
                (pods.len() == expected_count && nodes.len() == expected_count).then_some(())
            },
        );
    }

    fn print_diagnostics(&self) {
        let kubeconfig = self.try_run(&["kubeconfig", "--path"]).stdout;
        for resources in ["nodes,pods --output wide", "events --field-selector type=Warning"] {
            let mut kubectl = self.build_host_command(get_test_cache().join("bin/kubectl"));
            kubectl.args([
                "--cache-dir=kubectl-cache",
                "--request-timeout=5s",
                "--kubeconfig",
                kubeconfig.trim(),
            ]);
            if let Ok(output) = kubectl
                .args(["get", "--all-namespaces"])
                .args(resources.split(' '))
                .output()
            {
                eprintln!("{}", String::from_utf8_lossy(&output.stdout));
            }
        }
    }
}

/// Returns the paths of the cgroups of the backend whose directory is `host_directory`, one on each line.
pub fn list_cgroups(host_directory: &Path) -> String {
    let name = host_directory.file_name().expect("the host directory has a name");
    // `find` fails if another cgroup is removed during the traversal.
    CommandOutput::of(build_tool_command("find").args(["/sys/fs/cgroup", "-name"]).arg(name)).stdout
}

impl Deref for NativeCluster {
    type Target = Kprov;

    fn deref(&self) -> &Kprov {
        &self.kprov
    }
}

impl Drop for NativeCluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_diagnostics();
        }
    }
}

/// The process that deletes the backend's cgroups and directories when its standard input is closed.
#[derive(Debug)]
struct Supervisor {
    process: Child,
    host_directory: PathBuf,
}

impl Supervisor {
    fn start(scratch_directory: &Path) -> Self {
        let mut command = Command::new(get_built_path("kprov-native"));
        command
            .arg("supervise")
            .arg(get_test_cache().join("native"))
            .arg(scratch_directory);
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("kprov-native starts");
        let mut lines = BufReader::new(process.stdout.take().expect("stdout is piped"))
            .lines()
            .map_while(Result::ok);
        let host_directory = lines.next().map(PathBuf::from);
        Self {
            process,
            host_directory: host_directory.expect("kprov-native creates a host, which needs root"),
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // `wait` closes standard input first.
        let is_clean = self.process.wait().is_ok_and(|status| status.success());
        assert!(
            is_clean || std::thread::panicking(),
            "the cleanup of {} failed",
            self.host_directory.display()
        );
    }
}
