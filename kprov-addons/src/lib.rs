//! Add-ons: the software that kprov installs on a running cluster.
//!
//! The [`Catalog`] turns the value of `addons` into add-ons, each of which renders a list of resources. The
//! [`AddonInstaller`] applies those resources, records each change in a ledger, and reverts the changes on removal.

#![warn(missing_docs)]

mod addon;
mod catalog;
mod context;
pub mod default_class;
mod dry_run;
mod installer;
mod manifest;
mod merge_strategy;
mod resource;
mod target;

pub use catalog::{Catalog, cni, ingress, metrics_server, vsphere};
pub use dry_run::{prefetch_addons, render_addon_files};
pub use installer::{AddonInstaller, ExternalStorage, RemovalScope, StorageFactory};
