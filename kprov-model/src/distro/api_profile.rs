//! What a Kubernetes client needs to know of a distro's clusters.

use std::fmt;

use kprov_core::Result;
use serde_json::Value;

use crate::storage::ClusterStorage;

/// Loads or issues credentials from a cluster's stored CAs.
pub type CredentialsFn = fn(&dyn ClusterStorage) -> Result<ApiCredentials>;

/// The trust root and the identity for a connection to the API server.
#[derive(Clone)]
pub struct ApiCredentials {
    /// The CA that signed the API server's certificate, in PEM.
    pub ca_certificate: String,
    /// The `user` object of a kubeconfig.
    pub user: Value,
}

impl fmt::Debug for ApiCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiCredentials").finish_non_exhaustive()
    }
}

/// How to authenticate to a cluster, and how to smoke-test it.
#[derive(Clone, Debug)]
pub struct ApiProfile {
    /// kprov's own credentials, which must work before any role is bound.
    pub operator_credentials: CredentialsFn,
    /// The credentials in the user's kubeconfig.
    pub admin_credentials: CredentialsFn,
    /// The namespace of the cluster's DNS pods.
    pub dns_namespace: &'static str,
    /// The label selector of the cluster's DNS pods.
    pub dns_selector: &'static str,
    /// A BusyBox image that every node has or can pull.
    pub smoke_test_image: String,
}

impl ApiProfile {
    /// Creates the profile of a cluster that runs CoreDNS in `kube-system`.
    pub fn new(operator_credentials: CredentialsFn, admin_credentials: CredentialsFn, smoke_test_image: &str) -> Self {
        Self {
            operator_credentials,
            admin_credentials,
            dns_namespace: "kube-system",
            dns_selector: "k8s-app=kube-dns",
            smoke_test_image: smoke_test_image.to_owned(),
        }
    }
}
