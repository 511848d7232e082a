//! Keys and certificates. They are generated on the host, since an emulated guest takes seconds for each.

use std::sync::Arc;

use kprov_core::guest::GuestFile;
use kprov_core::{Context, Error, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

/// The lifetime of CAs and server certificates.
pub const TEN_YEARS: Duration = Duration::days(3650);
/// The default of Apache's `htpasswd`.
const BCRYPT_COST: u32 = 5;

/// A certificate and its private key, which is ECDSA on P-256.
#[derive(Clone, Serialize, Deserialize)]
pub struct CertifiedKey {
    /// The certificate, in PEM.
    pub certificate: String,
    /// The private key, in PEM.
    pub key: String,
}

impl CertifiedKey {
    /// Generates a self-signed certificate authority.
    pub fn generate_ca(common_name: &str) -> Result<Self> {
        let mut params = build_params(common_name, Vec::new(), TEN_YEARS)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        issue_certificate(&params, None)
    }

    /// Generates a client certificate for a Kubernetes user in one group.
    pub fn generate_client(ca: &Self, user: &str, group: &str, lifetime: Duration) -> Result<Self> {
        let mut params = build_params(user, Vec::new(), lifetime)?;
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        issue_certificate(&params, Some(ca))
    }

    /// Generates a server certificate for `names`, which must not be empty. Without `ca`, it is self-signed.
    pub fn generate_server(ca: Option<&Self>, names: &[&str]) -> Result<Self> {
        let alternative_names = names.iter().map(|name| (*name).to_owned()).collect();
        let mut params = build_params(names[0], alternative_names, TEN_YEARS)?;
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        issue_certificate(&params, ca)
    }

    /// Returns the files `<stem>.crt` and `<stem>.key`.
    pub fn to_files(&self, stem: &str) -> [GuestFile; 2] {
        [
            GuestFile::secret(format!("{stem}.crt"), &self.certificate),
            GuestFile::secret(format!("{stem}.key"), &self.key),
        ]
    }
}

impl std::fmt::Debug for CertifiedKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CertifiedKey").finish_non_exhaustive()
    }
}

/// Returns kprov's TLS cryptography, and makes it the process's default for libraries that take none.
pub fn install_tls_provider() -> Arc<CryptoProvider> {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc"
    )]
    let provider = rustls::crypto::ring::default_provider();
    // This fails only if a default is already installed.
    provider.clone().install_default().ok();
    provider.into()
}

/// Generates 96 random bits in hex, which needs no quoting anywhere.
pub fn generate_password() -> String {
    hex::encode(kprov_core::id::random::<12>())
}

/// Formats a line of an htpasswd file. The hash has the prefix `$2y$`, since OpenShift does not read `$2b$`.
pub fn format_htpasswd_line(user: &str, password: &str, salt: [u8; 16]) -> Result<String> {
    let hash =
        bcrypt::hash_with_salt(password, BCRYPT_COST, salt).map_err(|error| Error::bad_input(error.to_string()))?;
    Ok(format!("{user}:{}\n", hash.format_for_version(bcrypt::Version::TwoY)))
}

/// Generates a private key without a certificate, in PEM.
pub fn generate_signing_key() -> Result<String> {
    Ok(generate_key_pair().context("generating a key")?.serialize_pem())
}

/// Returns the files `<stem>.key` and `<stem>.pub` of a key from [`generate_signing_key`].
pub fn render_signing_key_files(private_key: &str, stem: &str) -> Result<[GuestFile; 2]> {
    let public_key = KeyPair::from_pem(private_key)
        .context("parsing a signing key")?
        .public_key_pem();
    Ok([
        GuestFile::secret(format!("{stem}.key"), private_key),
        GuestFile::secret(format!("{stem}.pub"), public_key),
    ])
}

/// An API server verifies a client's certificate on every request, and Go is many times slower on rcgen's default P-384.
fn generate_key_pair() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn build_params(common_name: &str, alternative_names: Vec<String>, lifetime: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(alternative_names).context("setting a certificate's names")?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.key_usages.push(KeyUsagePurpose::DigitalSignature);
    // A guest's clock may be behind by a time zone's offset.
    params.not_before = OffsetDateTime::now_utc() - Duration::DAY;
    params.not_after = OffsetDateTime::now_utc() + lifetime;
    Ok(params)
}

fn issue_certificate(params: &CertificateParams, ca: Option<&CertifiedKey>) -> Result<CertifiedKey> {
    let issue = || -> Result<CertifiedKey, rcgen::Error> {
        let key = generate_key_pair()?;
        let certificate = match ca {
            None => params.self_signed(&key)?,
            Some(ca) => {
                let issuer = Issuer::from_ca_cert_pem(&ca.certificate, KeyPair::from_pem(&ca.key)?)?;
                let mut params = params.clone();
                params.use_authority_key_identifier_extension = true;
                params.signed_by(&key, &issuer)?
            }
        };
        Ok(CertifiedKey {
            certificate: certificate.pem(),
            key: key.serialize_pem(),
        })
    };
    issue().context("issuing a certificate")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_use_p256() {
        let key = KeyPair::from_pem(&CertifiedKey::generate_ca("ca").unwrap().key).unwrap();
        assert_eq!(key.algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
    }
}
