//! Slow scenarios, by the unmodified binary through the plug-in.

#![allow(clippy::unwrap_used, reason = "a panic in a helper fails its test")]

mod clusters;
mod commands;
mod conformance;
mod spanning;
mod upstream;
