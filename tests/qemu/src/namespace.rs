//! Network namespaces with no uplink, and guests that are implemented as namespaces.

use std::fs::File;
use std::io::Read;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};

use kprov_test_harness::{build_tool_command, run, wait_until};

use crate::{TIMEOUT, TestCluster};

/// An open network namespace.
#[derive(Debug)]
pub struct Namespace(File);

impl Namespace {
    /// Creates a namespace with only a loopback interface.
    pub fn create_isolated() -> Self {
        let mut holder = build_tool_command("unshare");
        holder
            .args(["--net", "sh", "-c", "echo; read line"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut holder = holder.spawn().expect("unshare starts");
        holder
            .stdout
            .as_mut()
            .expect("stdout is piped")
            .read_exact(&mut [0])
            .expect("this user may create namespaces");
        let namespace = Self(File::open(format!("/proc/{}/ns/net", holder.id())).expect("the namespace opens"));
        holder.wait().expect("the shell exits when its stdin closes");
        namespace.run_ip("link set lo up");
        namespace
    }

    /// Moves the current thread into the namespace. Its later sockets and child processes are created there.
    pub fn enter(&self) {
        rustix::thread::move_into_link_name_space(self.0.as_fd(), None).expect("this user may enter namespaces");
    }

    /// Runs `operation` on a new thread in the namespace.
    pub fn run_inside<T: Send>(&self, operation: impl FnOnce() -> T + Send) -> T {
        let enter_and_run = || {
            self.enter();
            operation()
        };
        std::thread::scope(|scope| scope.spawn(enter_and_run).join()).expect("the operation does not panic")
    }

    /// Runs `ip` with the space-separated arguments `command` in the namespace.
    pub fn run_ip(&self, command: &str) -> String {
        self.run_inside(|| run(build_tool_command("ip").args(command.split(' '))))
    }
}

/// A guest that uses the host kernel's network stack and needs no boot: a namespace whose `eth0` is connected to a QEMU
/// netdev.
#[derive(Debug)]
pub struct TapGuest {
    pub namespace: Namespace,
    qemu: Child,
}

impl TapGuest {
    /// Creates a guest on the cluster's switch, with the MAC address of `node-<last_octet>` and no IP address.
    pub fn connect(cluster: &TestCluster, last_octet: u8) -> Self {
        let socket = cluster.get_socket_directory().join(format!("tap-{last_octet}.net"));
        // The switch ignores this name.
        let staged_socket = socket.with_extension("staged");
        let guest = Self::start_with_link_down(
            &format!("stream,server=on,addr.type=unix,addr.path={}", staged_socket.display()),
            last_octet,
        );
        // QEMU 7.2 crashes on a frame that arrives before it serves the socket. Closing a connection shows that it does.
        let mut probe = wait_until("the guest's socket", TIMEOUT, || {
            UnixStream::connect(&staged_socket).ok()
        });
        probe.set_read_timeout(Some(TIMEOUT)).expect("a socket");
        probe.shutdown(Shutdown::Write).expect("a socket");
        probe.read_to_end(&mut Vec::new()).expect("QEMU closes the connection");
        std::fs::rename(staged_socket, socket).expect("a writable directory");
        guest.namespace.run_ip("link set eth0 up");
        guest
    }

    pub fn from_netdev(netdev: &str, last_octet: u8) -> Self {
        let guest = Self::start_with_link_down(netdev, last_octet);
        guest.namespace.run_ip("link set eth0 up");
        guest
    }

    fn start_with_link_down(netdev: &str, last_octet: u8) -> Self {
        let namespace = Namespace::create_isolated();
        namespace.run_ip("tuntap add eth0 mode tap");
        namespace.run_ip(&format!("link set eth0 address {}", TestCluster::get_mac(last_octet)));
        let mut qemu = build_tool_command("qemu-system-x86_64");
        qemu.args([
            "-nodefaults",
            "-display",
            "none",
            "-machine",
            "none",
            "-netdev",
            &format!("{netdev},id=lan"),
        ]);
        qemu.args(["-netdev", "tap,id=tap,ifname=eth0,script=no,downscript=no,vnet_hdr=off"]);
        qemu.args([
            "-netdev",
            "hubport,id=a,hubid=0,netdev=lan",
            "-netdev",
            "hubport,id=b,hubid=0,netdev=tap",
        ]);
        let qemu = namespace
            .run_inside(|| qemu.stderr(Stdio::null()).spawn())
            .expect("QEMU starts");
        Self { namespace, qemu }
    }

    pub fn with_address(self, last_octet: u8) -> Self {
        // The switch may connect later, and ARP would fail after three seconds.
        self.namespace
            .run_ip("ntable change name arp_cache dev eth0 mcast_probes 60");
        self.namespace.run_ip(&format!(
            "address add {}/24 dev eth0",
            TestCluster::get_address(last_octet)
        ));
        self.namespace
            .run_ip(&format!("route add default via {}", TestCluster::get_address(1)));
        self
    }
}

impl Drop for TapGuest {
    fn drop(&mut self) {
        self.qemu.kill().and_then(|()| self.qemu.wait()).ok();
    }
}
