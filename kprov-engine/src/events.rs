//! What a running command reports.

use std::sync::Arc;
use std::time::Duration;

use kprov_core::Result;
use kprov_core::progress::{self, Update};
use kprov_model::step::StepId;
use tokio::time::Instant;

/// One report of a running command.
#[derive(Clone, Debug)]
pub enum Event {
    /// A step has started to run.
    Started(StepId),
    /// A running step has made progress.
    Progress(StepId, Update),
    /// A step has succeeded, after this time.
    Finished(StepId, Duration),
    /// Something is wrong, but the command continues.
    Warning(String),
}

/// Receives each [`Event`].
pub type Observer = Arc<dyn Fn(Event) + Send + Sync>;

/// Awaits `work`, and reports it to `observer` as the step `id`.
pub async fn run_with_progress<T>(id: StepId, observer: &Observer, work: impl Future<Output = Result<T>>) -> Result<T> {
    let start = Instant::now();
    observer(Event::Started(id.clone()));
    let watcher = {
        let id = id.clone();
        let observer = observer.clone();
        Arc::new(move |update| observer(Event::Progress(id.clone(), update)))
    };
    let value = progress::watched(watcher, work).await?;
    observer(Event::Finished(id, start.elapsed()));
    Ok(value)
}
