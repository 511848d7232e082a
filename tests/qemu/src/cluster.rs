//! One cluster on the real backend.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kprov_backend_qemu::Qemu;
use kprov_core::id::{ClusterId, ImageId, Owner};
use kprov_core::net::Mac;
use kprov_core::provider::{
    BootData, CloudInit, Config, DiskFormat, Firmware, HostEntry, ImageSpec, MachineRef, MachineSpec, NetworkSpec,
    PortRef, Power,
};
use kprov_core::{Backend, Provider, Result, fs};
use kprov_test_harness::{build_tool_command, run, wait_until};
use rustix::process::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::list_cluster_processes;

/// The timeout of every wait in the tests.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Builds a configuration whose paths exceed the socket path limit and contain characters that are special to QEMU.
pub fn build_config(directory: &Path, settings: Value) -> Config {
    let directory = directory.join(format!("a,b=c,, d:é{}", "x".repeat(200)));
    Config {
        settings,
        data_dir: directory.join("data"),
        cache_dir: directory.join("cache"),
    }
}

/// A cluster with its provider and directories. Dropping it deletes the cluster.
pub struct TestCluster {
    pub provider: Arc<dyn Provider>,
    pub owner: Owner,
    pub directory: Arc<TempDir>,
    /// Runs on the test's thread, so that the backend's processes start in that thread's network namespace.
    runtime: Runtime,
}

impl std::fmt::Debug for TestCluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.owner.fmt(f)
    }
}

impl TestCluster {
    pub fn new(switch_program: &str, settings: Value) -> Self {
        let directory = Arc::new(tempfile::tempdir().expect("a scratch directory"));
        let provider = Qemu::with_switch_program(switch_program).configure(build_config(directory.path(), settings));
        Self::from_provider(provider.expect("the settings are valid"), directory)
    }

    /// Creates another cluster with the same name, on the same provider.
    pub fn create_sibling(&self) -> Self {
        Self::from_provider(self.provider.clone(), self.directory.clone())
    }

    /// The same cluster in another directory, which `transfer` fills from the source and target paths that it is given.
    pub fn relocate(&self, switch_program: &str, transfer: impl FnOnce(&Path, &Path)) -> Self {
        let mut relocated = Self::new(switch_program, json!({}));
        relocated.owner = self.owner.clone();
        let target = relocated.get_config().data_dir;
        fs::private_dir(target.parent().expect("a parent directory")).expect("a writable directory");
        transfer(&self.get_config().data_dir, &target);
        relocated
    }

    fn from_provider(provider: Arc<dyn Provider>, directory: Arc<TempDir>) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("a runtime");
        Self {
            provider,
            owner: Owner {
                id: ClusterId::random(),
                name: "lab".to_owned(),
            },
            directory,
            runtime,
        }
    }

    /// Runs `call` to completion.
    pub fn block_on<T>(&self, call: impl Future<Output = T>) -> T {
        self.runtime.block_on(call)
    }

    /// Runs `call` to completion, and panics if it fails.
    #[track_caller]
    pub fn expect_ok<T>(&self, call: impl Future<Output = Result<T>>) -> T {
        match self.block_on(call) {
            Ok(value) => value,
            Err(error) => panic!("{error}"),
        }
    }

    pub fn get_config(&self) -> Config {
        build_config(self.directory.path(), Value::Null)
    }

    pub fn get_machine_directory(&self, name: &str) -> PathBuf {
        self.get_config()
            .data_dir
            .join(format!("{}/machines/{name}", self.owner.id))
    }

    pub fn get_cluster_directory(&self) -> PathBuf {
        self.get_config().data_dir.join(self.owner.id.to_string())
    }

    /// A symbolic link to the socket directory, whose own path is too long for a socket address.
    pub fn get_socket_directory(&self) -> PathBuf {
        let link = self.directory.path().join(self.owner.id.short());
        // Several threads may create it at once.
        let result = std::os::unix::fs::symlink(self.get_cluster_directory().join("sockets"), &link);
        assert!(link.is_symlink(), "creating {}: {result:?}", link.display());
        link
    }

    pub fn get_address(last_octet: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, last_octet)
    }

    pub fn get_mac(last_octet: u8) -> Mac {
        Mac([0x52, 0x54, 0, 0, 0, last_octet])
    }

    /// Builds 10.77.0.0/24, with the hosts `node-9` and `node-10`. Only a test in its own namespace may enable
    /// `egress`.
    pub fn build_network_spec(&self, egress: bool) -> NetworkSpec {
        let build_host = |last_octet: u8| HostEntry {
            hostname: format!("node-{last_octet}"),
            mac: Self::get_mac(last_octet),
            address: Self::get_address(last_octet),
        };
        NetworkSpec {
            owner: self.owner.clone(),
            cidr: "10.77.0.0/24".parse().ok(),
            domain: "k8s.test".to_owned(),
            egress,
            nameserver: None,
            hosts: vec![build_host(9), build_host(10)],
        }
    }

    pub fn start_network(&self, egress: bool) {
        assert!(
            self.expect_ok(self.provider.ensure_network(self.build_network_spec(egress)))
                .ready
        );
    }

    pub fn is_network_ready(&self) -> bool {
        self.expect_ok(self.provider.inventory(Some(self.owner.id))).networks[0].ready
    }

    pub fn get_machine_ref(&self, name: &str) -> MachineRef {
        MachineRef {
            owner: self.owner.clone(),
            name: name.to_owned(),
        }
    }

    /// Imports a raw image of 1 MiB that starts with `content`.
    pub fn import_image(&self, content: &[u8]) -> ImageId {
        let id = ImageId::of(&content);
        let file = self.directory.path().join(id.to_string());
        fs::write_private(&file, [content, &vec![0; (1 << 20) - content.len()]].concat()).expect("writing the image");
        self.expect_ok(self.provider.ensure_image(ImageSpec {
            id,
            file,
            format: DiskFormat::Raw,
        }));
        id
    }

    /// Builds the spec of a machine with a blank disk.
    pub fn build_machine_spec(&self, name: &str) -> MachineSpec {
        let boot = CloudInit {
            instance_id: name.to_owned(),
            hostname: name.to_owned(),
            user_data: "#cloud-config\n".to_owned(),
            network_config: json!({}),
            files: Vec::new(),
        };
        MachineSpec {
            machine: self.get_machine_ref(name),
            image: self.import_image(&[]),
            cpus: 1,
            memory_mib: 128,
            disk_gib: 1,
            extra_disks_gib: Vec::new(),
            firmware: Firmware::Bios,
            mac: Mac::derived(self.owner.id, name),
            boot: BootData::CloudInit(boot),
            spread_group: None,
            links: Default::default(),
            is_stock_image: false,
        }
    }

    #[track_caller]
    pub fn start_machine(&self, spec: MachineSpec, power: Power) {
        let machine = self.expect_ok(self.provider.ensure_machine(spec)).machine;
        self.expect_ok(self.provider.set_power(machine, power));
    }

    pub fn get_power(&self, name: &str) -> Option<Power> {
        let machines = self.expect_ok(self.provider.inventory(Some(self.owner.id))).machines;
        machines
            .iter()
            .find(|info| info.machine.name == name)
            .map(|info| info.power)
    }

    /// Waits for `text` on the console of the machine `name`, and returns the whole console log.
    #[track_caller]
    pub fn wait_for_console_text(&self, name: &str, text: &str) -> String {
        let read_console = || self.expect_ok(self.provider.console(self.get_machine_ref(name), 1 << 20));
        wait_until(text, TIMEOUT, || Some(read_console()).filter(|log| log.contains(text)))
    }

    pub fn get_route(&self, last_octet: u8, port: u16) -> SocketAddr {
        let port = PortRef {
            machine: self.get_machine_ref(&format!("node-{last_octet}")),
            address: Self::get_address(last_octet),
            port,
        };
        self.expect_ok(self.provider.route(port)).address
    }

    pub fn list_processes(&self, argument_fragment: &str) -> Vec<Pid> {
        list_cluster_processes(self.owner.id, argument_fragment)
    }

    #[track_caller]
    pub fn get_process(&self, argument_fragment: &str) -> Pid {
        let [pid] = self.list_processes(argument_fragment)[..] else {
            panic!("expected exactly one process with `{argument_fragment}` in its arguments")
        };
        pid
    }

    /// Returns the output of `qemu-img info` for `file`.
    pub fn read_disk_info(file: &Path) -> Value {
        serde_json::from_str(&run(build_tool_command("qemu-img")
            .args(["info", "-U", "--output=json"])
            .arg(file)))
        .expect("JSON")
    }
}

impl Drop for TestCluster {
    fn drop(&mut self) {
        let result = self.block_on(self.provider.delete_cluster(self.owner.clone()));
        if !std::thread::panicking() {
            assert_eq!(result, Ok(()));
            assert_eq!(self.list_processes(""), []);
            assert!(!self.get_socket_directory().exists());
        }
    }
}
