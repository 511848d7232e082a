//! JSON files that have a `format` number.

use std::path::Path;

use kprov_core::{Context, Error, Result, fs};
use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Deserialize)]
struct Header {
    format: u64,
}

/// Reads the file at `path`, if it exists. A file whose format is not `format` is an `Unsupported` error.
pub fn load_versioned<T: DeserializeOwned>(path: &Path, format: u64) -> Result<Option<T>> {
    let operation = format!("reading {}", path.display());
    let json = fs::if_present(std::fs::read(path)).context(&operation)?;
    json.map(|json| parse_versioned(&json, format))
        .transpose()
        .context(&operation)
}

fn parse_versioned<T: DeserializeOwned>(json: &[u8], format: u64) -> Result<T> {
    let header: Header = serde_json::from_slice(json).context("the file is damaged")?;
    if header.format != format {
        let message = format!(
            "the file has format {}, and this kprov reads format {format}",
            header.format
        );
        return Err(Error::unsupported(message).fix("upgrade kprov"));
    }
    serde_json::from_slice(json).context("the file is damaged")
}
