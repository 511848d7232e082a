//! Polling with a timeout.

use std::time::Duration;

use crate::{Error, ErrorKind, Result, progress};

/// The result of polling a condition once.
#[derive(Debug)]
pub enum PollStatus<T> {
    /// The condition is true.
    Ready(T),
    /// The condition is false. The text describes the observed state.
    Pending(String),
}

/// Calls `poll` every `interval` until it returns [`PollStatus::Ready`].
///
/// A retryable error counts as pending. `description` names the condition in the step's progress, and in the error
/// after `timeout`, which also has the last observed state.
pub async fn wait_until<T, F>(
    description: &str,
    timeout: Duration,
    interval: Duration,
    mut poll: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<PollStatus<T>>>,
{
    let mut last_status = "no response".to_owned();
    let polling = async {
        let mut is_reported = false;
        loop {
            last_status = match poll().await {
                Ok(PollStatus::Ready(value)) => return Ok(value),
                Ok(PollStatus::Pending(status)) => status,
                Err(error) if error.is_retryable() => error.message.clone(),
                Err(error) => return Err(error),
            };
            if !is_reported {
                progress::note(format!("waiting for {description}"));
                is_reported = true;
            }
            tokio::time::sleep(interval).await;
        }
    };
    let result = tokio::time::timeout(timeout, polling).await;
    result.unwrap_or_else(|_| Err(build_timeout_error(description, timeout, &last_status)))
}

/// Builds the [`ErrorKind::Timeout`] error of a wait for `description`.
pub fn build_timeout_error(description: &str, timeout: Duration, last_status: &str) -> Error {
    let message = format!(
        "timed out after {} s waiting for {description}: {last_status}",
        timeout.as_secs()
    );
    Error::new(ErrorKind::Timeout, message)
}
