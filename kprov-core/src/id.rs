//! Identifiers of clusters and images.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Error, Result};

/// Returns `N` bytes from the operating system's random number generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system supplies random bytes");
    bytes
}

/// Returns the hex-encoded SHA-256 digest of `bytes`.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Implements `Serialize` and `Deserialize` through `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

macro_rules! hex_id {
    ($(#[$doc:meta])* $name:ident, $description:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name([u8; 16]);

        impl $name {
            /// Returns the first 8 of the 32 hex digits, for display and short names. They do not prove ownership.
            pub fn short(&self) -> String {
                hex::encode(&self.0[..4])
            }
        }

        impl Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&hex::encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let mut bytes = [0; 16];
                if hex::decode_to_slice(text, &mut bytes).is_err() {
                    let message = format!("`{text}` is not {}: expected 32 hex digits", $description);
                    return Err(Error::bad_input(message));
                }
                Ok(Self(bytes))
            }
        }

        serde_as_text!($name);
    };
}

hex_id!(
    /// The random id in the owner tag of every resource of a cluster. It is the only proof of ownership.
    ClusterId,
    "a cluster id"
);

hex_id!(
    /// The digest of all inputs of an image.
    ImageId,
    "an image id"
);

impl ClusterId {
    /// Generates a new id.
    pub fn random() -> Self {
        Self(random())
    }

    /// Derives 16 pseudorandom bytes deterministically from this id, `purpose` and `name`.
    pub fn derive(&self, purpose: &str, name: &str) -> [u8; 16] {
        ImageId::of(&(self, purpose, name)).0
    }

    /// Derives the UUID of `machine`. It is known before the machine is created, so a repeated call finds the machine,
    /// and a manual copy has a different UUID.
    pub fn machine_uuid(&self, machine: &str) -> uuid::Uuid {
        uuid::Builder::from_random_bytes(self.derive("uuid", machine)).into_uuid()
    }
}

impl ImageId {
    /// Computes the id from the JSON encoding of `inputs`.
    pub fn of(inputs: &impl Serialize) -> Self {
        let json = serde_json::to_vec(inputs).expect("inputs are plain data");
        let digest = Sha256::digest(json);
        Self(std::array::from_fn(|index| digest[index]))
    }
}

/// The cluster that a resource belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Owner {
    /// The cluster's unique id.
    pub id: ClusterId,
    /// The cluster's name, for display. It is not unique.
    pub name: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Machines of existing clusters are found by these values.
    #[test]
    fn derived_values_never_change() {
        let id: ClusterId = "000102030405060708090a0b0c0d0e0f".parse().unwrap();
        let expected = sha256(r#"["000102030405060708090a0b0c0d0e0f","uuid","lab-worker-1"]"#);
        assert_eq!(hex::encode(id.derive("uuid", "lab-worker-1")), expected[..32]);
        assert_ne!(id.machine_uuid("lab-worker-1"), id.machine_uuid("lab-worker-2"));
    }
}
