//! The cluster's own container registry, and the nodes' access to every registry.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use kprov_core::guest::GuestFile;
use kprov_core::secret::{Secret, find_user_info};
use kprov_core::{Context, Result, fs, id};
use kprov_model::context::{RegistryAccess, RegistryScope, RenderContext, RuntimeContext};
use kprov_model::layout::{Layout, Machine, Registry, Service};
use kprov_model::storage::StateKey;
use kprov_model::template::render_template;
use kprov_pki::CertifiedKey;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::daemon::Daemon;

const USER: &str = "kprov";
const PASSWORD_KEY: &str = "registry password";
const CONFIG_DIRECTORY: &str = "/etc/kprov/registry";
/// Nodes try the cluster's registry first for the images of these registries, under the same paths.
const MIRRORED_HOSTS: [&str; 4] = ["docker.io", "ghcr.io", "quay.io", "registry.k8s.io"];

/// The credentials that were removed from a mirror's URL.
struct MirrorCredentials {
    host: String,
    plain_http: bool,
    /// `user:password`, percent-encoded.
    user_info: String,
}

pub(super) fn render_daemon(context: &dyn RenderContext, machine: &Machine) -> Result<Daemon> {
    let address = context.get_address(machine)?.to_string();
    let certificate_key = StateKey::<CertifiedKey>::new_json(format!("registry {address}"));
    let certificate = certificate_key.load_or_create(context, || {
        let hostname = format_hostname(context.get_layout());
        let names = [hostname.as_str(), address.as_str(), "localhost", "127.0.0.1"];
        CertifiedKey::generate_server(Some(&load_or_create_ca(context)?), &names)
    })?;
    let htpasswd = StateKey::new_text("registry htpasswd").load_or_create(context, || {
        kprov_pki::format_htpasswd_line(USER, &load_or_create_password(context)?, id::random())
    })?;
    let config_file = format!("{CONFIG_DIRECTORY}/config.yml");
    let htpasswd_file = format!("{CONFIG_DIRECTORY}/htpasswd");
    let tls_stem = format!("{CONFIG_DIRECTORY}/tls");
    let config = json!({
        "version": "0.1",
        "log": { "level": "warn", "accesslog": { "disabled": true } },
        "storage": { "filesystem": { "rootdirectory": "/var/lib/kprov-registry" }, "delete": { "enabled": true } },
        "auth": { "htpasswd": { "realm": "kprov", "path": htpasswd_file } },
        "http": {
            "addr": format!(":{}", Service::REGISTRY_PORT),
            "relativeurls": true,
            "tls": { "certificate": format!("{tls_stem}.crt"), "key": format!("{tls_stem}.key") },
        },
    });
    let values = json!({ "config_file": config_file });
    let mut files = Vec::from(certificate.to_files(&tls_stem));
    files.push(GuestFile::secret(htpasswd_file, htpasswd));
    files.push(GuestFile::new(config_file, format!("{config:#}\n")));
    Ok(Daemon {
        files,
        service_directives: render_template(include_str!("templates/registry.service.j2"), values)?,
        conflicting_unit: Some("docker-registry"),
    })
}

/// Returns the registries in `scope` by host, with their secrets and CA files read.
pub async fn resolve_registries(
    context: &dyn RenderContext,
    scope: RegistryScope,
) -> Result<BTreeMap<String, RegistryAccess>> {
    let layout = context.get_layout();
    let mut registries = BTreeMap::new();
    for (host, registry) in &layout.registries {
        registries.insert(host.clone(), resolve_registry(context, registry).await?);
    }
    move_mirror_credentials(context, &mut registries).await?;
    if scope == RegistryScope::All && layout.find_service_host(Service::Registry).is_some() {
        add_cluster_registry(context, &mut registries)?;
    }
    Ok(registries)
}

async fn resolve_registry(context: &dyn RenderContext, registry: &Registry) -> Result<RegistryAccess> {
    let mut access = RegistryAccess {
        mirrors: registry.mirrors.clone(),
        plain_http: registry.plain_http,
        ..RegistryAccess::default()
    };
    if let Some(user) = &registry.username
        && let Some(password) = &registry.password
    {
        access.credentials = Some((user.clone(), context.resolve_secret(password).await?));
    }
    if let Some(path) = &registry.ca {
        let certificate = std::fs::read_to_string(path).context(format_args!("reading {}", path.display()))?;
        access.ca_certificate = Some(certificate);
    }
    Ok(access)
}

fn add_cluster_registry(context: &dyn RenderContext, registries: &mut BTreeMap<String, RegistryAccess>) -> Result<()> {
    let host = format_host_and_port(context.get_layout());
    for mirrored_host in MIRRORED_HOSTS {
        let access = registries.entry(mirrored_host.to_owned()).or_default();
        access.mirrors.insert(0, format!("https://{host}"));
    }
    let access = RegistryAccess {
        credentials: Some((USER.to_owned(), load_or_create_password(context)?)),
        ca_certificate: Some(load_or_create_ca(context)?.certificate),
        ..RegistryAccess::default()
    };
    registries.insert(host, access);
    Ok(())
}

/// Moves the credentials in each mirror's URL to the entry of that mirror's host, unless the entry has credentials.
///
/// Container runtimes do not read them from the URL, and the files that list mirrors are world-readable.
async fn move_mirror_credentials(
    context: &dyn RenderContext,
    registries: &mut BTreeMap<String, RegistryAccess>,
) -> Result<()> {
    for mirror in take_mirror_credentials(registries) {
        let (user, password) = mirror
            .user_info
            .split_once(':')
            .unwrap_or((mirror.user_info.as_str(), ""));
        let user = context.resolve_secret(&decode_secret(user)).await?;
        let password = context.resolve_secret(&decode_secret(password)).await?;
        let access = registries.entry(mirror.host).or_insert(RegistryAccess {
            plain_http: mirror.plain_http,
            ..RegistryAccess::default()
        });
        if access.credentials.is_none() {
            access.credentials = Some((user, password));
        }
    }
    Ok(())
}

/// Removes the credentials from the mirrors' URLs, and returns them.
fn take_mirror_credentials(registries: &mut BTreeMap<String, RegistryAccess>) -> Vec<MirrorCredentials> {
    let mut credentials = Vec::new();
    for url in registries.values_mut().flat_map(|registry| &mut registry.mirrors) {
        let Some((scheme, remainder)) = url.split_once("://") else {
            continue;
        };
        let Some(user_info) = find_user_info(remainder) else {
            continue;
        };
        let location = &remainder[user_info.len() + 1..];
        credentials.push(MirrorCredentials {
            host: location.split('/').next().unwrap_or_default().to_owned(),
            plain_http: scheme == "http",
            user_info: user_info.to_owned(),
        });
        *url = format!("{scheme}://{location}");
    }
    credentials
}

fn decode_secret(percent_encoded: &str) -> Secret {
    Secret::Text(percent_decode_str(percent_encoded).decode_utf8_lossy().into_owned())
}

/// Writes the CA certificate and the password for clients on the host, and returns usage instructions.
pub(super) fn export_credentials(context: &dyn RuntimeContext, address: SocketAddr) -> Result<String> {
    let Some(password) = StateKey::new_text(PASSWORD_KEY).load(context)? else {
        return Ok("the registry is not configured yet: run `kprov up`".to_owned());
    };
    let directory = context.get_directory().join("registry");
    fs::write_private(&directory.join("ca.crt"), load_or_create_ca(context)?.certificate)?;
    fs::write_private(&directory.join("password"), password)?;
    Ok(format!(
        "push to {address} as {USER}, with ca.crt and password from {}; pods pull from {}",
        directory.display(),
        format_host_and_port(context.get_layout())
    ))
}

fn format_hostname(layout: &Layout) -> String {
    format!("registry.{}", layout.network.zone)
}

fn format_host_and_port(layout: &Layout) -> String {
    format!("{}:{}", format_hostname(layout), Service::REGISTRY_PORT)
}

fn load_or_create_ca(context: &dyn RenderContext) -> Result<CertifiedKey> {
    StateKey::<CertifiedKey>::new_json("registry ca").load_or_create(context, || {
        // OpenSSL treats a certificate as self-signed if its subject equals its issuer, so the names must differ.
        CertifiedKey::generate_ca(&format!("The authority of {}", format_hostname(context.get_layout())))
    })
}

fn load_or_create_password(context: &dyn RenderContext) -> Result<String> {
    StateKey::new_text(PASSWORD_KEY).load_or_create(context, || Ok(kprov_pki::generate_password()))
}
