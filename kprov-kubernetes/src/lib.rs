//! The Kubernetes operations that are the same on every distribution.
//!
//! The engine calls [`ClusterApi`] to label, drain and smoke-test nodes. Distros and add-ons use [`ClusterClient`] and
//! the modules for their own requests.

#![warn(missing_docs)]

pub mod api;
mod client;
mod cluster_api;
pub mod credentials;
mod drain;
pub mod image_import;
pub mod kubeconfig;
pub mod membership;
pub mod node_metadata;
pub mod objects;
pub mod readiness;
pub mod smoke_test;
pub mod version;
mod volumes;
pub mod yaml;

pub use client::ClusterClient;
pub use cluster_api::ClusterApi;
