//! A libvirtd and its virtlogd, in private namespaces.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use kprov_test_harness::{CommandOutput, Netns, run};
use tempfile::TempDir;

/// Every directory that libvirt reads its configuration from or writes to.
const PRIVATE_DIRECTORIES: [&str; 4] = ["/run", "/etc/libvirt", "/var/lib/libvirt", "/var/log/libvirt"];

/// A daemon that is `qemu:///system` inside [`Self::netns`]. Dropping it stops the daemon and its guests.
#[derive(Debug)]
pub struct Libvirtd {
    /// The hypervisor's namespaces.
    pub netns: Netns,
    dir: TempDir,
}

impl Default for Libvirtd {
    fn default() -> Self {
        Self::with_qemu_conf("")
    }
}

impl Libvirtd {
    /// Starts the daemons, with `qemu_conf` as the content of /etc/libvirt/qemu.conf.
    pub fn with_qemu_conf(qemu_conf: &str) -> Self {
        let libvirtd = Self::stopped();
        libvirtd.write("/etc/libvirt/qemu.conf", qemu_conf);
        libvirtd.netns.sh("virtlogd --daemon");
        libvirtd.start();
        libvirtd
    }

    /// Creates the namespaces and directories, and starts no daemon.
    pub fn stopped() -> Self {
        let mut builder = tempfile::Builder::new();
        let dir = builder
            .prefix("kprov-lv-")
            .permissions(Permissions::from_mode(0o755))
            .tempdir();
        let libvirtd = Self {
            netns: Netns::default(),
            dir: dir.expect("a temporary directory"),
        };
        for directory in PRIVATE_DIRECTORIES {
            fs::create_dir_all(libvirtd.file(directory)).expect("the temporary directory is writable");
            libvirtd.netns.bind(libvirtd.file(directory), directory);
        }
        // Probing QEMU's capabilities takes ten seconds, so all test daemons share the cache.
        let capabilities_cache = kprov_test_harness::get_test_cache().join("libvirt");
        fs::create_dir_all(&capabilities_cache).expect("the cache is writable");
        libvirtd.netns.bind(capabilities_cache, "/var/cache/libvirt");
        libvirtd.write(
            "/etc/libvirt/libvirtd.conf",
            "auth_unix_ro = \"none\"\nauth_unix_rw = \"none\"\n",
        );
        libvirtd.netns.sh(include_str!("../scripts/prepare-host.sh"));
        libvirtd
    }

    /// Starts libvirtd.
    pub fn start(&self) {
        self.netns.sh("libvirtd --daemon");
    }

    /// Kills libvirtd. Its guests keep running.
    pub fn kill(&self) {
        self.netns
            .sh("pid=$(cat /run/libvirtd.pid); kill -9 $pid; while [ -e /proc/$pid ]; do sleep 0.02; done");
    }

    /// Starts the daemon of an ordinary user who may use `bridge`, and returns its URI and the user's home.
    pub fn start_session(&self, bridge: &str) -> (String, PathBuf) {
        let home = self.file("home");
        let script = include_str!("../scripts/start-session.sh");
        run(self
            .netns
            .command("sh")
            .args(["-c", script, "start-session"])
            .arg(&home)
            .arg(bridge));
        (
            format!("qemu+unix:///session?socket={}/libvirt/libvirt-sock", home.display()),
            home,
        )
    }

    /// Returns the connection URI for the test process.
    pub fn uri(&self) -> String {
        format!(
            "qemu+unix:///system?socket={}",
            self.file("/run/libvirt/libvirt-sock").display()
        )
    }

    /// Maps a path of libvirt's to its path in the test process. Any other `path` names a temporary file, whose
    /// returned path is valid both inside and outside the namespaces.
    pub fn file(&self, path: impl AsRef<Path>) -> PathBuf {
        self.dir
            .path()
            .join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    /// Writes `content` to [`Self::file`] of `path`, and returns the file's path.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.file(path), content).expect("the temporary directory is writable");
        self.file(path)
    }

    /// Runs one or more virsh commands, separated by `;`, and returns their output. Panics on failure.
    #[track_caller]
    pub fn virsh(&self, commands: &str) -> String {
        run(&mut self.build_virsh_command(commands)).trim().to_owned()
    }

    /// Like [`Self::virsh`], but also returns the output of a failure.
    pub fn try_virsh(&self, commands: &str) -> CommandOutput {
        CommandOutput::of(&mut self.build_virsh_command(commands))
    }

    fn build_virsh_command(&self, commands: &str) -> Command {
        let mut virsh = kprov_test_harness::build_tool_command("virsh");
        virsh.args(["--quiet", "--connect", &self.uri(), commands]);
        virsh
    }

    /// Every domain, network, nwfilter, pool, link and stored file, apart from base images.
    pub fn contents(&self) -> Vec<String> {
        let objects = self.virsh("list --all --name; net-list --all --name; pool-list --all --name");
        let links_and_files = self
            .netns
            .sh("ls -I lo /sys/class/net; cd /var/lib/libvirt; find . /etc/libvirt \
             -path '*/nwfilter/*' -o -path './images/*' -o -path './kprov*' -o -name '*_VARS.*'");
        let names = objects.split_whitespace().chain(links_and_files.lines());
        names
            .filter(|name| !name.contains("kprov-image"))
            .map(str::to_owned)
            .collect()
    }

    /// Creates the pool `shared` with a volume in it, and the network `default`, neither of which kprov manages.
    pub fn create_external_pool_and_network(&self) {
        let network = "<network><name>default</name><bridge name='virbr0' stp='off'/>\
        <ip address='192.168.122.1' netmask='255.255.255.0'>\
        <dhcp><range start='192.168.122.50' end='192.168.122.50'/></dhcp></ip></network>";
        self.virsh(&format!(
            "pool-define-as shared dir --target /var/lib/libvirt/images/shared; pool-start shared --build; \
         vol-create-as shared canary 1M; net-define {}; net-start default",
            self.write("default.xml", network).display()
        ));
    }
}
