//! TLS certificate verification.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use kprov_core::{Context, Error, ErrorKind, Result};
use parking_lot::Mutex;
use ring::digest::{self, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trust {
    System,
    /// PEM files.
    CaFiles(Vec<PathBuf>),
    Pinned(Thumbprint),
    Insecure,
}

/// The SHA-1 or SHA-256 of a certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thumbprint(Vec<u8>);

impl Thumbprint {
    pub fn sha1(certificate: &[u8]) -> Self {
        Self(digest::digest(&SHA1_FOR_LEGACY_USE_ONLY, certificate).as_ref().to_vec())
    }

    pub fn sha256(certificate: &[u8]) -> Self {
        Self(digest::digest(&SHA256, certificate).as_ref().to_vec())
    }

    fn matches(&self, certificate: &[u8]) -> bool {
        [Self::sha256(certificate), Self::sha1(certificate)].contains(self)
    }
}

impl FromStr for Thumbprint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match hex::decode(text.replace([':', ' '], "")) {
            Ok(bytes) if matches!(bytes.len(), 20 | 32) => Ok(Self(bytes)),
            _ => Err(
                Error::bad_input(format!("`{text}` is not a SHA-256 or SHA-1 thumbprint"))
                    .fix("remove `thumbprint` for one run, and kprov prints the server's thumbprint"),
            ),
        }
    }
}

impl Display for Thumbprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .0
                .iter()
                .map(|byte| format!("{byte:02X}"))
                .collect::<Vec<String>>()
                .join(":"),
        )
    }
}

/// Applies a [`Trust`], and records the last certificate with its verification error.
#[derive(Debug)]
pub struct Verifier {
    trust: Trust,
    chain_verifier: Option<Arc<dyn ServerCertVerifier>>,
    crypto: Arc<CryptoProvider>,
    last_certificate: Mutex<Option<(CertificateDer<'static>, Option<rustls::Error>)>>,
}

impl Verifier {
    pub fn new(trust: Trust) -> Result<Arc<Self>> {
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc"
        )]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let chain_verifier: Option<Arc<dyn ServerCertVerifier>> = match &trust {
            // On a host without root certificates every issuer is unknown, and the error still shows the thumbprint.
            Trust::System => rustls_platform_verifier::Verifier::new(crypto.clone())
                .ok()
                .map(|verifier| Arc::new(verifier) as _),
            Trust::CaFiles(files) => {
                let builder = WebPkiServerVerifier::builder_with_provider(load_roots(files)?.into(), crypto.clone());
                Some(builder.build().context("reading the CA certificates")?)
            }
            Trust::Pinned(_) | Trust::Insecure => None,
        };
        Ok(Arc::new(Self {
            trust,
            chain_verifier,
            crypto,
            last_certificate: Mutex::default(),
        }))
    }

    pub fn config(self: &Arc<Self>) -> Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(self.crypto.clone());
        let builder = builder
            .with_safe_default_protocol_versions()
            .context("setting up TLS")?;
        Ok(builder
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_no_client_auth())
    }

    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    /// The last certificate, if it was accepted.
    pub fn accepted(&self) -> Option<CertificateDer<'static>> {
        self.last_certificate
            .lock()
            .clone()
            .filter(|(_, error)| error.is_none())
            .map(|(certificate, _)| certificate)
    }

    /// Why the last certificate was rejected, if it was.
    pub fn take_rejection(&self, server: &str) -> Option<Error> {
        let (certificate, error) = self.last_certificate.lock().take_if(|(_, error)| error.is_some())?;
        let reason = match (&self.trust, error?) {
            (Trust::Pinned(_), _) => "its thumbprint differs from the pinned one".to_owned(),
            (_, rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
                "its issuer is not a trusted CA".to_owned()
            }
            (_, error) => error.to_string(),
        };
        let thumbprint = Thumbprint::sha256(&certificate);
        Some(
            Error::bad_input(format!("the certificate of {server} is not trusted: {reason}")).fix(format!(
                "check that the certificate's SHA-256 thumbprint is {thumbprint}, and pin it with `thumbprint` or \
             VSPHERE_TLS_THUMBPRINT; or set its CA with `ca` or GOVC_TLS_CA_CERTS"
            )),
        )
    }
}

fn load_roots(files: &[PathBuf]) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for file in files {
        let certificates = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let certificates = certificates.context(format_args!("reading {}", file.display()));
        let certificates = certificates.map_err(|error| error.with_kind(ErrorKind::BadInput).at(["ca"]))?;
        if roots.add_parsable_certificates(certificates).0 == 0 {
            return Err(Error::bad_input(format!("{} contains no PEM certificate", file.display())).at(["ca"]));
        }
    }
    Ok(roots)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let result = match (&self.trust, &self.chain_verifier) {
            (Trust::Insecure, _) => Ok(ServerCertVerified::assertion()),
            (Trust::Pinned(pin), _) if pin.matches(certificate) => Ok(ServerCertVerified::assertion()),
            (_, Some(chain_verifier)) => {
                chain_verifier.verify_server_cert(certificate, intermediates, server, ocsp, now)
            }
            (_, None) => Err(CertificateError::UnknownIssuer.into()),
        };
        *self.last_certificate.lock() = Some((certificate.clone().into_owned(), result.as_ref().err().cloned()));
        result
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.trust == Trust::Insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.crypto.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.trust == Trust::Insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.crypto.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.crypto.signature_verification_algorithms.supported_schemes()
    }
}
