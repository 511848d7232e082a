//! The messages that cross the boundary.
//!
//! A plug-in rejects a request with an unknown field, since ignoring the field would give a wrong result. The host
//! ignores unknown fields in a reply.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::abi::CallId;
use crate::provider::{Capabilities, Config};
use crate::{Context, Error, Result};

/// The id of the request that created the provider.
pub(super) type ProviderId = CallId;

/// All but `Call` are answered before `submit` returns.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Request {
    About,
    Configure(Config),
    Call {
        provider: ProviderId,
        method: String,
        arguments: Value,
    },
    /// Cancels a call by dropping its future.
    Cancel(CallId),
    /// Drops a provider.
    Release(ProviderId),
}

pub(super) type Reply = Result<Value>;

/// The reply to [`Request::Configure`].
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Configured {
    pub provider: ProviderId,
    pub capabilities: Capabilities,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Notice {
    Log {
        level: String,
        message: String,
    },
    Note(String),
    Bytes {
        what: String,
        done: u64,
        total: Option<u64>,
    },
}

pub(super) fn to_value(message: impl Serialize) -> Result<Value> {
    serde_json::to_value(message).context("writing a message between kprov and a plug-in")
}

pub(super) fn to_bytes(message: impl Serialize) -> Result<Vec<u8>> {
    Ok(to_value(message)?.to_string().into_bytes())
}

/// Decodes a request, or its arguments, within the plug-in.
pub(super) fn decode_request<T: DeserializeOwned>(request: Value) -> Result<T> {
    serde_json::from_value(request)
        .map_err(|error| build_outdated_error(&format!("cannot read kprov's request: {error}")))
}

pub(super) fn build_outdated_error(symptom: &str) -> Error {
    Error::unsupported(format!("the plug-in {symptom}"))
        .fix("install a version of the plug-in that is compatible with this kprov")
}
