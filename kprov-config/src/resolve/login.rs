//! Resolves the SSH user.

use kprov_core::{Error, Result};
use kprov_model::layout::{Layout, Login};

use crate::file::LoginSettings;

const DEFAULT_USER: &str = "kprov";

/// The service accounts of Debian, Ubuntu, Fedora and their derivatives. Most have no shell or home directory.
const SYSTEM_ACCOUNTS: [&str; 31] = [
    "adm",
    "backup",
    "bin",
    "chrony",
    "daemon",
    "dbus",
    "dnsmasq",
    "ftp",
    "games",
    "halt",
    "haproxy",
    "irc",
    "list",
    "lp",
    "mail",
    "man",
    "messagebus",
    "news",
    "nobody",
    "operator",
    "polkitd",
    "proxy",
    "rpc",
    "shutdown",
    "sshd",
    "sync",
    "sys",
    "syslog",
    "tss",
    "uucp",
    "www-data",
];

pub fn resolve_login(settings: &LoginSettings, pinned: Option<&Layout>) -> Login {
    let user = settings.user.as_ref().or(pinned.map(|layout| &layout.login.user));
    let ssh_keys = settings.ssh_keys.iter().flat_map(|keys| keys.0.lines());
    Login {
        user: user.map_or(DEFAULT_USER, String::as_str).to_owned(),
        ssh_keys: ssh_keys.map(str::to_owned).collect(),
        password: settings.password.clone(),
    }
}

/// Rejects a system account, unless the existing cluster already uses it.
pub fn validate_user(settings: &LoginSettings, pinned: Option<&Layout>) -> Result<()> {
    let Some(user) = &settings.user else { return Ok(()) };
    let is_pinned = pinned.is_some_and(|layout| layout.login.user == *user);
    if !is_pinned && (SYSTEM_ACCOUNTS.contains(&user.as_str()) || user.starts_with("systemd-")) {
        let message = format!("`{user}` is a system account, which would get passwordless sudo");
        let fix = format!("choose another name, such as `{DEFAULT_USER}`");
        return Err(Error::bad_input(message).fix(fix).at(["login", "user"]));
    }
    Ok(())
}
