//! Reads the CA certificates of `trusted_cas`.

use std::path::Path;

use kprov_core::{Context, Error, Result};
use pem::{EncodeConfig, LineEnding, Pem};

use crate::document::read_bytes;

const CERTIFICATE_TAG: &str = "CERTIFICATE";
const FIX: &str = "specify a file with the CA's X.509 certificate, in PEM as UTF-8 or in DER";

/// Returns whether `text` is PEM instead of a path.
pub fn is_pem(text: &str) -> bool {
    text.contains("-----BEGIN")
}

/// Returns the certificates in the file `path`, as canonical PEM.
pub fn read_certificates(path: &Path) -> Result<String> {
    normalize_certificates(&read_bytes(path)?).context(path.display())
}

/// Converts PEM or DER to canonical PEM. No error quotes `content`, which may have a private key.
pub fn normalize_certificates(content: &[u8]) -> Result<String> {
    if is_certificate(content) {
        return Ok(encode_block(&Pem::new(CERTIFICATE_TAG, content)));
    }
    let blocks = pem::parse_many(content).map_err(|_| Error::bad_input("a PEM block is malformed").fix(FIX))?;
    if blocks.iter().any(|block| block.tag().contains("PRIVATE KEY")) {
        return Err(Error::bad_input("expected only certificates, found a private key").fix(FIX));
    }
    if blocks.is_empty() {
        return Err(Error::bad_input("found no certificate").fix(FIX));
    }
    // The parser skips a block that has no end line.
    if blocks.len() != String::from_utf8_lossy(content).matches("-----BEGIN").count() {
        return Err(Error::bad_input("a PEM block is truncated").fix(FIX));
    }
    let is_valid = |block: &Pem| block.tag() == CERTIFICATE_TAG && is_certificate(block.contents());
    if let Some(index) = blocks.iter().position(|block| !is_valid(block)) {
        return Err(Error::bad_input(format!("PEM block {} is not an X.509 certificate", index + 1)).fix(FIX));
    }
    Ok(blocks.iter().map(encode_block).collect())
}

/// Splits canonical PEM into its blocks.
pub fn split_certificates(text: &str) -> impl Iterator<Item = String> {
    text.split_inclusive("-----END CERTIFICATE-----\n").map(str::to_owned)
}

fn is_certificate(der: &[u8]) -> bool {
    x509_parser::parse_x509_certificate(der).is_ok_and(|(remainder, _)| remainder.is_empty())
}

fn encode_block(block: &Pem) -> String {
    pem::encode_config(block, EncodeConfig::new().set_line_ending(LineEnding::LF))
}
