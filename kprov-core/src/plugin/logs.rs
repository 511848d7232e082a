//! Forwards a plug-in's log events to the host's subscriber.

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::abi::{Host, NO_CALL};
use super::server;
use super::wire::Notice;

/// Within a shared library, sends its events to the host.
pub(super) fn forward_to(host: Host) {
    // Other crates' verbose events are filtered out, since those of an HTTP client can contain a password.
    let filter = Targets::new()
        .with_target("kprov", Level::TRACE)
        .with_default(Level::WARN);
    let subscriber = tracing_subscriber::registry().with(ForwardingLayer(host)).with(filter);
    // This fails if an earlier initialization set the subscriber and then panicked.
    tracing::subscriber::set_global_default(subscriber).ok();
}

/// Within the host, emits an event that a plug-in has sent.
pub(super) fn emit_event(level: &str, message: &str) {
    match level.parse() {
        Ok(Level::ERROR) => tracing::error!("{message}"),
        Ok(Level::WARN) => tracing::warn!("{message}"),
        Ok(Level::INFO) => tracing::info!("{message}"),
        Ok(Level::DEBUG) => tracing::debug!("{message}"),
        _ => tracing::trace!("{message}"),
    }
}

struct ForwardingLayer(Host);

impl<S: Subscriber> Layer<S> for ForwardingLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        if DefaultFields::new()
            .format_fields(Writer::new(&mut message), event)
            .is_ok()
        {
            server::notify(
                self.0,
                NO_CALL,
                &Notice::Log {
                    level: event.metadata().level().to_string(),
                    message,
                },
            );
        }
    }
}
