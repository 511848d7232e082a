//! Validates the user's values that are passed to mmdebstrap.

use kprov_core::{Error, Result};
use reqwest::Url;

/// Accepts a URL that can be written to the `sources.list` of an image.
pub fn validate_mirror(mirror: &str) -> Result<()> {
    // The messages omit the value, which may contain a password.
    let message = match Url::parse(mirror) {
        Ok(url) if url.password().is_some() || !url.username().is_empty() => {
            "the Debian mirror has credentials, which would be stored in every image"
        }
        Ok(url) if url.has_host() && mirror.contains("://") && !mirror.contains(char::is_whitespace) => return Ok(()),
        _ => "the Debian mirror is not a URL",
    };
    Err(Error::bad_input(message))
}

/// Accepts `name` and `name=version`. mmdebstrap and apt would read other text as files, patterns, lists or removals.
pub fn validate_package(package: &str) -> Result<()> {
    let (name, version) = package.split_once('=').unwrap_or((package, "0"));
    if is_valid_token(name, "+-.") && is_valid_token(version, "+-.:~") {
        return Ok(());
    }
    Err(Error::bad_input(format!("`{package}` is not a Debian package")).fix("write NAME or NAME=VERSION"))
}

fn is_valid_token(text: &str, allowed_punctuation: &str) -> bool {
    text.starts_with(|character: char| character.is_ascii_alphanumeric())
        && !text.ends_with('-')
        && text
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || allowed_punctuation.contains(character))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn valid_packages_are_accepted() {
        for package in ["g++", "netplan.io", "0ad", "runc=1:1.1.15+ds1-2~bpo"] {
            validate_package(package).unwrap();
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn shell_and_apt_metacharacters_are_rejected(
            prefix in "[a-z]{0,4}",
            metacharacter in r#"[ \t\n,/*?!$`'"\\;&|<>()\[\]^~]"#,
            suffix in "[a-z]{0,4}",
        ) {
            let package = format!("{prefix}{metacharacter}{suffix}");
            prop_assert!(validate_package(&package).is_err());
        }
    }
}
