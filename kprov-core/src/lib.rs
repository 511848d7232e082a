//! The backend SDK of kprov: the [`Provider`] trait, the plug-in boundary and the conformance kit.
//!
//! A [`Provider`] manages machines on one hypervisor, and knows nothing of Kubernetes.

pub mod conformance;
pub mod disk;
pub mod error;
pub mod fs;
pub mod guest;
pub mod id;
pub mod lock;
pub mod net;
pub mod plugin;
pub mod process;
pub mod progress;
pub mod provider;
pub mod secret;
pub mod seed;
pub mod size;
pub mod text;
pub mod wait;
#[cfg(feature = "xml")]
pub mod xml;

pub use async_trait::async_trait;
pub use error::{Context, Error, ErrorKind, Result};
pub use provider::{Backend, Provider};

/// A future that a struct or a trait object stores.
pub type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
