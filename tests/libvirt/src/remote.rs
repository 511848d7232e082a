//! A client host that reaches a libvirtd only over SSH.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use kprov_test_harness::{Netns, build_tool_command, run};

use crate::Libvirtd;

const SERVER: &str = "10.99.0.1";
const PORT: u16 = 2222;

/// A client with no route to the hypervisor's networks. It uses the test's keys and known hosts, not the user's.
#[derive(Debug)]
pub struct SshClient {
    /// The client's namespaces.
    pub netns: Netns,
    /// The connection URI for programs inside [`Self::netns`].
    pub uri: String,
    /// An `ssh` wrapper that applies the client's configuration outside its mount namespace too.
    pub ssh: PathBuf,
}

impl SshClient {
    /// Starts an sshd in the namespace of `server`, and connects a new client to it with a veth pair.
    pub fn new(server: &Libvirtd) -> Self {
        let netns = Netns::default();
        let (uri, ssh) = Self::connect(&netns, server);
        Self { netns, uri, ssh }
    }

    /// Like [`Self::new`], for an existing `netns`. Returns [`Self::uri`] and [`Self::ssh`].
    pub fn connect(netns: &Netns, server: &Libvirtd) -> (String, PathBuf) {
        netns.link("lan", "10.99.0.2/24", &server.netns, &format!("{SERVER}/24"));
        let [host_key, key] = ["host-key", "key"].map(|name| {
            run(build_tool_command("ssh-keygen")
                .args(["-q", "-t", "ed25519", "-N", "", "-f"])
                .arg(server.file(name)));
            server.file(name).display().to_string()
        });
        let sshd_config = format!(
            "ListenAddress {SERVER}:{PORT}\nHostKey {host_key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\n\
             AuthenticationMethods publickey\nPermitUserRC no\nKexAlgorithms curve25519-sha256\n"
        );
        let sshd_config = server.write("sshd_config", sshd_config);
        server
            .netns
            .sh(&format!("mkdir /run/sshd; /usr/sbin/sshd -f {}", sshd_config.display()));

        let public_key = fs::read_to_string(format!("{host_key}.pub")).expect("ssh-keygen wrote the public key");
        let known_hosts = server.write("known_hosts", format!("[{SERVER}]:{PORT} {public_key}"));
        let config = format!(
            "Host {SERVER}\nGlobalKnownHostsFile {}\nUserKnownHostsFile /dev/null\nIdentitiesOnly yes\nBatchMode yes\n",
            known_hosts.display()
        );
        let config = server.write("ssh_config", config);
        netns.bind(&config, "/etc/ssh/ssh_config");
        let ssh = server.write("ssh", format!("#!/bin/sh\nexec ssh -F {} \"$@\"\n", config.display()));
        fs::set_permissions(&ssh, Permissions::from_mode(0o755)).expect("the test owns the ssh wrapper");
        (format!("qemu+ssh://root@{SERVER}:{PORT}/system?keyfile={key}"), ssh)
    }
}
