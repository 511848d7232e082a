//! The CertificateSigningRequests of kubelets.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::json;

use crate::kubelet::NodeIdentity;
use crate::polling::poll_until;
use crate::{ApiClient, build_object};

const CSR_KIND: &str = "certificates.k8s.io/v1/CertificateSigningRequest";
const NODE_BOOTSTRAPPER: &str = "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";
const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// The fields of a CertificateSigningRequest. A test changes one of them to make a request that must not be approved.
#[derive(Clone)]
pub struct SigningRequest {
    pub signer_name: &'static str,
    pub requester: String,
    pub common_name: String,
    pub organization: &'static str,
    pub alternative_names: Vec<String>,
    pub usage: &'static str,
}

impl SigningRequest {
    /// Builds the request for the client certificate of `node`'s kubelet.
    pub fn build_client_request(node: &NodeIdentity) -> Self {
        Self {
            signer_name: "kubernetes.io/kube-apiserver-client-kubelet",
            requester: NODE_BOOTSTRAPPER.to_owned(),
            common_name: format!("system:node:{}", node.name),
            organization: "system:nodes",
            alternative_names: Vec::new(),
            usage: "client auth",
        }
    }

    /// Builds the request for the serving certificate of `node`'s kubelet.
    pub fn build_serving_request(node: &NodeIdentity) -> Self {
        let client_request = Self::build_client_request(node);
        Self {
            signer_name: "kubernetes.io/kubelet-serving",
            requester: client_request.common_name.clone(),
            alternative_names: vec![node.name.clone(), node.address.clone()],
            usage: "server auth",
            ..client_request
        }
    }

    /// Creates the CertificateSigningRequest `name`, by impersonating the requester.
    pub fn submit_as(&self, api: &ApiClient, name: &str) {
        let binding = json!({
            "roleRef": { "apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": "system:node-bootstrapper" },
            "subjects": [{ "apiGroup": RBAC_GROUP, "kind": "Group", "name": "system:authenticated" }],
        });
        api.apply_fields(&format!("{RBAC_GROUP}/v1/ClusterRoleBinding requesters"), binding);
        let mut requester_api = api.clone().with_header("Impersonate-User", &self.requester);
        // The API server derives a service account's groups from its name, but not a node's.
        if self.requester.starts_with("system:node:") {
            requester_api = requester_api.with_header("Impersonate-Group", "system:nodes");
        }
        let spec = json!({
            "request": STANDARD.encode(self.generate_pem()),
            "signerName": self.signer_name,
            "usages": ["digital signature", self.usage],
        });
        let request = build_object(&format!("{CSR_KIND} {name}"), json!({ "spec": spec }));
        poll_until(&format!("the creation of CertificateSigningRequest {name}"), || {
            requester_api.create_object(&request).is_ok()
        });
    }

    fn generate_pem(&self) -> String {
        let mut subject = DistinguishedName::new();
        subject.push(DnType::OrganizationName, self.organization);
        subject.push(DnType::CommonName, &self.common_name);
        let mut params = CertificateParams::new(self.alternative_names.clone()).expect("the names are valid");
        params.distinguished_name = subject;
        let key = KeyPair::generate().expect("a key can be generated");
        let request = params.serialize_request(&key).expect("the request can be signed");
        request.pem().expect("the request can be encoded")
    }
}

/// Returns whether the CertificateSigningRequest `name`, which must exist, is Approved.
pub fn is_approved(api: &ApiClient, name: &str) -> bool {
    let request = api.get_object(&format!("{CSR_KIND} {name}"));
    assert!(!request.is_null(), "CertificateSigningRequest {name} does not exist");
    request["status"]["conditions"][0]["type"] == "Approved"
}
