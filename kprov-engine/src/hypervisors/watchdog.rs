//! Distinguishes a hypervisor that has stopped responding from a call that takes long, such as an upload.
//!
//! While a call is pending, `describe` is called concurrently. If that gets no response, the hypervisor is named in a
//! warning, and after a timeout every call to it fails.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kprov_core::id::{ClusterId, ImageId, Owner};
use kprov_core::provider::*;
use kprov_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use crate::events::{Event, Observer};

const PROBE_INTERVAL: Duration = Duration::from_millis(1500);
const WARNING_DELAY: Duration = Duration::from_secs(3);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(45);

pub struct WatchedProvider {
    hypervisor: String,
    inner: Arc<dyn Provider>,
    observer: Observer,
    outage: Mutex<Option<Outage>>,
    /// Held by the one pending call that probes on behalf of all.
    probe_lock: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy)]
struct Outage {
    /// When the first `describe` without a response began. Retries do not restart the timeout.
    start: Instant,
    is_reported: bool,
    has_timed_out: bool,
}

impl WatchedProvider {
    pub fn new(hypervisor: &str, inner: Arc<dyn Provider>, observer: Observer) -> Self {
        Self {
            hypervisor: hypervisor.to_owned(),
            inner,
            observer,
            outage: Mutex::default(),
            probe_lock: tokio::sync::Mutex::default(),
        }
    }

    fn require_responsive(&self) -> Result<()> {
        if self.outage.lock().is_some_and(|outage| outage.has_timed_out) {
            return Err(self.build_timeout_error());
        }
        Ok(())
    }

    fn build_timeout_error(&self) -> Error {
        let name = &self.hypervisor;
        let seconds = RESPONSE_TIMEOUT.as_secs();
        Error::new(
            ErrorKind::Timeout,
            format!("the hypervisor {name} has not responded for {seconds} s"),
        )
        .fix(format!(
            "check that {name} is running and reachable, and repeat the command"
        ))
    }

    fn record_response<T>(&self, result: Result<T>) -> Result<T> {
        if !result.as_ref().is_err_and(Error::is_retryable) {
            self.outage.lock().take_if(|outage| !outage.has_timed_out);
        }
        result
    }

    fn report_outage(&self) {
        let is_new = self
            .outage
            .lock()
            .as_mut()
            .is_some_and(|outage| !std::mem::replace(&mut outage.is_reported, true));
        if is_new {
            let name = &self.hypervisor;
            let seconds = RESPONSE_TIMEOUT.as_secs();
            let warning = format!("the hypervisor {name} is not responding; the timeout is {seconds} s");
            (self.observer)(Event::Warning(warning));
        }
    }

    async fn probe_hypervisor(&self) -> Result<Hypervisor> {
        self.require_responsive()?;
        let new_outage = Outage {
            start: Instant::now(),
            is_reported: false,
            has_timed_out: false,
        };
        let outage = *self.outage.lock().get_or_insert(new_outage);
        let mut call = pin!(self.inner.describe());
        if let Ok(result) = timeout_at(outage.start + WARNING_DELAY, &mut call).await {
            return self.record_response(result);
        }
        self.report_outage();
        if let Ok(result) = timeout_at(outage.start + RESPONSE_TIMEOUT, call).await {
            return self.record_response(result);
        }
        *self.outage.lock() = Some(Outage {
            has_timed_out: true,
            ..outage
        });
        Err(self.build_timeout_error())
    }

    async fn wait_until_unresponsive(&self) -> Error {
        let _guard = self.probe_lock.lock().await;
        while self.require_responsive().is_ok() {
            sleep(PROBE_INTERVAL).await;
            self.probe_hypervisor().await.ok();
        }
        self.build_timeout_error()
    }

    async fn watch_call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.require_responsive()?;
        tokio::select! {
            biased;
            result = call => self.record_response(result),
            error = self.wait_until_unresponsive() => Err(error),
        }
    }
}

macro_rules! implement_watched_methods {
    ($(fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        // A method that is missing here would run its default, and never reach the backend.
        #[deny(clippy::missing_trait_methods)]
        #[async_trait]
        impl Provider for WatchedProvider {
            fn capabilities(&self) -> Capabilities {
                self.inner.capabilities()
            }

            async fn describe(&self) -> Result<Hypervisor> {
                self.probe_hypervisor().await
            }

            $(async fn $method(&self, $($argument: $type),*) -> Result<$output> {
                self.watch_call(self.inner.$method($($argument),*)).await
            })*
        }
    };
}

kprov_core::provider_methods!(implement_watched_methods);
