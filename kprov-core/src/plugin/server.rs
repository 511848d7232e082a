//! The plug-in's side: serves requests from a [`Backend`], and catches every panic.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::task::Poll;
use std::{fmt, io};

use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;

use super::abi::{Bytes, CallId, Entry, Handler, Host};
use super::unwind::{self, lock};
use super::wire::{self, Configured, Notice, ProviderId, Reply, Request};
use super::{logs, methods};
use crate::progress::{self, Update};
use crate::{Backend, BoxFuture, Context, Error, Provider, Result};

/// The host's runtime is inaccessible, since the plug-in has its own copy of tokio.
fn get_runtime() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
        Builder::new_multi_thread()
            .thread_name("kprov-plugin")
            .enable_all()
            .build()
    });
    RUNTIME.as_ref().context("starting the plug-in's threads")
}

/// The request handler that [`export_backend`](crate::export_backend) exports through an [`Entry`].
pub struct Server {
    /// Constructs the backend of a shared library.
    constructor: Option<fn() -> Box<dyn Backend>>,
    backend: OnceLock<Box<dyn Backend>>,
    providers: Mutex<BTreeMap<ProviderId, Arc<dyn Provider>>>,
    running: Mutex<BTreeMap<CallId, RunningCall>>,
}

struct RunningCall {
    task: AbortHandle,
    /// Stored outside its task, so that it is dropped before `Cancel` returns and cannot race with the next call.
    future: Arc<Mutex<Option<BoxFuture<'static, Reply>>>>,
}

impl Server {
    const fn new(constructor: Option<fn() -> Box<dyn Backend>>) -> Self {
        let providers = Mutex::new(BTreeMap::new());
        let running = Mutex::new(BTreeMap::new());
        Self {
            constructor,
            backend: OnceLock::new(),
            providers,
            running,
        }
    }

    /// Creates a server that calls `constructor` at the first request.
    pub const fn exported(constructor: fn() -> Box<dyn Backend>) -> Self {
        Self::new(Some(constructor))
    }

    pub(super) fn in_process(backend: Box<dyn Backend>) -> Self {
        Self {
            backend: backend.into(),
            ..Self::new(None)
        }
    }

    /// Returns the entry point of this server.
    pub const fn entry(&'static self) -> Entry {
        Entry::new(self)
    }

    fn get_backend(&self, host: Host) -> Result<&dyn Backend> {
        if cfg!(panic = "abort") {
            return Err(
                Error::failed("the plug-in was built with `panic = \"abort\"`, so a panic would abort kprov")
                    .fix("build the plug-in without that setting"),
            );
        }
        let backend = self.backend.get_or_init(|| {
            logs::forward_to(host);
            self.constructor.expect("a server has a backend or a constructor")()
        });
        Ok(backend.as_ref())
    }

    /// Returns `None` if the reply is sent asynchronously.
    fn serve(&'static self, host: Host, call: CallId, request: &[u8]) -> Result<Option<Value>> {
        let request = wire::decode_request(serde_json::from_slice(request).context("reading kprov's request")?)?;
        // Constructors and destructors may spawn tasks too. `About` alone starts no thread.
        let _runtime = if matches!(request, Request::About) {
            None
        } else {
            Some(get_runtime()?.enter())
        };
        match request {
            Request::About => return wire::to_value(self.get_backend(host)?.about()).map(Some),
            Request::Configure(config) => {
                let provider = self.get_backend(host)?.configure(config)?;
                let capabilities = provider.capabilities();
                lock(&self.providers).insert(call, provider);
                return wire::to_value(Configured {
                    provider: call,
                    capabilities,
                })
                .map(Some);
            }
            Request::Call {
                provider,
                method,
                arguments,
            } => {
                let provider = lock(&self.providers).get(&provider).cloned();
                let provider = provider.ok_or_else(|| Error::failed("kprov called a provider that it had released"))?;
                self.spawn(
                    host,
                    call,
                    Box::pin(invoke_method(host, call, provider, method, arguments)),
                );
                return Ok(None);
            }
            Request::Cancel(call) => self.cancel(call),
            Request::Release(provider) => {
                let released = lock(&self.providers).remove(&provider);
                drop(released);
            }
        }
        Ok(Some(Value::Null))
    }

    fn spawn(&'static self, host: Host, call: CallId, future: BoxFuture<'static, Reply>) {
        let future = Arc::new(Mutex::new(Some(future)));
        let shared = Arc::clone(&future);
        let polling = std::future::poll_fn(move |context| {
            lock(&shared)
                .as_mut()
                .map_or(Poll::Pending, |future| future.as_mut().poll(context))
        });
        // Held until the call is registered, since the task could otherwise complete first.
        let mut running = lock(&self.running);
        let task = tokio::spawn(async move {
            let reply = polling.await;
            lock(&self.running).remove(&call);
            complete(host, call, &reply);
        });
        running.insert(
            call,
            RunningCall {
                task: task.abort_handle(),
                future,
            },
        );
    }

    fn cancel(&self, call: CallId) {
        let Some(RunningCall { task, future }) = lock(&self.running).remove(&call) else {
            return;
        };
        task.abort();
        lock(&future).take();
    }
}

impl Handler for Server {
    fn handle(&'static self, host: Host, call: CallId, request: &[u8]) {
        let result = unwind::catch(|| self.serve(host, call, request));
        if let Some(reply) = result
            .unwrap_or_else(|panic| Err(build_panic_error("", &panic)))
            .transpose()
        {
            complete(host, call, &reply);
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}

async fn invoke_method(
    host: Host,
    call: CallId,
    provider: Arc<dyn Provider>,
    method: String,
    arguments: Value,
) -> Reply {
    let watcher = Arc::new(move |update| {
        let notice = match update {
            Update::Note(text) => Notice::Note(text),
            Update::Bytes { what, done, total } => Notice::Bytes { what, done, total },
        };
        notify(host, call, &notice);
    });
    let future = progress::watched(watcher, methods::dispatch(provider.as_ref(), &method, arguments));
    unwind::catch_async(future)
        .await
        .unwrap_or_else(|panic| Err(build_panic_error(&format!(" in `{method}`"), &panic)))
}

fn build_panic_error(location: &str, message: &str) -> Error {
    Error::failed(format!("the plug-in panicked{location}: {message}")).fix("report this to the plug-in's author")
}

pub(super) fn notify(host: Host, call: CallId, notice: &Notice) {
    (host.notify)(call, Bytes::from_slice(&wire::to_bytes(notice).unwrap_or_default()));
}

fn complete(host: Host, call: CallId, reply: &Reply) {
    (host.complete)(call, Bytes::from_slice(&wire::to_bytes(reply).unwrap_or_default()));
}
