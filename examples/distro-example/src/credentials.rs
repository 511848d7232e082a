//! The cluster's CA, and the client certificates that it signs.

use kprov_core::Result;
use kprov_kubernetes::credentials::{
    build_credentials, issue_operator_certificate, load_or_create_admin_certificate, load_or_create_ca,
};
use kprov_model::distro::ApiCredentials;
use kprov_model::storage::ClusterStorage;
use kprov_pki::CertifiedKey;

pub fn load_ca(storage: &dyn ClusterStorage) -> Result<CertifiedKey> {
    load_or_create_ca(storage, "ca", "kubernetes")
}

pub fn issue_operator_credentials(storage: &dyn ClusterStorage) -> Result<ApiCredentials> {
    let ca = load_ca(storage)?;
    Ok(build_credentials(&ca, &issue_operator_certificate(&ca)?))
}

pub fn load_admin_credentials(storage: &dyn ClusterStorage) -> Result<ApiCredentials> {
    let ca = load_ca(storage)?;
    let admin = load_or_create_admin_certificate(storage, &ca, "admin", "kubeadm:cluster-admins")?;
    Ok(build_credentials(&ca, &admin))
}
