//! A container registry in a network namespace.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::{CommandOutput, Netns, run, wait_until};

const MANIFEST_MEDIA_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

/// A `docker-registry` that runs until its namespace is dropped.
#[derive(Debug)]
pub struct RegistryFixture<'a> {
    /// The base URL, without a trailing slash.
    pub url: String,
    netns: &'a Netns,
    tls_directory: Option<PathBuf>,
}

impl<'a> RegistryFixture<'a> {
    /// Adds `address` to the namespace, and serves port 5000 from `directory`. With `tls_directory`, it serves HTTPS
    /// with the files `server.crt`, `server.key` and `ca.crt` there.
    pub fn start(netns: &'a Netns, address: &str, directory: &Path, tls_directory: Option<&Path>) -> Self {
        let mut config = json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": directory.join("registry") } },
            "http": { "addr": format!("{address}:5000"), "relativeurls": true },
        });
        let mut scheme = "http";
        if let Some(tls) = tls_directory {
            scheme = "https";
            config["http"]["tls"] = json!({ "certificate": tls.join("server.crt"), "key": tls.join("server.key") });
        }
        let config_path = directory.join("registry.yml");
        std::fs::write(&config_path, config.to_string()).expect("the directory is writable");
        let script = r#"ip address replace "$0" dev lo; docker-registry serve "$1" >/dev/null 2>&1 &"#;
        run(netns.command("sh").args(["-ec", script, address]).arg(config_path));
        let registry = Self {
            url: format!("{scheme}://{address}:5000"),
            netns,
            tls_directory: tls_directory.map(Path::to_owned),
        };
        wait_until("the registry", Duration::from_secs(20), || {
            (CommandOutput::of(registry.build_curl().arg(&registry.url)).code == Some(0)).then_some(())
        });
        registry
    }

    fn build_curl(&self) -> Command {
        let mut curl = self.netns.command("curl");
        curl.args(["--noproxy", "*"]);
        if let Some(tls) = &self.tls_directory {
            curl.arg("--cacert").arg(tls.join("ca.crt"));
        }
        curl
    }

    /// As the function [`push_image`].
    pub fn push_image(&self, archive: &Path, source: &str, target: &str) {
        push_image(|| self.build_curl(), &self.url, archive, source, target);
    }
}

/// Returns the entries of the manifest of the unpacked `docker save` output `archive`.
pub(crate) fn list_images(archive: &Path) -> Vec<Value> {
    let content = std::fs::read(archive.join("manifest.json")).expect("the archive has a manifest.json");
    serde_json::from_slice(&content).expect("manifest.json is a JSON array")
}

/// Pushes the image whose tag contains `source` from the unpacked `docker save` output `archive`, as `target`
/// (`NAME:TAG`). Layers stay uncompressed, since emulated guests decompress slowly.
pub fn push_image(build_curl: impl Fn() -> Command, registry: &str, archive: &Path, source: &str, target: &str) {
    let images = list_images(archive);
    let image = images
        .iter()
        .find(|image| image["RepoTags"][0].as_str().is_some_and(|name| name.contains(source)))
        .unwrap_or_else(|| panic!("no image tag contains `{source}`"));
    let (name, tag) = target.split_once(':').expect("target is NAME:TAG");
    let upload_blob = |file_name: &Value, media_subtype: &str| {
        let path = archive.join(file_name.as_str().expect("a blob's file name is a string"));
        let content = std::fs::read(&path).expect("the archive has every blob");
        let digest = format!("sha256:{}", kprov_core::id::sha256(&content));
        let location = run(build_curl()
            .args(["-sSfX", "POST", "-w", "%header{location}"])
            .arg(format!("{registry}/v2/{name}/blobs/uploads/")));
        let upload_url = format!("{registry}{location}&digest={digest}");
        run(build_curl().arg("-sSfT").arg(path).arg(upload_url));
        let media_type = format!("application/vnd.oci.image.{media_subtype}");
        json!({ "mediaType": media_type, "digest": digest, "size": content.len() })
    };
    let mut layers = Vec::new();
    for layer in image["Layers"].as_array().expect("Layers is an array") {
        layers.push(upload_blob(layer, "layer.v1.tar"));
    }
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST_MEDIA_TYPE,
        "config": upload_blob(&image["Config"], "config.v1+json"),
        "layers": layers,
    });
    run(build_curl()
        .args(["-sSfX", "PUT", "-H", &format!("Content-Type: {MANIFEST_MEDIA_TYPE}")])
        .args(["-d", &manifest.to_string()])
        .arg(format!("{registry}/v2/{name}/manifests/{tag}")));
}
