//! Servers with the layouts of upstream's downloads and of registry.k8s.io.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::registry::list_images;
use crate::{Kprov, NativeCluster, Netns, RegistryFixture, copy_test_cache, run};

/// The address of both servers.
pub const UPSTREAM_ADDRESS: &str = "198.51.100.1";

/// Servers that run until their namespace is dropped.
#[derive(Debug)]
pub struct UpstreamServers<'a> {
    /// The mirror of registry.k8s.io.
    pub registry: RegistryFixture<'a>,
    /// The value of `mirrors` in a cluster file that uses the servers.
    pub mirrors: Value,
    /// The value of `registries` in that file.
    pub registries: Value,
}

impl<'a> UpstreamServers<'a> {
    /// Serves `directory` in `netns`. docs/contributing.md describes its content.
    pub fn start(kprov: &Kprov, netns: &'a Netns, directory: &Path) -> Self {
        let registry = RegistryFixture::start(netns, UPSTREAM_ADDRESS, kprov.dir(), None);
        run(netns
            .command("busybox")
            .args(["httpd", "-h"])
            .arg(directory.join("www")));
        let archive = directory.join("images");
        for image in list_images(&archive) {
            let name = image["RepoTags"][0].as_str().unwrap_or_default();
            if let Some(reference) = name.strip_prefix("registry.k8s.io/") {
                registry.push_image(&archive, name, reference);
            }
        }
        kprov.build_busybox_archive(directory.join("busybox"), "busybox");
        registry.push_image(
            &kprov.dir().join("image"),
            "busybox",
            "e2e-test-images/busybox:1.36.1-1",
        );
        Self {
            mirrors: json!({
                "https://dl.k8s.io": format!("http://{UPSTREAM_ADDRESS}/dl.k8s.io"),
                "https://github.com": format!("http://{UPSTREAM_ADDRESS}/github.com"),
            }),
            registries: json!({ "registry.k8s.io": { "mirrors": [registry.url] } }),
            registry,
        }
    }

    /// Formats the lines of a cluster file that select `version` from these servers.
    pub fn format_keys(&self, version: &str) -> String {
        format!(
            "version: '{version}'\nmirrors: {}\nregistries: {}",
            self.mirrors, self.registries
        )
    }
}

/// Returns the directory of current releases, for the tests whose names contain `with_upstream_releases`.
pub fn get_upstream_releases() -> PathBuf {
    std::env::var_os("KPROV_TEST_UPSTREAM")
        .expect("KPROV_TEST_UPSTREAM is not set: see docs/contributing.md")
        .into()
}

/// Returns a cluster that can use [`UpstreamServers`], and its image cache, which keeps their files out of the shared one.
pub fn create_upstream_cluster() -> (NativeCluster, TempDir) {
    let cache = copy_test_cache();
    let kprov = Kprov::default()
        .env("KPROV_CACHE", cache.path())
        .env("no_proxy", UPSTREAM_ADDRESS)
        .env("NO_PROXY", UPSTREAM_ADDRESS);
    (NativeCluster::from_kprov(kprov, ""), cache)
}
