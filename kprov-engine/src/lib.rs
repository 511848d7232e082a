//! Observes a cluster, plans what is missing and converges it. The engine names no backend and no distro.

#![warn(missing_docs)]

mod cluster;
pub mod commands;
mod context;
mod data_loss;
mod engine;
mod events;
mod executor;
mod guest;
mod hypervisors;
mod image_archive;
mod machines;
mod node_image;
mod registry;
mod retry;
mod selection;
mod services;
mod ssh;
mod state;
mod steps;
mod teardown;

pub use engine::{ApiAdapter, ConfirmFn, Engine};
pub use events::{Event, Observer};
pub use executor::Action;
pub use hypervisors::PowerState;
pub use registry::{BackendSource, Registry};
pub use selection::Request;
pub use services::ServiceEndpoint;
pub use ssh::{ConnectionScope, Inspection, OpenSsh, Shell, SshTarget};
