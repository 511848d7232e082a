//! How users log in to machines, and how machines reach registries and download servers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kprov_core::secret::Secret;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The SSH user on each machine, with passwordless sudo.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    /// The account's name.
    pub user: String,
    /// Lines of `authorized_keys`, in addition to the cluster's own key.
    pub ssh_keys: Vec<String>,
    /// The console password. SSH accepts no password.
    pub password: Option<Secret>,
}

/// How nodes reach a container registry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Registry {
    /// URLs to try in order before the registry itself. Credentials for a mirror go in an entry for its own host.
    #[schemars(inner(url))]
    pub mirrors: Vec<String>,
    /// The user name for pulls.
    pub username: Option<String>,
    /// The password of `username`.
    pub password: Option<Secret>,
    /// A PEM file with the CA that signed the registry's certificate.
    #[schemars(extend("format" = "path"))]
    pub ca: Option<PathBuf>,
    /// The registry uses plain HTTP.
    pub plain_http: bool,
}

/// The proxy through which guests fetch packages and images. The host's proxy variables never reach them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Proxy {
    /// A URL. It is a secret, because it may contain a password.
    pub url: Secret,
    /// Hosts, domains and CIDRs to reach directly, in addition to the cluster's own.
    #[serde(default)]
    pub bypass: Vec<String>,
}

/// Replacements for the servers that kprov downloads from.
///
/// A key is a URL prefix, [`Mirrors::DEBIAN`] or [`Mirrors::CONDA_FORGE`]. A value is the URL to use instead.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Mirrors(pub BTreeMap<String, String>);

impl Mirrors {
    /// The key of the Debian archive.
    pub const DEBIAN: &str = "debian";
    /// The key of the conda-forge channel.
    pub const CONDA_FORGE: &str = "conda-forge";

    /// Returns the mirror for `key`, without a trailing `/`.
    pub fn get_url(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|url| url.trim_end_matches('/'))
    }

    /// Replaces the longest prefix of `url` that has a mirror. A prefix ends at a `/`.
    pub fn rewrite_url(&self, url: &str) -> String {
        let candidates = self.0.iter().filter_map(|(prefix, mirror)| {
            let suffix = url.strip_prefix(prefix.trim_end_matches('/'))?;
            (suffix.is_empty() || suffix.starts_with('/')).then_some((mirror.trim_end_matches('/'), suffix))
        });
        match candidates.min_by_key(|(_, suffix)| suffix.len()) {
            Some((mirror, suffix)) => format!("{mirror}{suffix}"),
            None => url.to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn longest_matching_prefix_is_replaced() {
        let pairs = [("https://a.test", "http://m/all/"), ("https://a.test/x/", "http://m/x")];
        let mirrors = Mirrors(pairs.map(|(from, to)| (from.to_owned(), to.to_owned())).into());
        assert_eq!(mirrors.rewrite_url("https://a.test/x/1"), "http://m/x/1");
        assert_eq!(mirrors.rewrite_url("https://a.test/xy"), "http://m/all/xy");
        assert_eq!(mirrors.rewrite_url("https://a.test.other/1"), "https://a.test.other/1");
    }
}
