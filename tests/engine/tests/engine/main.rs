//! The engine, with fakes for the hypervisor, the guests and the distro.

#![allow(clippy::unwrap_used, reason = "a panic in a helper fails its test")]

mod bundles;
mod changes;
mod converging;
mod data_loss;
mod guest_scripts;
mod interruptions;
mod layering;
mod observation;
mod services;
mod snapshots;
mod state;
