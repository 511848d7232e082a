//! The CAs that kprov gives the first server, and the tokens that pin them.

use kprov_core::Result;
use kprov_core::guest::GuestFile;
use kprov_core::id::{random, sha256};
use kprov_kubernetes::credentials::{
    build_credentials, issue_operator_certificate, load_or_create_admin_certificate, load_or_create_ca,
};
use kprov_model::distro::ApiCredentials;
use kprov_model::layout::Role;
use kprov_model::storage::{ClusterStorage, StateKey};
use kprov_pki::CertifiedKey;

const SERVER_CA: &str = "server-ca";
const CLIENT_CA: &str = "client-ca";
const CA_NAMES: [&str; 5] = [
    SERVER_CA,
    CLIENT_CA,
    "request-header-ca",
    "etcd/peer-ca",
    "etcd/server-ca",
];

fn load_ca(storage: &dyn ClusterStorage, name: &str) -> Result<CertifiedKey> {
    load_or_create_ca(storage, name, &format!("rke2-{}", name.replace('/', "-")))
}

/// RKE2 reads these files at its first start, and from then on stores the CAs in etcd.
pub fn render_ca_files(storage: &dyn ClusterStorage) -> Result<Vec<GuestFile>> {
    let mut files = Vec::new();
    for name in CA_NAMES {
        files.extend(load_ca(storage, name)?.to_files(&format!("/var/lib/rancher/rke2/server/tls/{name}")));
    }
    Ok(files)
}

/// Returns the secret part of the token for `role`. A server cannot join with the agents' token.
pub fn load_token_password(storage: &dyn ClusterStorage, role: Role) -> Result<String> {
    StateKey::new_text(format!("{role} token")).load_or_create(storage, || Ok(hex::encode(random::<32>())))
}

/// Formats the token in the secure format, with which a node trusts only servers of this cluster's CA.
pub fn format_token(storage: &dyn ClusterStorage, role: Role) -> Result<String> {
    let user = if role == Role::ControlPlane { "server" } else { "node" };
    let ca_hash = sha256(load_ca(storage, SERVER_CA)?.certificate);
    Ok(format!("K10{ca_hash}::{user}:{}", load_token_password(storage, role)?))
}

pub fn load_admin_credentials(storage: &dyn ClusterStorage) -> Result<ApiCredentials> {
    let admin =
        load_or_create_admin_certificate(storage, &load_ca(storage, CLIENT_CA)?, "system:admin", "system:masters")?;
    Ok(build_credentials(&load_ca(storage, SERVER_CA)?, &admin))
}

pub fn issue_operator_credentials(storage: &dyn ClusterStorage) -> Result<ApiCredentials> {
    let operator = issue_operator_certificate(&load_ca(storage, CLIENT_CA)?)?;
    Ok(build_credentials(&load_ca(storage, SERVER_CA)?, &operator))
}
