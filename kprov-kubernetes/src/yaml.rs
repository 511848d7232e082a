//! Other programs' YAML, parsed as Kubernetes parses it.

use kprov_core::{Error, Result};
use serde_json::Value;

/// Parses every document that is not empty. An error quotes no line, since a line may contain a secret.
pub fn parse_documents(text: &str) -> Result<Vec<Value>> {
    // The CRDs of one chart can have a million nodes.
    let budget =
        serde_saphyr::budget! { max_nodes: 5_000_000, max_events: 10_000_000, max_documents: 10_000, max_depth: 100 };
    let options = serde_saphyr::options! { budget: budget, legacy_octal_numbers: true, with_snippet: false };
    let documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| Error::bad_input(error.to_string()))?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

/// Parses the first document that is not empty. Returns `null` if there is none.
pub fn parse_document(text: &str) -> Result<Value> {
    Ok(parse_documents(text)?.into_iter().next().unwrap_or_default())
}
