//! The `ssh` arguments that log in to a machine, with none of the user's configuration.

use std::path::PathBuf;
use std::process::Command;

use kprov_core::guest::quote_all;
use kprov_core::provider::{MachineRef, Route, SshHop};

/// The cluster's private key, relative to [`SshTarget::directory`].
pub const KEY_FILE: &str = "ssh/id_ed25519";

const COMMON_OPTIONS: [&str; 9] = [
    "StrictHostKeyChecking=yes",
    "GlobalKnownHostsFile=/dev/null",
    "UpdateHostKeys=no",
    "HostKeyAlgorithms=ssh-ed25519",
    "IdentitiesOnly=yes",
    "PreferredAuthentications=publickey",
    "ServerAliveInterval=10",
    "ServerAliveCountMax=12",
    "LogLevel=ERROR",
];

/// A machine's SSH server, and the files to log in with.
#[derive(Clone, Debug)]
pub struct SshTarget {
    /// The machine. Its name is the alias of its host key.
    pub machine: MachineRef,
    /// The server's address, and the jump host if one is needed.
    pub route: Route,
    /// Root, or an account with sudo.
    pub user: &'static str,
    /// The cluster's directory.
    pub directory: PathBuf,
}

impl SshTarget {
    /// Returns the path of the machine's `known_hosts` file, relative to [`Self::directory`].
    pub fn get_known_hosts_file(&self) -> String {
        format!("ssh/{}.known_hosts", self.machine.name)
    }

    /// Builds an `ssh` command that ends with the destination. Each of `options` is a value for `-o`.
    ///
    /// The command runs in [`Self::directory`] with relative paths, so ssh's quoting and `%` expansion never apply to
    /// the user's paths.
    pub fn build_command(&self, user: &str, options: &[&str]) -> Command {
        let mut command = Command::new("ssh");
        command.current_dir(&self.directory);
        command.args(["-F", "/dev/null", "-i", KEY_FILE, "-l", user]);
        for option in options {
            command.arg("-o").arg(option);
        }
        let known_hosts_option = format!("UserKnownHostsFile={}", self.get_known_hosts_file());
        command.arg("-o").arg(known_hosts_option);
        for option in self.list_options() {
            command.arg("-o").arg(option);
        }
        command.arg("-p").arg(self.route.address.port().to_string());
        command.arg("--").arg(self.route.address.ip().to_string());
        command
    }

    /// Formats the options that another program's `ssh` needs in any working directory, quoted for a shell.
    pub fn format_absolute_arguments(&self) -> String {
        let mut options = vec![
            format!("IdentityFile={}", self.quote_absolute_path(KEY_FILE)),
            format!(
                "UserKnownHostsFile={}",
                self.quote_absolute_path(&self.get_known_hosts_file())
            ),
        ];
        options.extend(self.list_options());
        quote_all(options.iter().flat_map(|option| ["-o", option.as_str()]))
    }

    /// Quotes the absolute path of `file` in the syntax of `ssh_config`.
    fn quote_absolute_path(&self, file: &str) -> String {
        let path = self.directory.join(file);
        let escaped = path
            .to_string_lossy()
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('%', "%%");
        format!("\"{escaped}\"")
    }

    fn list_options(&self) -> Vec<String> {
        let mut options = Vec::from(COMMON_OPTIONS.map(str::to_owned));
        options.push(format!("HostKeyAlias={}", self.machine.name));
        if let Some(hop) = &self.route.via {
            let mut arguments = vec!["ssh".to_owned(), format!("-W{}", self.route.address)];
            arguments.extend(list_hop_arguments(hop));
            options.push(format!("ProxyCommand={}", quote_all(arguments).replace('%', "%%")));
        }
        options
    }
}

/// Returns the final arguments of an `ssh` command that logs in to `hop` with the user's own configuration.
pub(super) fn list_hop_arguments(hop: &SshHop) -> Vec<String> {
    let mut arguments: Vec<String> = hop.options.iter().map(|option| format!("-o{option}")).collect();
    arguments.extend(["-oBatchMode=yes", "-oConnectTimeout=20", "--"].map(str::to_owned));
    arguments.push(hop.destination.clone());
    arguments
}
