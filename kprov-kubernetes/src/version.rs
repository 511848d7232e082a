//! Kubernetes versions, and the upgrades between them.

use kprov_core::{Error, Result};

/// Parses the dot-separated numbers at the start of a version such as `1.34.3+rke2r1`.
pub fn parse_components(version: &str) -> Vec<u32> {
    version
        .split(['+', '-'])
        .next()
        .unwrap_or_default()
        .split('.')
        .map_while(|part| part.parse().ok())
        .collect()
}

/// Returns whether `version` names one release, unlike a release line such as `1.34` or a channel.
pub fn is_exact_release(version: &str) -> bool {
    parse_components(version).len() == 3
}

/// Returns the minor version, or 0 if there is none.
pub fn get_minor_version(version: &str) -> u32 {
    parse_components(version).get(1).copied().unwrap_or_default()
}

/// Compares every number in two versions, so that `4.22.0-okd-scos.10` is newer than `4.22.0-okd-scos.9`.
pub fn is_newer(version: &str, other: &str) -> bool {
    let parse_numbers = |text: &str| -> Vec<u64> {
        text.split(|c: char| !c.is_ascii_digit())
            .filter_map(|part| part.parse().ok())
            .collect()
    };
    parse_numbers(version) > parse_numbers(other)
}

/// Refuses a downgrade, and an upgrade that skips a minor version. Kubernetes supports neither.
pub fn validate_upgrade(from: &str, to: &str) -> Result<()> {
    if is_newer(from, to) {
        let error = Error::bad_input(format!("cannot downgrade: {to} is older than {from}"));
        return Err(error.fix("restore a snapshot"));
    }
    if let ([major, minor, ..], [new_major, new_minor, ..]) = (&parse_components(from)[..], &parse_components(to)[..])
        && new_major == major
        && *new_minor > minor + 1
    {
        let error = Error::bad_input(format!("{from} to {to} skips a minor version"));
        return Err(error.fix(format!("upgrade to {major}.{} first", minor + 1)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn upgrade_neither_skips_a_minor_version_nor_downgrades() {
        for (to, is_allowed) in [
            ("1.33.10", true),
            ("1.34.0+rke2r1", true),
            ("1.35.0", false),
            ("1.33.3", false),
            ("1.32.9", false),
        ] {
            assert_eq!(validate_upgrade("1.33.4", to).is_ok(), is_allowed, "{to}");
        }
    }
}
