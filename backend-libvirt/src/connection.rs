//! The connection to libvirt, and the conversion of its errors.

use std::fmt::Display;
use std::ops::Deref;
use std::sync::{Arc, Once};
use std::time::Duration;

use kprov_core::xml::Element;
use kprov_core::{Context, Error, ErrorKind, Result, process};
use tokio::sync::{Mutex, oneshot};
use virt::connect::Connect;
use virt::error::{Error as VirtError, ErrorNumber};

use crate::daemons::Daemons;
use crate::settings::{AcceleratorSelection, Settings};
use crate::uri::Uri;

/// Long enough to type a passphrase.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// A daemon that does not reply must not delay the exit of the process.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const KEEPALIVE_SECONDS: i32 = 5;
const KEEPALIVE_MISSES: u32 = 12;

type SharedSelection = Arc<parking_lot::Mutex<Option<AcceleratorSelection>>>;

/// An open connection. Its calls block.
#[derive(Debug)]
pub struct Host {
    /// `None` only while it is being closed.
    connection: Option<Connect>,
    pub settings: Arc<Settings>,
    pub selection: SharedSelection,
}

impl Host {
    fn open(settings: Arc<Settings>, selection: SharedSelection) -> Result<Self> {
        initialize_library();
        let uri = &settings.uri;
        let connection = Connect::open(Some(&uri.to_string())).map_err(|error| build_connection_error(uri, &error))?;
        let host = Self {
            connection: Some(connection),
            settings,
            selection,
        };
        host.set_keep_alive(KEEPALIVE_SECONDS, KEEPALIVE_MISSES)
            .with_operation("setting up the connection")?;
        Ok(host)
    }

    pub fn is_lost(&self) -> bool {
        !self.is_alive().unwrap_or(false)
    }
}

impl Deref for Host {
    type Target = Connect;

    fn deref(&self) -> &Connect {
        self.connection
            .as_ref()
            .expect("the connection is open until it is dropped")
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // Closing waits for the daemon, and this may be a thread of the async runtime.
        if let Some(mut connection) = self.connection.take() {
            std::thread::spawn(move || connection.close());
        }
    }
}

/// One connection for all calls. The first call opens it, and a later call reopens it if it was lost.
#[derive(Debug)]
pub struct Connection {
    pub settings: Arc<Settings>,
    selection: SharedSelection,
    open_host: Mutex<Option<Arc<Host>>>,
}

impl Connection {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings: Arc::new(settings),
            selection: SharedSelection::default(),
            open_host: Mutex::default(),
        }
    }

    /// Another connection to the same daemon, which opens at its first call.
    pub fn create_sibling(&self) -> Self {
        Self {
            settings: self.settings.clone(),
            selection: self.selection.clone(),
            open_host: Mutex::default(),
        }
    }

    /// Whether a call is running on the open connection.
    pub fn has_pending_call(&self) -> bool {
        // The lock is held by a call that is about to start.
        self.open_host.try_lock().map_or(true, |open| {
            open.as_ref().is_some_and(|host| Arc::strong_count(host) > 1)
        })
    }

    pub async fn call<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Host) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let host = self.get_or_open_host().await?;
        let call = move || match operation(&host) {
            Err(error) if host.is_lost() => Err(error.with_kind(ErrorKind::Unavailable)),
            result => result,
        };
        run_detached(call).await?
    }

    /// A call that is still running keeps the connection open until it returns.
    pub async fn close(&self) {
        let host = self
            .open_host
            .try_lock()
            .ok()
            .and_then(|mut open| open.take())
            .and_then(Arc::into_inner);
        if let Some(mut connection) = host.and_then(|mut host| host.connection.take()) {
            tokio::time::timeout(CLOSE_TIMEOUT, run_detached(move || connection.close()))
                .await
                .ok();
        }
    }

    async fn get_or_open_host(&self) -> Result<Arc<Host>> {
        let mut open = self.open_host.lock().await;
        let previous = open.clone();
        let settings = self.settings.clone();
        let selection = self.selection.clone();
        let connect = move || match previous.filter(|host| !host.is_lost()) {
            Some(host) => Ok(host),
            None => Host::open(settings, selection).map(Arc::new),
        };
        let timed_result = tokio::time::timeout(CONNECT_TIMEOUT, run_detached(connect)).await;
        let result =
            timed_result.map_err(|_| Error::unavailable(format!("timed out connecting to {}", self.settings.uri)))?;
        Ok(open.insert(result??).clone())
    }
}

/// Runs blocking work on a dedicated thread. A runtime that shuts down would wait for a `spawn_blocking` task.
async fn run_detached<T: Send + 'static>(operation: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    std::thread::Builder::new()
        .spawn(move || sender.send(operation()).ok())
        .context("starting a thread")?;
    receiver.await.map_err(|_| Error::failed("a call to libvirt panicked"))
}

/// Disables libvirt's error printing, and runs its event loop. Without the loop, an unresponsive host blocks a call
/// forever.
fn initialize_library() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        virt::error::clear_error_callback();
        if virt::event::event_register_default_impl().is_ok() {
            std::thread::spawn(|| while virt::event::event_run_default_impl().is_ok() {});
        }
    });
}

fn build_connection_error(uri: &Uri, error: &VirtError) -> Error {
    use ErrorNumber::{AccessDenied, AuthCancelled, AuthFailed, AuthUnavailable};
    let detail = error.message().trim();
    let message = format!("cannot connect to {uri}: {detail}");
    let host_prefix = uri
        .get_ssh_hop()
        .map_or_else(String::new, |hop| format!("on {}: ", hop.destination));
    // libvirt has no error code for these: it passes on what ssh printed.
    let ssh_failures = [
        "Permission denied (",
        "Host key verification failed",
        "authentication failures",
    ];
    let is_access_denied = matches!(
        error.code(),
        AccessDenied | AuthCancelled | AuthFailed | AuthUnavailable
    );
    if ssh_failures.iter().any(|text| detail.contains(text)) {
        Error::failed(message)
            .fix("set up non-interactive `ssh` to the hypervisor, with a private key and a known host key")
    } else if is_access_denied || detail.contains("Permission denied") {
        Error::failed(message).fix(format!("{host_prefix}sudo usermod -aG libvirt $USER, and log in again"))
    } else if uri.is_remote() {
        Error::unavailable(message).fix("check that the hypervisor is up and runs libvirtd or virtqemud")
    } else {
        let install = process::install_command("libvirt-daemon-system qemu-system-x86", "libvirt-daemon-kvm");
        Error::unavailable(message).fix(format!("{install} && {}", Daemons::detect().get_start_command()))
    }
}

/// Converts a libvirt error, and adds the operation that failed.
pub trait LibvirtResultExt<T> {
    fn with_operation(self, operation: impl Display) -> Result<T>;

    /// Also converts libvirt's "no such object" errors to `None`.
    fn ignore_not_found(self, operation: impl Display) -> Result<Option<T>>;
}

impl<T> LibvirtResultExt<T> for Result<T, VirtError> {
    fn with_operation(self, operation: impl Display) -> Result<T> {
        self.map_err(|error| {
            let is_busy = matches!(error.code(), ErrorNumber::OperationTimeout | ErrorNumber::ResourceBusy);
            let kind = if is_busy {
                ErrorKind::Unavailable
            } else {
                ErrorKind::Failed
            };
            Error::new(kind, error.message().trim()).during(operation)
        })
    }

    fn ignore_not_found(self, operation: impl Display) -> Result<Option<T>> {
        use ErrorNumber::{
            NoDomain, NoDomainMetadata, NoDomainSnapshot, NoNetwork, NoNwfilter, NoStoragePool, NoStorageVolume,
        };
        match &self.as_ref().map_err(VirtError::code) {
            Err(
                NoDomain | NoDomainMetadata | NoDomainSnapshot | NoNetwork | NoNwfilter | NoStoragePool
                | NoStorageVolume,
            ) => Ok(None),
            _ => self.with_operation(operation).map(Some),
        }
    }
}

/// Parses the XML that a call returned.
pub trait XmlResultExt {
    fn parse_xml(self, object: impl Display) -> Result<Element>;

    fn parse_xml_if_found(self, object: impl Display) -> Result<Option<Element>>;
}

impl XmlResultExt for Result<String, VirtError> {
    fn parse_xml(self, object: impl Display) -> Result<Element> {
        Element::parse(&self.with_operation(format_args!("reading {object}"))?)
    }

    fn parse_xml_if_found(self, object: impl Display) -> Result<Option<Element>> {
        self.ignore_not_found(format_args!("reading {object}"))?
            .as_deref()
            .map(Element::parse)
            .transpose()
    }
}
