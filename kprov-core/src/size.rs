//! Memory and disk sizes with units.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::id::serde_as_text;
use crate::{Error, Result};

/// A size in whole MiB. Every unit is binary: `4G`, `4GB`, `4Gi` and `4 GiB` are the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(u64);

/// 1 PiB, which keeps every sum of sizes far from overflow.
const MAX_MIB: f64 = (1_u64 << 30) as f64;

impl Size {
    /// Creates a size of `mib` MiB.
    pub const fn from_mib(mib: u64) -> Self {
        Self(mib)
    }

    /// Creates a size of `gib` GiB.
    pub const fn from_gib(gib: u64) -> Self {
        Self(gib * 1024)
    }

    /// Returns the size in MiB.
    pub const fn mib(self) -> u64 {
        self.0
    }

    /// Returns the size in GiB, rounded up.
    pub const fn gib(self) -> u64 {
        self.0.div_ceil(1024)
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let build_error =
            |reason: &str| Error::bad_input(format!("`{text}` {reason}")).fix("write a size such as 512MiB or 4GiB");
        let (number, unit) = text.split_at(
            text.find(|c: char| !c.is_ascii_digit() && c != '.')
                .unwrap_or(text.len()),
        );
        let number: f64 = number.parse().map_err(|_| build_error("is not a size"))?;
        let mib_per_unit = match unit.trim_start().to_ascii_lowercase().as_str() {
            "" => {
                return Err(build_error("has no unit").fix(format!("write {text}MiB or {text}GiB, whichever is meant")));
            }
            "m" | "mb" | "mi" | "mib" => 1.0,
            "g" | "gb" | "gi" | "gib" => 1024.0,
            "t" | "tb" | "ti" | "tib" => 1024.0 * 1024.0,
            _ => return Err(build_error("is not a size in MiB, GiB or TiB")),
        };
        let mib = (number * mib_per_unit).ceil();
        if !(1.0..=MAX_MIB).contains(&mib) {
            return Err(build_error("is not between 1MiB and 1024TiB"));
        }
        Ok(Self(mib as u64))
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_multiple_of(1024) {
            write!(f, "{}GiB", self.gib())
        } else {
            write!(f, "{}MiB", self.0)
        }
    }
}

serde_as_text!(Size);

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "size", "examples": ["4GiB"] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_unit_is_binary() {
        for text in ["4G", "4GB", "4Gi", "4 GiB", "4096M", "4gib", " 4.0g "] {
            assert_eq!(text.parse(), Ok(Size::from_gib(4)), "{text}");
        }
    }

    #[test]
    fn invalid_sizes_are_rejected() {
        for text in ["4096", "", "G", "-1G", "0G", "4,5G", "4KiB", "1e9G", "99999999999T"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
