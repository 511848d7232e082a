//! Recovery from a panic in a backend.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;

/// Runs `operation`, and returns the message of a panic as the error.
pub fn catch<T>(operation: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(operation)).map_err(|panic| {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or_else(|| panic.downcast_ref::<&str>().copied());
        text.unwrap_or("no message").to_owned()
    })
}

/// [`catch`] for a future.
pub async fn catch_async<T>(operation: impl Future<Output = T>) -> Result<T, String> {
    let mut operation = std::pin::pin!(operation);
    std::future::poll_fn(|context| match catch(|| operation.as_mut().poll(context)) {
        Ok(polled) => polled.map(Ok),
        Err(message) => Poll::Ready(Err(message)),
    })
    .await
}

/// Locks `mutex`, ignoring poisoning. Its data must be valid wherever a panic can occur.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
