//! Which CertificateSigningRequests come from this cluster's machines.
//!
//! The checks are those of OpenShift's machine approver, with the layout instead of Machine objects.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::prelude::{AttributeTypeAndValue, FromDer};

const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";
const BOOTSTRAPPER_USER: &str = "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";
const BOOTSTRAPPER_GROUPS: [&str; 3] = [
    "system:serviceaccounts",
    "system:serviceaccounts:openshift-machine-config-operator",
    "system:authenticated",
];
/// The allowed difference between the clocks of the host and the API server.
const MAX_CLOCK_SKEW_SECONDS: i64 = 300;
/// A kubelet repeats an unanswered request every 15 minutes.
const MAX_AGE_SECONDS: i64 = 2 * 3600;

/// The error is the reason not to approve a request.
type Validation = Result<(), &'static str>;

/// A machine that should be a node.
pub struct Candidate {
    pub hostname: String,
    /// The host name, alone and with each of its domains.
    pub dns_names: [String; 3],
    pub address: Ipv4Addr,
    /// A Unix time.
    pub created_at: Option<i64>,
    pub has_node: bool,
}

/// `now` is a Unix time.
pub fn validate_csr(request: &CertificateSigningRequest, candidates: &[Candidate], now: i64) -> Validation {
    let spec = &request.spec;
    let (_, pem) = x509_parser::pem::parse_x509_pem(&spec.request.0).map_err(|_| "spec.request is not PEM")?;
    let (_, parsed) = X509CertificationRequest::from_der(&pem.contents).map_err(|_| "spec.request is not PKCS #10")?;
    let subject = &parsed.certification_request_info.subject;
    let common_name = get_only_value(subject.iter_common_name()).ok_or("the subject needs exactly one common name")?;
    let organization = get_only_value(subject.iter_organization());
    require(
        organization == Some("system:nodes"),
        "the subject's only organization must be system:nodes",
    )?;
    let candidate = candidates
        .iter()
        .find(|candidate| common_name.strip_prefix("system:node:") == Some(&candidate.hostname))
        .ok_or("the common name matches no machine")?;

    let mut alternative_names = Vec::new();
    for extension in parsed.requested_extensions().into_iter().flatten() {
        require(extension.error().is_none(), "an extension is malformed")?;
        if let ParsedExtension::SubjectAlternativeName(names) = extension {
            alternative_names.extend(&names.general_names);
        }
    }
    match spec.signer_name.as_str() {
        CLIENT_SIGNER => {
            require(
                alternative_names.is_empty(),
                "a client certificate must have no subject alternative names",
            )?;
            validate_client_request(request, candidate, now)
        }
        SERVING_SIGNER => {
            require(
                spec.username.as_deref() == Some(common_name),
                "the requester is not that node",
            )?;
            validate_serving_request(spec, candidate, &alternative_names)
        }
        _ => Err("spec.signerName is not a kubelet signer"),
    }
}

fn validate_client_request(request: &CertificateSigningRequest, candidate: &Candidate, now: i64) -> Validation {
    let spec = &request.spec;
    let is_bootstrapper =
        spec.username.as_deref() == Some(BOOTSTRAPPER_USER) && collect_set(&spec.groups) == BOOTSTRAPPER_GROUPS.into();
    require(is_bootstrapper, "the requester is not the node bootstrapper")?;
    require(
        has_only_usage(spec, "client auth"),
        "spec.usages are not those of a client",
    )?;
    require(!candidate.has_node, "the Node already exists")?;
    let requested_at = request
        .metadata
        .creation_timestamp
        .as_ref()
        .map_or(0, |time| time.0.as_second());
    let is_after_creation = candidate
        .created_at
        .is_some_and(|created_at| requested_at >= created_at - MAX_CLOCK_SKEW_SECONDS);
    require(is_after_creation, "the request is older than the machine")?;
    require(requested_at >= now - MAX_AGE_SECONDS, "the request is stale")
}

fn validate_serving_request(
    spec: &CertificateSigningRequestSpec,
    candidate: &Candidate,
    alternative_names: &[&GeneralName<'_>],
) -> Validation {
    let is_node = collect_set(&spec.groups).is_superset(&["system:nodes", "system:authenticated"].into());
    require(is_node, "the requester is not in the nodes' groups")?;
    require(
        has_only_usage(spec, "server auth"),
        "spec.usages are not those of a server",
    )?;
    require(candidate.has_node, "the Node does not exist")?;
    let belongs_to_machine = |name: &&GeneralName<'_>| match name {
        GeneralName::DNSName(name) => candidate
            .dns_names
            .iter()
            .any(|allowed| allowed.eq_ignore_ascii_case(name)),
        GeneralName::IPAddress(address) => *address == candidate.address.octets(),
        _ => false,
    };
    require(
        alternative_names.iter().all(belongs_to_machine),
        "a subject alternative name is not the machine's",
    )
}

/// Returns whether the usages are `usage` and `digital signature`, with or without `key encipherment`.
fn has_only_usage(spec: &CertificateSigningRequestSpec, usage: &str) -> bool {
    let mut usages = collect_set(&spec.usages);
    usages.remove("key encipherment");
    usages == ["digital signature", usage].into()
}

fn require(condition: bool, reason: &'static str) -> Validation {
    if condition { Ok(()) } else { Err(reason) }
}

fn get_only_value<'a>(mut values: impl Iterator<Item = &'a AttributeTypeAndValue<'a>>) -> Option<&'a str> {
    match (values.next(), values.next()) {
        (Some(value), None) => value.as_str().ok(),
        _ => None,
    }
}

fn collect_set(list: &Option<Vec<String>>) -> BTreeSet<&str> {
    list.iter().flatten().map(String::as_str).collect()
}
