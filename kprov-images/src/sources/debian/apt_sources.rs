//! The apt sources of a build that uses mirrors.

use kprov_core::Result;
use kprov_model::layout::Mirrors;

use super::mmdebstrap::SUITE;
use super::validation::validate_mirror;

const ARCHIVE_URL: &str = "http://deb.debian.org/debian";
/// A separate archive, which a mirror of [`ARCHIVE_URL`] does not contain.
pub const SECURITY_URL: &str = "http://security.debian.org/debian-security";

/// Returns the lines of `sources.list`, or `None` if no mirror applies. They have the suites that mmdebstrap uses by
/// default: given only a mirror's URL, it would omit the updates and security suites.
pub fn list_sources(mirrors: &Mirrors) -> Result<Option<Vec<String>>> {
    let archive_mirror = mirrors.get_url(Mirrors::DEBIAN);
    let security_url = mirrors.rewrite_url(SECURITY_URL);
    if archive_mirror.is_none() && security_url == SECURITY_URL {
        return Ok(None);
    }
    let archive_url = archive_mirror.unwrap_or(ARCHIVE_URL);
    validate_mirror(archive_url).map_err(|error| error.at(["mirrors", Mirrors::DEBIAN]))?;
    validate_mirror(&security_url).map_err(|error| error.at(["mirrors", SECURITY_URL]))?;
    Ok(Some(vec![
        format!("deb {archive_url} {SUITE} main"),
        format!("deb {archive_url} {SUITE}-updates main"),
        format!("deb {security_url} {SUITE}-security main"),
    ]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_mirrors(key: &str, url: &str) -> Mirrors {
        Mirrors([(key.to_owned(), url.to_owned())].into())
    }

    #[test]
    fn debian_mirror_keeps_the_updates_and_security_suites() {
        let sources = list_sources(&build_mirrors("debian", "http://m.test/debian/")).unwrap();
        let expected = [
            "deb http://m.test/debian trixie main",
            "deb http://m.test/debian trixie-updates main",
            "deb http://security.debian.org/debian-security trixie-security main",
        ];
        assert_eq!(sources.unwrap(), expected);
    }

    #[test]
    fn unrelated_mirror_keeps_the_default_sources() {
        let mirrors = build_mirrors("https://github.com", "http://m.test/github");
        assert_eq!(list_sources(&mirrors).unwrap(), None);
    }

    #[test]
    fn mirror_with_credentials_is_rejected() {
        for key in [Mirrors::DEBIAN, SECURITY_URL] {
            let error = list_sources(&build_mirrors(key, "http://me:canary@m.test/debian")).unwrap_err();
            assert_eq!(error.key, ["mirrors", key]);
            assert!(!error.to_string().contains("canary"), "{error}");
        }
    }
}
