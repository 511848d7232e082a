//! Black-box tests of the `kprov` binary.

#![allow(clippy::unwrap_used, reason = "a panic in a helper fails its test")]

mod bad_input;
mod blank_guests;
mod cache;
mod docs;
mod emulated_cluster;
mod golden;
mod guest_servers;
mod import;
mod kubeconfig;
mod offline;
mod os_image;
mod selection;
mod trusted_cas;
mod url_credentials;
mod usage;
mod versions;
