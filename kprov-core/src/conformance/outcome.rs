//! The result type of a rule, and the assertions that fail or skip it.

use std::fmt::Debug;

use crate::{Error, ErrorKind, Result};

pub(super) type RuleOutcome<T = ()> = Result<T, RuleError>;

pub(super) enum RuleError {
    Skipped(String),
    Failed(Error),
}

impl From<Error> for RuleError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Fails the rule with a formatted message, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::failed(format!($($message)+)).into());
        }
    };
}
pub(super) use require;

/// Skips the rule if the backend lacks a capability.
pub(super) fn require_capability(is_supported: bool, capability: &str) -> RuleOutcome {
    if is_supported {
        Ok(())
    } else {
        Err(RuleError::Skipped(format!("no capability `{capability}`")))
    }
}

/// Fails the rule unless the call failed with this kind.
pub(super) fn expect_error<T: Debug>(result: Result<T>, kind: ErrorKind, call: &str) -> RuleOutcome {
    match result {
        Err(error) if error.kind == kind => Ok(()),
        Err(error) => {
            let context = format!("{call} must return {kind:?}, but returned {:?}", error.kind);
            Err(error.during(context).into())
        }
        Ok(value) => Err(Error::failed(format!("{call} must return {kind:?}, but returned Ok({value:?})")).into()),
    }
}

/// Maps an error of `kind`, which the contract allows, to `None`.
pub(super) fn allow_error<T>(kind: ErrorKind, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == kind => Ok(None),
        other => other.map(Some),
    }
}

/// Returns the value of a hook call. Skips the rule if the fixture does not implement `hook`.
pub(super) fn require_hook<T>(result: Result<T>, hook: &str) -> RuleOutcome<T> {
    let value =
        allow_error(ErrorKind::Unsupported, result).map_err(|error| error.during(format_args!("the hook {hook}")))?;
    value.ok_or_else(|| RuleError::Skipped(format!("no hook {hook}")))
}
