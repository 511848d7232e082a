//! The error type of all kprov crates.

use std::fmt::{self, Display};
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::secret::mask_url_credentials;

/// A result whose default error type is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an error, which determines retries and the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The user's input is invalid, and nothing has changed. The CLI exits with 2.
    BadInput,
    /// The server confirmed that the resource does not exist.
    NotFound,
    /// The operation conflicts with an existing resource, such as one that kprov does not own.
    Conflict,
    /// The backend or plug-in does not implement the operation.
    Unsupported,
    /// The connection failed or the response was lost. The call may have taken effect, and is safe to retry.
    Unavailable,
    /// A wait exceeded its timeout.
    Timeout,
    /// Any other failure, including a kind that this version does not know.
    #[serde(other)]
    Failed,
}

/// An error with a kind, a message, and optional command output and help text. URL credentials are masked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error(Box<Report>);

/// The fields of an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The category of the error.
    pub kind: ErrorKind,
    /// The description of the failure, preceded by its context.
    pub message: String,
    /// The key path of the invalid setting.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<String>,
    /// A command's output, a console's tail or an excerpt of a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The help text, which tells the user how to resolve the error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

/// The number of lines that [`Error::output`] keeps.
const MAX_OUTPUT_LINES: usize = 30;
const IMMUTABLE_FIX: &str = "revert the change, or recreate the cluster with `kprov down` and `kprov up`";

impl Error {
    /// Creates an error of the given `kind`.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = mask_url_credentials(&message.into());
        Self(Box::new(Report {
            kind,
            message,
            key: Vec::new(),
            output: None,
            fix: None,
        }))
    }

    /// Creates an [`ErrorKind::BadInput`] error.
    pub fn bad_input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadInput, message)
    }

    /// Creates an [`ErrorKind::NotFound`] error.
    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    /// Creates an [`ErrorKind::Conflict`] error.
    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    /// Creates an [`ErrorKind::Unsupported`] error.
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// Creates an [`ErrorKind::Unavailable`] error.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// Creates an [`ErrorKind::Failed`] error.
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// Creates the error for a changed setting that an existing cluster cannot adopt. Name its key with [`Error::at`].
    pub fn immutable_field() -> Self {
        Self::bad_input("the field is immutable").fix(IMMUTABLE_FIX)
    }

    /// As [`Error::immutable_field`], with both values.
    pub fn immutable_value(current: impl Display, requested: impl Display) -> Self {
        Self::bad_input(format!(
            "the field is immutable (current {current}, requested {requested})"
        ))
        .fix(IMMUTABLE_FIX)
    }

    /// Returns whether the kind is [`ErrorKind::Unavailable`], the only kind that kprov retries.
    pub fn is_retryable(&self) -> bool {
        self.kind == ErrorKind::Unavailable
    }

    /// Sets the help text.
    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.0.fix = Some(mask_url_credentials(&fix.into()));
        self
    }

    /// Prepends `keys` to the key path of the invalid setting.
    pub fn at<K: Display>(mut self, keys: impl IntoIterator<Item = K>) -> Self {
        self.0.key.splice(0..0, keys.into_iter().map(|key| key.to_string()));
        self
    }

    /// Appends the last lines of a command's or a console's output, without control characters.
    pub fn output(mut self, text: &str) -> Self {
        let mut lines: Vec<&str> = text.trim_end().lines().rev().take(MAX_OUTPUT_LINES).collect();
        if let Some(previous_output) = &self.0.output {
            lines.push(previous_output);
        }
        lines.reverse();
        let text = mask_url_credentials(&crate::text::printable(&lines.join("\n")));
        self.0.output = Some(text).filter(|text| !text.is_empty());
        self
    }

    /// Prefixes the message with the `operation` that failed.
    pub fn during(mut self, operation: impl Display) -> Self {
        self.0.message = mask_url_credentials(&format!("{operation}: {}", self.message));
        self
    }

    /// Formats the key path, the message and the output.
    pub fn format_without_fix(&self) -> String {
        let key = if self.key.is_empty() {
            String::new()
        } else {
            format!("{}: ", self.key.join("."))
        };
        let output: String = self
            .0
            .output
            .iter()
            .flat_map(|output| output.lines())
            .map(|line| format!("\n  | {line}"))
            .collect();
        format!("{key}{}{output}", self.message)
    }

    /// Replaces the kind.
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }
}

impl Deref for Error {
    type Target = Report;

    fn deref(&self) -> &Report {
        &self.0
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.format_without_fix())?;
        if let Some(fix) = &self.0.fix {
            write!(f, "\n  help: {fix}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// Converts any error to an [`Error`] with context. An [`Error`] keeps its kind, output and help text.
pub trait Context<T> {
    /// Prefixes the error's message with the `operation` that failed.
    fn context(self, operation: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn context(self, operation: impl Display) -> Result<T> {
        self.map_err(|error| {
            let error: &(dyn std::error::Error + 'static) = &error;
            error
                .downcast_ref::<Error>()
                .cloned()
                .unwrap_or_else(|| Error::failed(format_error_chain(error)))
                .during(operation)
        })
    }
}

/// Formats `error` and its sources, omitting each source that the text already contains.
fn format_error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(error.source(), |error| error.source()).fold(error.to_string(), |text, cause| {
        let cause = cause.to_string();
        if text.contains(&cause) {
            text
        } else {
            format!("{text}: {cause}")
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_kind_and_fix() {
        let error = Err::<(), _>(Error::unavailable("no answer").fix("start it"))
            .context("listing")
            .unwrap_err();
        assert!(error.is_retryable());
        assert_eq!(error.to_string(), "listing: no answer\n  help: start it");
    }

    #[test]
    fn output_is_a_tail_without_escapes() {
        let text: String = (0..100).map(|index| format!("\x1b[0m{index}\r\n")).collect();
        let formatted = Error::failed("boot").output(&text).to_string();
        assert!(
            formatted.starts_with("boot\n  | 70\n") && formatted.ends_with("| 99"),
            "{formatted}"
        );
    }
}
