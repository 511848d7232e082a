//! The cluster's CAs, and the certificates that kubeadm does not issue.

use kprov_core::Result;
use kprov_core::guest::GuestFile;
use kprov_kubernetes::credentials::{
    build_credentials, issue_operator_certificate, load_or_create_admin_certificate, load_or_create_ca,
};
use kprov_model::context::RenderContext;
use kprov_model::distro::ApiCredentials;
use kprov_model::layout::{Machine, Role};
use kprov_model::storage::{ClusterStorage, StateKey};
use kprov_pki::{CertifiedKey, generate_signing_key, render_signing_key_files};

use super::paths::SERVING_DIRECTORY;

pub fn load_cluster_ca(storage: &dyn ClusterStorage) -> Result<CertifiedKey> {
    load_or_create_ca(storage, "ca", "kubernetes")
}

pub fn load_etcd_ca(storage: &dyn ClusterStorage) -> Result<CertifiedKey> {
    load_or_create_ca(storage, "etcd-ca", "etcd-ca")
}

/// Unlike those of `system:masters`, the permissions of this group can be revoked.
pub fn load_admin_credentials(storage: &dyn ClusterStorage) -> Result<ApiCredentials> {
    let ca = load_cluster_ca(storage)?;
    let admin = load_or_create_admin_certificate(storage, &ca, "kubernetes-admin", "kubeadm:cluster-admins")?;
    Ok(build_credentials(&ca, &admin))
}

pub fn issue_operator_credentials(storage: &dyn ClusterStorage) -> Result<ApiCredentials> {
    let ca = load_cluster_ca(storage)?;
    Ok(build_credentials(&ca, &issue_operator_certificate(&ca)?))
}

/// Issues a kubelet's first client certificate and key in PEM, so that it need not wait for kube-controller-manager.
/// The kubelet rotates it.
pub fn issue_kubelet_certificate(storage: &dyn ClusterStorage, node: &Machine) -> Result<String> {
    let user = format!("system:node:{}", node.hostname);
    let client = CertifiedKey::generate_client(
        &load_cluster_ca(storage)?,
        &user,
        "system:nodes",
        time::Duration::days(365),
    )?;
    Ok(client.certificate + &client.key)
}

pub fn render_files(context: &dyn RenderContext, node: &Machine) -> Result<Vec<GuestFile>> {
    let ca = load_cluster_ca(context)?;
    let address = context.get_address(node)?.to_string();
    let kubelet = StateKey::new_json(format!("kubelet {} {address}", node.hostname)).load_or_create(context, || {
        CertifiedKey::generate_server(Some(&ca), &[&node.hostname, &address])
    })?;
    let mut files = Vec::from(kubelet.to_files("/var/lib/kubelet/pki/kubelet"));
    if node.role != Role::ControlPlane {
        return Ok(files);
    }
    files.extend(ca.to_files("/etc/kubernetes/pki/ca"));
    let front_proxy_ca = load_or_create_ca(context, "front-proxy-ca", "front-proxy-ca")?;
    files.extend(front_proxy_ca.to_files("/etc/kubernetes/pki/front-proxy-ca"));
    files.extend(load_etcd_ca(context)?.to_files("/etc/kubernetes/pki/etcd/ca"));
    let signing_key = StateKey::new_text("service-accounts").load_or_create(context, generate_signing_key)?;
    files.extend(render_signing_key_files(&signing_key, "/etc/kubernetes/pki/sa")?);
    let serving = StateKey::new_json("serving").load_or_create(context, || {
        CertifiedKey::generate_server(None, &["localhost", "127.0.0.1"])
    })?;
    files.extend(serving.to_files(&format!("{SERVING_DIRECTORY}/tls")));
    Ok(files)
}
