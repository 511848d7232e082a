//! The rules for keys other than `pools` that a schema cannot express.

use ipnet::Ipv4Net;
use kprov_core::{Error, Result};
use kprov_model::distro::parse_cidrs;
use kprov_model::layout::Mirrors;

use super::errors::has_error_at;
use crate::cidr::{POD_SUBNET_PREFIX, cidrs_overlap};
use crate::file::{ClusterFile, NetworkSettings};
use crate::limits::MAX_ERRORS;
use crate::names::{build_value_error, is_identifier};
use crate::schema::formats::validate_url;
use crate::suggest::format_suggestion;

/// The CIDRs that no host routes as unicast addresses.
const RESERVED_CIDRS: [&str; 4] = ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3"];
const MIN_PREFIX: u8 = 8;

/// Skips each rule that depends on a key with an error in `previous_errors`.
pub fn validate_settings(file: &ClusterFile, previous_errors: &[Error]) -> Vec<Error> {
    let mut errors = validate_cidrs(&file.network);
    for (host, registry) in &file.registries {
        let keys = ["registries", host];
        if registry.username.is_some() != registry.password.is_some() && !has_error_at(previous_errors, &keys) {
            let error = Error::bad_input("registry credentials need both `username` and `password`");
            errors.push(error.fix("add the missing key").at(keys));
        }
    }
    let mirror_errors = file.mirrors.0.iter().filter_map(|(prefix, url)| {
        let error = validate_mirror(prefix, url).err()?;
        Some(error.at(["mirrors", prefix]))
    });
    errors.extend(mirror_errors.take(MAX_ERRORS + 1));
    let bypass_errors = file.proxy.iter().flat_map(|proxy| validate_proxy_bypass(&proxy.bypass));
    errors.extend(bypass_errors.take(MAX_ERRORS + 1));
    errors.truncate(MAX_ERRORS + 1);
    errors
}

fn validate_mirror(prefix: &str, url: &str) -> Result<()> {
    let names = [Mirrors::DEBIAN, Mirrors::CONDA_FORGE];
    if !names.contains(&prefix) && validate_url(prefix).is_err() {
        let fix = format_suggestion(prefix, &names);
        return Err(build_value_error(prefix, "a URL prefix or a known repository", &fix));
    }
    validate_url(url)
}

fn validate_proxy_bypass(hosts: &[String]) -> impl Iterator<Item = Error> {
    hosts
        .iter()
        .enumerate()
        .filter(|(_, host)| !is_identifier(host.trim_start_matches(['*', '.', ':']), "-._:/"))
        .map(|(index, host)| {
            let error = build_value_error(host, "a host, a domain or a CIDR", "list one per item");
            error.at(["proxy", "bypass", &index.to_string()])
        })
}

/// Validates each specified CIDR, alone and against the others.
fn validate_cidrs(network: &NetworkSettings) -> Vec<Error> {
    let settings = [
        ("cidr", network.cidr, 29),
        ("pod_cidr", network.pod_cidr, POD_SUBNET_PREFIX),
        ("service_cidr", network.service_cidr, 28),
    ];
    let mut valid_cidrs = Vec::new();
    let mut errors = Vec::new();
    for (key, cidr, max_prefix) in settings {
        let Some(cidr) = cidr else { continue };
        match validate_cidr(cidr, max_prefix, &valid_cidrs) {
            Ok(()) => valid_cidrs.push((key, cidr)),
            Err(error) => errors.push(error.at(["network", key])),
        }
    }
    errors
}

/// `other_cidrs` has the key of each CIDR under `network`.
fn validate_cidr(cidr: Ipv4Net, max_prefix: u8, other_cidrs: &[(&str, Ipv4Net)]) -> Result<()> {
    if !(MIN_PREFIX..=max_prefix).contains(&cidr.prefix_len()) {
        let size = if cidr.prefix_len() > max_prefix {
            "small"
        } else {
            "large"
        };
        let fix = format!("use a prefix length from /{MIN_PREFIX} to /{max_prefix}");
        return Err(Error::bad_input(format!("{cidr} is too {size}")).fix(fix));
    }
    for reserved in parse_cidrs(&RESERVED_CIDRS) {
        if cidrs_overlap(cidr, reserved) {
            let error = Error::bad_input(format!("{cidr} overlaps the reserved range {reserved}"));
            return Err(error.fix("use a private range"));
        }
    }
    for (key, other) in other_cidrs {
        if cidrs_overlap(cidr, *other) {
            let error = Error::bad_input(format!("{cidr} overlaps network.{key}, {other}"));
            return Err(error.fix("change one of the CIDRs, or omit it to use a free default"));
        }
    }
    Ok(())
}
