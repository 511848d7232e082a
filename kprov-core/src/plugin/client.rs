//! The host's side: a [`Backend`] whose calls are requests to a plug-in.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::abi::{Bytes, CallId, Entry, Host, NO_CALL};
use super::logs;
use super::unwind::lock;
use super::wire::{self, Configured, Notice, ProviderId, Request};
use crate::provider::{About, Capabilities, Config};
use crate::{Backend, Error, Provider, Result, progress};

const HOST: Host = Host { notify, complete };

static NEXT_CALL: AtomicU64 = AtomicU64::new(NO_CALL + 1);
static PENDING_CALLS: Mutex<BTreeMap<CallId, UnboundedSender<Event>>> = Mutex::new(BTreeMap::new());

enum Event {
    Progress(progress::Update),
    Reply(Vec<u8>),
}

extern "C" fn notify(call: CallId, notice: Bytes<'_>) {
    match serde_json::from_slice(notice.as_slice()) {
        Ok(Notice::Log { level, message }) => logs::emit_event(&level, &message),
        Ok(Notice::Note(text)) => deliver_event(call, Event::Progress(progress::Update::Note(text))),
        Ok(Notice::Bytes { what, done, total }) => {
            deliver_event(call, Event::Progress(progress::Update::Bytes { what, done, total }));
        }
        Err(error) => tracing::debug!("ignoring a notice from a newer plug-in: {error}"),
    }
}

extern "C" fn complete(call: CallId, reply: Bytes<'_>) {
    deliver_event(call, Event::Reply(reply.as_slice().to_vec()));
}

fn deliver_event(call: CallId, event: Event) {
    if let Some(caller) = lock(&PENDING_CALLS).get(&call) {
        caller.send(event).ok();
    }
}

/// `origin` names the plug-in in errors.
pub(super) fn connect(entry: Entry, origin: String) -> Result<Arc<dyn Backend>> {
    let connection = Connection { entry, origin };
    let about = connection
        .call_sync(&Request::About)
        .map_err(|error| error.during(format_args!("starting {}", connection.origin)))?;
    Ok(Arc::new(RemoteBackend { connection, about }))
}

#[derive(Clone)]
struct Connection {
    entry: Entry,
    origin: String,
}

impl Connection {
    fn start_call(&self, request: &Request) -> Result<Pending<'_>> {
        let request = wire::to_bytes(request)?;
        let call = NEXT_CALL.fetch_add(1, Ordering::Relaxed);
        let (sender, events) = mpsc::unbounded_channel();
        lock(&PENDING_CALLS).insert(call, sender);
        self.entry.submit(HOST, call, &request);
        Ok(Pending {
            connection: self,
            call,
            events,
            is_running: false,
        })
    }

    /// Sends a request that the plug-in replies to synchronously.
    fn call_sync<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        match self.start_call(request)?.events.try_recv() {
            Ok(Event::Reply(reply)) => self.decode_reply(&reply),
            _ => Err(self.build_protocol_error("the plug-in sent no reply")),
        }
    }

    /// Sends a request from a destructor, which can only log a failure.
    fn send_request(&self, request: &Request) {
        if let Err(error) = self.call_sync::<()>(request) {
            tracing::warn!("{error}");
        }
    }

    fn decode_reply<T: DeserializeOwned>(&self, reply: &[u8]) -> Result<T> {
        serde_json::from_slice(reply)
            .map_err(|error| self.build_protocol_error(&format!("cannot decode its reply: {error}")))?
    }

    fn build_protocol_error(&self, reason: &str) -> Error {
        Error::failed(format!("{} is incompatible with this kprov: {reason}", self.origin))
            .fix("install a version of the plug-in that is compatible with this kprov")
    }
}

/// A request that has been sent. Dropping it cancels the call, as with a linked-in backend.
struct Pending<'a> {
    connection: &'a Connection,
    call: CallId,
    events: UnboundedReceiver<Event>,
    is_running: bool,
}

impl Pending<'_> {
    async fn wait_for_reply<T: DeserializeOwned>(mut self) -> Result<T> {
        self.is_running = true;
        while let Some(event) = self.events.recv().await {
            // Progress belongs to the caller's task, so it is passed on here and not in the callback.
            match event {
                Event::Progress(progress::Update::Note(text)) => progress::note(text),
                Event::Progress(progress::Update::Bytes { what, done, total }) => progress::bytes(&what, done, total),
                Event::Reply(reply) => {
                    self.is_running = false;
                    return self.connection.decode_reply(&reply);
                }
            }
        }
        Err(self.connection.build_protocol_error("the plug-in sent no reply"))
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        lock(&PENDING_CALLS).remove(&self.call);
        if self.is_running {
            self.connection.send_request(&Request::Cancel(self.call));
        }
    }
}

struct RemoteBackend {
    connection: Connection,
    about: About,
}

impl Backend for RemoteBackend {
    fn about(&self) -> About {
        self.about.clone()
    }

    fn configure(&self, config: Config) -> Result<Arc<dyn Provider>> {
        let Configured { provider, capabilities } = self.connection.call_sync(&Request::Configure(config))?;
        Ok(Arc::new(RemoteProvider {
            connection: self.connection.clone(),
            id: provider,
            capabilities,
        }))
    }
}

pub(super) struct RemoteProvider {
    connection: Connection,
    id: ProviderId,
    pub capabilities: Capabilities,
}

impl RemoteProvider {
    pub async fn call<T: DeserializeOwned>(&self, method: &str, arguments: Value) -> Result<T> {
        let request = Request::Call {
            provider: self.id,
            method: method.to_owned(),
            arguments,
        };
        self.connection.start_call(&request)?.wait_for_reply().await
    }
}

impl Drop for RemoteProvider {
    fn drop(&mut self) {
        self.connection.send_request(&Request::Release(self.id));
    }
}
