//! Backends in shared libraries.
//!
//! Rust has no stable ABI, so no Rust type crosses the boundary: the host sends JSON through one C function, and the
//! plug-in replies through callbacks. Each side has its own allocator, tokio runtime and `tracing` subscriber.

mod abi;
mod client;
mod library;
mod logs;
mod methods;
mod search;
mod server;
pub(crate) mod unwind;
mod wire;

use std::sync::Arc;

pub use abi::ABI_VERSION;
#[doc(hidden)]
pub use abi::Entry;
pub use library::load;
pub(crate) use search::is_backend_name;
pub use search::{file_name, find, installed, search_path};
#[doc(hidden)]
pub use server::Server;

use crate::{Backend, Result};

/// Makes a crate a plug-in, given an expression whose value is its [`Backend`].
///
/// The crate is a `cdylib` named `kprov-backend-<name>`. The exported symbol is named after the crate, so several
/// such crates can also be linked into one program.
#[macro_export]
macro_rules! export_backend {
    ($backend:expr $(,)?) => {
        const _: () = {
            static KPROV_SERVER: $crate::plugin::Server =
                $crate::plugin::Server::exported(|| ::std::boxed::Box::new($backend));

            #[unsafe(export_name = concat!(env!("CARGO_CRATE_NAME"), "_entry"))]
            static KPROV_ENTRY: $crate::plugin::Entry = KPROV_SERVER.entry();
        };
    };
}

/// Puts a backend behind the C boundary within this process, for tests. Like a plug-in, it is never dropped.
pub fn through_abi(backend: impl Backend + 'static) -> Result<Arc<dyn Backend>> {
    let origin = "the plug-in in this process".to_owned();
    let server: &'static Server = Box::leak(Box::new(Server::in_process(Box::new(backend))));
    client::connect(server.entry(), origin)
}
