//! The syntax of names. They are used in DNS, Kubernetes, file names and commands, so each syntax is strict.

use std::net::IpAddr;

use kprov_core::{Error, Result};
use kprov_model::layout::{Taint, TaintEffect};

use crate::printable::format_printable;
use crate::suggest::format_suggestion;

pub const MAX_LABEL_LENGTH: usize = 63;
pub const CONTROL_PLANE_POOL: &str = "control-plane";
/// The pools of a file without `pools`.
pub const DEFAULT_POOLS: [&str; 2] = [CONTROL_PLANE_POOL, "worker"];

/// Validates a cluster's name: it is a DNS label, and so is `<name>-control-plane-1`.
pub fn validate_name(name: &str) -> Result<()> {
    validate_dns_label(name)?;
    let max_length = MAX_LABEL_LENGTH - format_machine_name("", CONTROL_PLANE_POOL, 1).len();
    if name.len() > max_length {
        let fix = format!("use at most {max_length}, so that each machine name has at most {MAX_LABEL_LENGTH}");
        return Err(build_length_error(name).fix(fix));
    }
    Ok(())
}

pub fn format_machine_name(cluster_name: &str, pool_name: &str, index: u32) -> String {
    format!("{cluster_name}-{pool_name}-{index}")
}

/// Returns the error of [`build_value_error`] unless `is_valid`.
pub fn ensure_valid(is_valid: bool, text: &str, expected: &str, fix: &str) -> Result<()> {
    if !is_valid {
        return Err(build_value_error(text, expected, fix));
    }
    Ok(())
}

/// Builds the error "`text` is not `expected`".
pub fn build_value_error(text: &str, expected: &str, fix: &str) -> Error {
    Error::bad_input(format!("`{}` is not {expected}", format_printable(text))).fix(fix)
}

fn build_length_error(name: &str) -> Error {
    Error::bad_input(format!(
        "the name `{}` is too long ({} characters)",
        format_printable(name),
        name.len()
    ))
}

/// Returns whether `text` starts with a letter or digit, and has only letters, digits and `punctuation`.
pub fn is_identifier(text: &str, punctuation: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || punctuation.contains(character))
}

/// As [`is_identifier`], with at most 63 characters, of which the last is a letter or digit.
fn is_label(text: &str, punctuation: &str) -> bool {
    is_identifier(text, punctuation)
        && text.len() <= MAX_LABEL_LENGTH
        && text.ends_with(|last: char| last.is_ascii_alphanumeric())
}

fn is_dns_label(text: &str) -> bool {
    is_label(text, "-") && !text.contains(|character: char| character.is_ascii_uppercase())
}

pub fn is_domain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

pub fn validate_dns_label(text: &str) -> Result<()> {
    if text.len() > MAX_LABEL_LENGTH {
        return Err(build_length_error(text).fix("use a shorter name"));
    }
    let mut fix = "use lower-case letters, digits and hyphens, with no hyphen at either end".to_owned();
    let suggestion = text.trim().to_lowercase().replace([' ', '_', '.'], "-");
    if is_dns_label(&suggestion) {
        fix = format!("{fix}: `{suggestion}`");
    }
    ensure_valid(is_dns_label(text), text, "a valid name", &fix)
}

pub fn validate_certificate_name(text: &str) -> Result<()> {
    let is_valid = text.parse::<IpAddr>().is_ok() || is_domain(text.trim_prefix("*."));
    let fix = "omit the scheme and the port, as in k8s.example.test";
    ensure_valid(is_valid, text, "a DNS name or an IP address", fix)
}

pub fn validate_registry_host(text: &str) -> Result<()> {
    let (host, port) = text.split_once(':').unwrap_or((text, "443"));
    let is_valid = is_domain(host) && is_identifier(port, "") && port.parse::<u16>().is_ok();
    let fix = "use the host as in image references, such as registry.example.test:5000";
    ensure_valid(is_valid, text, "a registry host", fix)
}

pub fn validate_user_name(text: &str) -> Result<()> {
    let is_valid =
        is_identifier(text, "_-.") && text.len() <= 32 && text.starts_with(|first: char| first.is_ascii_lowercase());
    let fix = "use up to 32 letters, digits, `_`, `.` and `-`, starting with a lower-case letter";
    ensure_valid(is_valid, text, "a user name", fix)?;
    let fix = "choose another name: the login user has passwordless sudo";
    ensure_valid(text != "root", text, "a regular user", fix)
}

pub fn validate_label_key(text: &str) -> Result<()> {
    let is_valid = match text.split_once('/') {
        Some((prefix, name)) => is_domain(prefix) && is_label(name, "-_."),
        None => is_label(text, "-_."),
    };
    let fix = "use an optional DNS prefix and `/`, then up to 63 letters, digits, `-`, `_` and `.`";
    ensure_valid(is_valid, text, "a Kubernetes label or taint key", fix)
}

pub fn validate_label_value(text: &str) -> Result<()> {
    let is_valid = text.is_empty() || is_label(text, "-_.");
    let fix = "use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";
    ensure_valid(is_valid, text, "a Kubernetes label value", fix)
}

/// Parses `key=value:Effect` or `key:Effect`.
pub fn parse_taint(text: &str) -> Result<Taint> {
    let (key_and_value, effect) = text
        .rsplit_once(':')
        .ok_or_else(|| build_value_error(text, "a taint", "use the form key=value:NoSchedule"))?;
    let (key, value) = key_and_value.split_once('=').unwrap_or((key_and_value, ""));
    validate_label_key(key)?;
    validate_label_value(value)?;
    Ok(Taint {
        key: key.to_owned(),
        value: value.to_owned(),
        effect: parse_taint_effect(effect)?,
    })
}

fn parse_taint_effect(text: &str) -> Result<TaintEffect> {
    match text.to_ascii_lowercase().as_str() {
        "noschedule" => Ok(TaintEffect::NoSchedule),
        "prefernoschedule" => Ok(TaintEffect::PreferNoSchedule),
        "noexecute" => Ok(TaintEffect::NoExecute),
        _ => {
            let fix = format_suggestion(text, &["NoSchedule", "PreferNoSchedule", "NoExecute"]);
            Err(build_value_error(text, "a taint effect", &fix))
        }
    }
}
