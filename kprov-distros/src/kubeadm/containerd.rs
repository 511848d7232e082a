//! containerd's configuration, in version 2, which every release since 1.3 reads.

use std::collections::BTreeMap;

use kprov_core::guest::GuestFile;
use kprov_core::{Context, Result};
use kprov_model::context::RegistryAccess;
use serde_json::{Value, json};

use super::paths::{BAKE_DIRECTORY, NODE_DIRECTORY};

const CRI_PLUGIN: &str = "io.containerd.grpc.v1.cri";

pub fn render_base_config(pause_image: &str) -> Result<GuestFile> {
    let mut config = build_config(pause_image, "/etc/containerd");
    config["imports"] =
        json!([NODE_DIRECTORY, BAKE_DIRECTORY].map(|directory| format!("{directory}/containerd*.toml")));
    Ok(GuestFile::new("/etc/containerd/config.toml", encode_toml(&config)?))
}

/// Renders the settings of `registries`, in files under `directory`.
pub fn render_registry_files(
    registries: &BTreeMap<String, RegistryAccess>,
    pause_image: &str,
    directory: &str,
) -> Result<Vec<GuestFile>> {
    let mut files = Vec::new();
    // An import replaces the plug-in's whole table, so it repeats the base configuration.
    let mut config = build_config(pause_image, directory);
    for (host, registry) in registries {
        let hosts = encode_toml(&build_hosts_config(registries, host, directory))?;
        files.push(GuestFile::new(format!("{directory}/certs.d/{host}/hosts.toml"), hosts));
        if let Some(certificate) = &registry.ca_certificate {
            files.push(GuestFile::new(format_ca_path(directory, host), certificate));
        }
        if let Some((username, password)) = &registry.credentials {
            config["plugins"][CRI_PLUGIN]["registry"]["configs"][get_server_name(host)]["auth"] =
                json!({ "username": username, "password": password });
        }
    }
    if !registries.is_empty() {
        files.push(GuestFile::secret(
            format!("{directory}/containerd.toml"),
            encode_toml(&config)?,
        ));
    }
    Ok(files)
}

fn build_config(pause_image: &str, directory: &str) -> Value {
    let runc = json!({ "runtime_type": "io.containerd.runc.v2", "options": { "SystemdCgroup": true } });
    let cri = json!({
        "sandbox_image": pause_image,
        "cni": { "bin_dir": "/opt/cni/bin" },
        "containerd": { "runtimes": { "runc": runc } },
        "registry": { "config_path": format!("{directory}/certs.d") },
    });
    json!({ "version": 2, "plugins": { CRI_PLUGIN: cri } })
}

/// Builds the `hosts.toml` of the registry `host`. containerd tries the mirrors in the order of their tables.
fn build_hosts_config(registries: &BTreeMap<String, RegistryAccess>, host: &str, directory: &str) -> Value {
    let add_ca = |mut table: Value, host: &str| {
        if registries
            .get(host)
            .is_some_and(|registry| registry.ca_certificate.is_some())
        {
            table["ca"] = format_ca_path(directory, host).into();
        }
        table
    };
    let registry = &registries[host];
    let scheme = if registry.plain_http { "http" } else { "https" };
    let mut config = add_ca(
        json!({ "server": format!("{scheme}://{}", get_server_name(host)) }),
        host,
    );
    config["host"] = json!({});
    for mirror in &registry.mirrors {
        let mirror_host = mirror.split('/').nth(2).unwrap_or_default();
        config["host"][mirror] = add_ca(json!({ "capabilities": ["pull", "resolve"] }), mirror_host);
    }
    config
}

/// Docker Hub's server has another name than the one in image references.
fn get_server_name(host: &str) -> &str {
    if host == "docker.io" {
        "registry-1.docker.io"
    } else {
        host
    }
}

fn format_ca_path(directory: &str, host: &str) -> String {
    format!("{directory}/certs.d/{host}/ca.crt")
}

fn encode_toml(config: &Value) -> Result<String> {
    toml::to_string(config).context("encoding containerd's configuration")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PRINT_PASSWORD: &str = "import sys, tomllib
cri = tomllib.loads(sys.argv[1])['plugins']['io.containerd.grpc.v1.cri']
print(cri['registry']['configs']['r.test']['auth']['password'], end='')";

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 16,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        #[ignore = "needs Python 3.11"]
        fn password_survives_toml_encoding(password in "[ -\x7f\n\té]{0,30}") {
            let credentials = Some(("me".into(), password.clone()));
            let registries = [("r.test".into(), RegistryAccess { credentials, ..RegistryAccess::default() })].into();
            let config = render_registry_files(&registries, "pause", "/d").unwrap().pop().unwrap().content;
            let output = Command::new("python3").args(["-Xutf8", "-c", PRINT_PASSWORD, &config]).output().unwrap();
            prop_assert_eq!((output.stdout, output.stderr), (password.into_bytes(), Vec::new()));
        }
    }
}
