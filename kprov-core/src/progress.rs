//! Progress reporting from a running step.

use std::sync::Arc;

/// One progress event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// A description of the current activity.
    Note(String),
    /// The progress of a transfer.
    Bytes {
        /// The name of the transferred object.
        what: String,
        /// The number of bytes transferred.
        done: u64,
        /// The total number of bytes, if known.
        total: Option<u64>,
    },
}

/// A callback that receives progress events.
pub type Watcher = Arc<dyn Fn(Update) + Send + Sync>;

tokio::task_local! {
    static WATCHER: Watcher;
}

/// Runs `future`, and sends its progress events to `watcher`.
pub async fn watched<T>(watcher: Watcher, future: impl Future<Output = T>) -> T {
    WATCHER.scope(watcher, future).await
}

/// Reports the current activity of the step.
pub fn note(text: impl Into<String>) {
    send_update(Update::Note(crate::secret::mask_url_credentials(&text.into())));
}

/// Reports the progress of the transfer of `name`.
pub fn bytes(name: &str, transferred_bytes: u64, total_bytes: Option<u64>) {
    send_update(Update::Bytes {
        what: name.to_owned(),
        done: transferred_bytes,
        total: total_bytes,
    });
}

fn send_update(update: Update) {
    // There is no watcher outside a step.
    WATCHER.try_with(|watcher| watcher(update)).ok();
}
