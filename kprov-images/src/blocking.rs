//! File I/O outside of the async worker threads.

use kprov_core::{Context, Result};

/// Runs `task`, which reads or writes large files, on the blocking thread pool.
pub async fn run_blocking<T: Send + 'static>(task: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(task)
        .await
        .context("running a cache task")?
}
