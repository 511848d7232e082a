//! Slow scenarios on native nodes.

#![allow(clippy::unwrap_used, reason = "a panic in a helper fails its test")]

mod addons;
mod backend;
mod example_distro;
mod firewall;
mod upstream;
mod volumes;
