//! The backend on a real libvirtd, with guests that have no operating system.
#![allow(clippy::unwrap_used, reason = "all of this is test code")]

mod faults;
mod firewall;
mod harness;
mod hosts;
mod machines;
mod networks;
mod races;
mod snapshots;
