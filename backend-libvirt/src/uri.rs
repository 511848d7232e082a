//! A libvirt connection URI, and the SSH parameters that it implies.

use std::fmt::{self, Display};

use kprov_core::provider::SshHop;
use kprov_core::{Error, Result};
use percent_encoding::percent_decode_str;
use url::{Host, Url};

#[derive(Clone, Debug)]
pub struct Uri {
    /// The original text, which is passed to libvirt unchanged.
    text: String,
    url: Url,
}

impl Uri {
    pub fn parse(text: &str) -> Result<Self> {
        // Errors do not quote the URI, since it may contain a password.
        let build_error = |reason: &str| {
            Error::bad_input(format!("the URI {reason}")).fix("write qemu:///system, or qemu+ssh://USER@HOST/system")
        };
        let url = Url::parse(text).map_err(|error| build_error(&format!("is malformed: {error}")))?;
        let uri = Self {
            text: text.to_owned(),
            url,
        };
        if uri.url.password().is_some() {
            Err(build_error("contains a password, which libvirt ignores"))
        } else if uri.url.scheme().split('+').next() != Some("qemu") {
            Err(build_error("does not have the scheme qemu or qemu+TRANSPORT"))
        } else if !matches!(uri.url.path(), "/system" | "/session") {
            Err(build_error("ends in neither /system nor /session"))
        } else if decode_percent(text).contains(char::is_control) {
            Err(build_error("contains a control character"))
        } else if uri.get_ssh_hop().is_some_and(|hop| hop.destination.starts_with('-')) {
            Err(build_error("has a user or host that starts with a hyphen"))
        } else {
            Ok(uri)
        }
    }

    pub fn is_session(&self) -> bool {
        self.url.path() == "/session"
    }

    pub fn is_remote(&self) -> bool {
        self.host().is_some()
    }

    pub fn uses_ssh(&self) -> bool {
        self.url.scheme().contains("ssh")
    }

    pub fn user(&self) -> Option<String> {
        Some(decode_percent(self.url.username())).filter(|user| !user.is_empty())
    }

    pub fn get_ssh_program(&self) -> String {
        self.get_parameter("command").unwrap_or_else(|| "ssh".to_owned())
    }

    /// Runs `command_line` in the hypervisor's shell. `None` unless the transport is SSH.
    pub fn build_ssh_command(&self, command_line: &str) -> Option<tokio::process::Command> {
        let hop = self.get_ssh_hop().filter(|_| self.uses_ssh())?;
        let mut ssh = tokio::process::Command::new(self.get_ssh_program());
        ssh.args(hop.options.iter().flat_map(|option| ["-o", option]));
        ssh.args(["-T", "-o", "BatchMode=yes", "--", &hop.destination, command_line]);
        Some(ssh)
    }

    /// Returns the SSH jump to a remote host, with the URI's port, private key and host key options.
    pub fn get_ssh_hop(&self) -> Option<SshHop> {
        let host = self.host()?;
        let destination = match self.user() {
            Some(user) => format!("{user}@{host}"),
            None => host,
        };
        // With another transport, the port and `no_verify` do not apply to SSH.
        let options = if self.uses_ssh() {
            self.list_ssh_options()
        } else {
            Vec::new()
        };
        Some(SshHop { destination, options })
    }

    fn list_ssh_options(&self) -> Vec<String> {
        let mut options = Vec::new();
        if let Some(port) = self.url.port() {
            options.push(format!("Port={port}"));
        }
        for (parameter, option) in [("keyfile", "IdentityFile"), ("known_hosts", "UserKnownHostsFile")] {
            if let Some(path) = self.get_parameter(parameter) {
                let path = path.replace('\\', r"\\").replace('"', r#"\""#);
                options.push(format!(r#"{option}="{path}""#));
            }
        }
        if self.get_parameter("no_verify").is_some_and(|value| value != "0") {
            options.push("StrictHostKeyChecking=no".to_owned());
        }
        options
    }

    pub fn host(&self) -> Option<String> {
        match self.url.host()? {
            Host::Domain("localhost") if !self.uses_ssh() => None,
            Host::Ipv6(address) => Some(address.to_string()),
            host => Some(decode_percent(&host.to_string())),
        }
    }

    /// Unlike form decoding, libvirt does not decode `+` as a space.
    fn get_parameter(&self, name: &str) -> Option<String> {
        let mut pairs = self
            .url
            .query()?
            .split(['&', ';'])
            .filter_map(|pair| pair.split_once('='));
        pairs
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| decode_percent(value))
    }
}

fn decode_percent(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_ssh_hop(uri: &str) -> Option<String> {
        Uri::parse(uri)
            .unwrap()
            .get_ssh_hop()
            .map(|hop| [vec![hop.destination], hop.options].concat().join(" "))
    }

    #[test]
    fn ssh_hop_follows_the_uri() {
        assert_eq!(format_ssh_hop("qemu:///system"), None);
        assert_eq!(format_ssh_hop("qemu+tcp://localhost/system"), None);
        assert_eq!(
            format_ssh_hop("qemu+tls://rack1:16514/system?no_verify=1").unwrap(),
            "rack1"
        );
        assert_eq!(
            format_ssh_hop("qemu+ssh://a%40b@[fd00::1]/session").unwrap(),
            "a@b@fd00::1"
        );
        assert_eq!(
            format_ssh_hop("qemu+ssh://lab@Rack1:2222/system?keyfile=/my%20%22key+&no_verify=1").unwrap(),
            r#"lab@Rack1 Port=2222 IdentityFile="/my \"key+" StrictHostKeyChecking=no"#
        );
    }

    #[test]
    fn invalid_uris_are_rejected_without_being_quoted() {
        let invalid_uris = [
            "",
            "rack1",
            "xen:///system",
            "qemu://system",
            "qemu+ssh://-oX/system",
            "qemu:///system?a=%0a",
        ];
        for text in invalid_uris.into_iter().chain(["qemu+ssh://lab:hunter2@rack1/system"]) {
            assert!(!Uri::parse(text).unwrap_err().to_string().contains("hunter2"), "{text}");
        }
    }
}
