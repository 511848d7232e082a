//! A private vcsim, and govc to inspect it with.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use kprov_pki::CertifiedKey;
use kprov_test_harness::{Kprov, build_tool_command, run};
use parking_lot::MutexGuard;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::faults::{FaultConfig, find_between};
use crate::proxy::Proxy;

/// One of vcsim's default VMs, which tests clone.
pub const TEMPLATE: &str = "DC0_C0_RP0_VM0";
/// The password of `user`. It needs XML escaping, and is easy to search for in output.
pub const PASSWORD: &str = "canary-p4ss<&>";

/// A running vcsim behind a fault-injecting HTTPS proxy. Dropping it stops vcsim.
#[derive(Debug)]
pub struct VCenter {
    vcsim: Child,
    dir: TempDir,
    proxy: Arc<Proxy>,
    address: SocketAddr,
}

impl Default for VCenter {
    fn default() -> Self {
        Self::with_options(&[])
    }
}

impl VCenter {
    /// Starts vcsim with the additional command-line `options`.
    pub fn with_options(options: &[&str]) -> Self {
        let dir = tempfile::tempdir().expect("a temporary directory");
        let mut command = build_tool_command("vcsim");
        command
            .args([
                "-l",
                "127.0.0.1:0",
                "-tls=false",
                "-autostart=false",
                "-username",
                "user",
                "-password",
                PASSWORD,
            ])
            .args(options);
        let mut vcsim = command
            .env("TMPDIR", dir.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .expect("vcsim starts");
        let mut first_line = String::new();
        BufReader::new(vcsim.stdout.as_mut().expect("stdout is piped"))
            .read_line(&mut first_line)
            .expect("stdout is readable");
        let vcsim_address = find_between(&first_line, "@", "/sdk")
            .and_then(|address| address.parse().ok())
            .expect("vcsim prints its URL");

        let authority = CertifiedKey::generate_ca("vcsim").expect("key generation succeeds");
        std::fs::write(dir.path().join("ca.pem"), &authority.certificate).expect("the temporary directory is writable");
        let proxy = Arc::new(Proxy {
            vcsim: vcsim_address,
            fault_config: Default::default(),
            upload: dir.path().join("upload.vmdk"),
        });
        let address = proxy
            .clone()
            .listen(&CertifiedKey::generate_server(Some(&authority), &["127.0.0.1"]).expect("key generation succeeds"));
        Self {
            vcsim,
            dir,
            proxy,
            address,
        }
    }

    /// Returns the path of `name` in this vCenter's temporary directory.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Locks the proxy's fault configuration and request log.
    pub fn lock_faults(&self) -> MutexGuard<'_, FaultConfig> {
        self.proxy.lock_faults()
    }

    /// An entry of `hypervisors`, without its `backend`.
    pub fn settings(&self) -> Value {
        json!({
            "url": self.address.to_string(), "user": "user", "password": PASSWORD, "ca": self.file("ca.pem"),
            "cluster": "DC0_C0", "network": "VM Network", "template": TEMPLATE, "bake": false,
        })
    }

    /// Returns a kprov that is configured only by govc's environment variables.
    pub fn kprov(&self) -> Kprov {
        let kprov = Kprov::default()
            .env("GOVC_URL", self.address.to_string())
            .env("GOVC_TLS_CA_CERTS", self.file("ca.pem"));
        let variables = [
            ("USERNAME", "user"),
            ("PASSWORD", PASSWORD),
            ("CLUSTER", "DC0_C0"),
            ("NETWORK", "VM Network"),
        ];
        variables
            .into_iter()
            .fold(kprov, |kprov, (name, value)| kprov.env(&format!("GOVC_{name}"), value))
    }

    /// Builds a govc command, which bypasses the proxy.
    pub fn govc_command(&self, arguments: &[&str]) -> Command {
        let mut govc = build_tool_command("govc");
        govc.args(arguments)
            .env_clear()
            .env("GOVC_URL", format!("http://{}/sdk", self.proxy.vcsim))
            .env("GOVMOMI_HOME", self.file("govc"));
        govc.env("GOVC_USERNAME", "user").env("GOVC_PASSWORD", PASSWORD);
        govc
    }

    /// Runs govc and returns its output. Panics on failure.
    #[track_caller]
    pub fn govc(&self, arguments: &[&str]) -> String {
        run(&mut self.govc_command(arguments))
    }

    /// The paths of all VMs and folders.
    pub fn contents(&self) -> Vec<String> {
        let mut paths: Vec<String> = self.govc(&["find", "/DC0/vm"]).lines().map(str::to_owned).collect();
        paths.sort();
        paths
    }

    /// Returns govc's JSON for the VMs whose names match `pattern`, sorted by name.
    pub fn find_vms(&self, pattern: &str) -> Vec<Value> {
        let paths = self.govc(&["find", "/DC0/vm", "-type", "m", "-name", pattern]);
        if paths.is_empty() {
            return Vec::new();
        }
        let arguments: Vec<&str> = ["vm.info", "-json"].into_iter().chain(paths.lines()).collect();
        let listing: Value = serde_json::from_str(&self.govc(&arguments)).expect("govc prints JSON");
        let mut vms = listing["VirtualMachines"].as_array().cloned().unwrap_or_default();
        vms.sort_by_key(|vm| vm["Name"].to_string());
        vms
    }

    /// Validates every logged request against the vim25 schema.
    #[track_caller]
    pub fn assert_requests_match_schema(&self) {
        let trace: String = self
            .lock_faults()
            .requests
            .iter()
            .map(|(_, envelope)| format!("Request: {envelope}\n"))
            .collect();
        std::fs::write(self.file("trace"), trace).expect("the temporary directory is writable");
        // Debian's pyvmomi is for Debian's Python.
        run(Command::new("/usr/bin/python3")
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tools/vim25-check"))
            .arg(self.file("trace")));
    }
}

impl Drop for VCenter {
    fn drop(&mut self) {
        self.vcsim.kill().and_then(|()| self.vcsim.wait()).ok();
    }
}
