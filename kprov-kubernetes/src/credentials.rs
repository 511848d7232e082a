//! Client certificates for a cluster whose CAs kprov stores.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_core::Result;
use kprov_model::distro::ApiCredentials;
use kprov_model::storage::{ClusterStorage, StateKey};
use kprov_pki::{CertifiedKey, TEN_YEARS};
use serde_json::json;

/// Returns the CA that is stored under `key`, and generates it at first use.
pub fn load_or_create_ca(storage: &dyn ClusterStorage, key: &str, common_name: &str) -> Result<CertifiedKey> {
    StateKey::new_json(key).load_or_create(storage, || CertifiedKey::generate_ca(common_name))
}

/// Returns the administrator's stored client certificate, and issues it at first use.
pub fn load_or_create_admin_certificate(
    storage: &dyn ClusterStorage,
    ca: &CertifiedKey,
    user: &str,
    group: &str,
) -> Result<CertifiedKey> {
    StateKey::new_json("admin").load_or_create(storage, || CertifiedKey::generate_client(ca, user, group, TEN_YEARS))
}

/// Issues a short-lived certificate for one command, which needs the API before any role is bound. It is not stored.
pub fn issue_operator_certificate(ca: &CertifiedKey) -> Result<CertifiedKey> {
    CertifiedKey::generate_client(ca, "kprov", "system:masters", time::Duration::DAY)
}

/// Builds credentials that trust `server_ca` and authenticate with `client`.
pub fn build_credentials(server_ca: &CertifiedKey, client: &CertifiedKey) -> ApiCredentials {
    let user = json!({
        "client-certificate-data": STANDARD.encode(&client.certificate),
        "client-key-data": STANDARD.encode(&client.key),
    });
    ApiCredentials {
        ca_certificate: server_ca.certificate.clone(),
        user,
    }
}
