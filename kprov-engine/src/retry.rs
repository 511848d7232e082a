//! The retry policy for calls that got no response.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use kprov_core::{Error, Result};

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_times(5);

/// Repeats `call` while its error is retryable. The contracts of providers and scripts make that safe.
pub async fn retry<T, F: Future<Output = Result<T>>>(call: impl FnMut() -> F) -> Result<T> {
    call.retry(BACKOFF).when(Error::is_retryable).notify(log_retry).await
}

fn log_retry(error: &Error, delay: Duration) {
    tracing::debug!("retrying in {delay:?}: {}", error.message);
}
