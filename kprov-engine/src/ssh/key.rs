//! SSH keys.

use serde::{Deserialize, Serialize};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};

/// An Ed25519 key, stored as its seed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SshKey(#[serde(with = "hex")] [u8; 32]);

impl SshKey {
    /// Generates a random key.
    pub fn generate() -> Self {
        Self(kprov_core::id::random())
    }

    /// Encodes the private key in OpenSSH's format. The result is deterministic.
    pub fn to_private_openssh(&self) -> String {
        self.to_private_key()
            .to_openssh(LineEnding::LF)
            .expect("an Ed25519 key can be encoded")
            .to_string()
    }

    /// Encodes the public key as a line of `authorized_keys`.
    pub fn to_public_openssh(&self) -> String {
        self.to_private_key()
            .public_key()
            .to_openssh()
            .expect("an Ed25519 key can be encoded")
    }

    fn to_private_key(&self) -> PrivateKey {
        Ed25519Keypair::from_seed(&self.0).into()
    }
}
