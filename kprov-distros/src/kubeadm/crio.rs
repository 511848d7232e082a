//! CRI-O's configuration, as crio.conf(5) and containers-registries.conf(5) describe it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_core::guest::GuestFile;
use kprov_core::{Context, Result};
use kprov_model::context::RegistryAccess;
use serde_json::{Map, Value, json};

use super::paths::NODE_DIRECTORY;

pub fn render_base_config(pause_image: &str) -> Result<GuestFile> {
    let mut config = build_auth_config(NODE_DIRECTORY);
    config["crio"]["image"]["pause_image"] = pause_image.into();
    render_toml_file("/etc/crio/crio.conf.d/20-kprov.conf", &config)
}

/// CRI-O refuses a short image name if several registries are searched. The file's name sorts after the bundle's own.
pub fn render_search_config() -> Result<GuestFile> {
    render_toml_file(
        "/etc/containers/registries.conf.d/zz-kprov-search.conf",
        &json!({ "unqualified-search-registries": ["docker.io"] }),
    )
}

/// Renders the settings of `registries`. The credentials go under `directory`.
pub fn render_registry_files(registries: &BTreeMap<String, RegistryAccess>, directory: &str) -> Result<Vec<GuestFile>> {
    let mut files = Vec::new();
    if registries.is_empty() {
        return Ok(files);
    }
    let mut tables = Vec::new();
    let mut auths = Map::new();
    for (host, registry) in registries {
        tables.push(build_registry_table(host, registry));
        if let Some(certificate) = &registry.ca_certificate {
            files.push(GuestFile::new(
                format!("/etc/containers/certs.d/{host}/ca.crt"),
                certificate,
            ));
        }
        if let Some((username, password)) = &registry.credentials {
            auths.insert(
                host.clone(),
                json!({ "auth": STANDARD.encode(format!("{username}:{password}")) }),
            );
        }
    }
    files.push(render_toml_file(
        "/etc/containers/registries.conf.d/kprov.conf",
        &json!({ "registry": tables }),
    )?);
    files.push(GuestFile::secret(
        format_auth_path(directory),
        json!({ "auths": auths }).to_string(),
    ));
    if directory != NODE_DIRECTORY {
        // CRI-O reads its drop-ins in name order, so this one overrides the base configuration.
        files.push(render_toml_file(
            "/etc/crio/crio.conf.d/30-kprov-bake.conf",
            &build_auth_config(directory),
        )?);
    }
    Ok(files)
}

fn build_registry_table(host: &str, registry: &RegistryAccess) -> Value {
    let mirrors: Vec<Value> = registry
        .mirrors
        .iter()
        .filter_map(|url| url.split_once("://"))
        .map(|(scheme, location)| json!({ "location": location.trim_end_matches('/'), "insecure": scheme == "http" }))
        .collect();
    let mut table = json!({ "location": host, "insecure": registry.plain_http });
    if !mirrors.is_empty() {
        table["mirror"] = mirrors.into();
    }
    table
}

fn build_auth_config(directory: &str) -> Value {
    json!({ "crio": { "image": { "global_auth_file": format_auth_path(directory) } } })
}

fn format_auth_path(directory: &str) -> String {
    format!("{directory}/registry-logins.json")
}

fn render_toml_file(path: &str, config: &Value) -> Result<GuestFile> {
    let content = toml::to_string(config).context(format_args!("encoding {path}"))?;
    Ok(GuestFile::new(path, content))
}

#[cfg(test)]
mod tests {
    use super::super::paths::BAKE_DIRECTORY;
    use super::*;

    #[test]
    fn credentials_stay_in_memory_while_an_image_is_baked() {
        let access = RegistryAccess {
            credentials: Some(("user".to_owned(), "canary".to_owned())),
            ..Default::default()
        };
        let registries = BTreeMap::from([("registry.test".to_owned(), access)]);
        let files = render_registry_files(&registries, BAKE_DIRECTORY).unwrap();
        let secret_files: Vec<&GuestFile> = files
            .iter()
            .filter(|file| file.content.contains(&STANDARD.encode("user:canary")))
            .collect();
        assert_eq!(secret_files.len(), 1);
        assert!(secret_files[0].path.starts_with("/run/"), "{secret_files:?}");
        let setting = format!("global_auth_file = \"{}\"", secret_files[0].path);
        let base_path = render_base_config("pause").unwrap().path;
        assert!(
            files
                .iter()
                .any(|file| file.path > base_path && file.content.contains(&setting))
        );
    }
}
