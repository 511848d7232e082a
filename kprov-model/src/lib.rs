//! The cluster model of kprov, and the traits that a Kubernetes distribution implements.
//!
//! A [`Bootstrapper`] brings a cluster up on machines, and knows nothing of hypervisors. It reads the
//! [`Layout`](layout::Layout) and reaches the machines through the traits in [`context`].

#![warn(missing_docs)]

pub mod addons;
pub mod cache;
pub mod context;
pub mod distro;
pub mod layout;
pub mod node_config;
pub mod recipe;
pub mod script;
pub mod source_file;
pub mod step;
pub mod storage;
pub mod template;

pub use distro::Bootstrapper;
