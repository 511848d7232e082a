//! Slow scenarios, on QEMU and on native nodes.

#![allow(clippy::unwrap_used, reason = "a panic in a helper fails its test")]

mod availability;
mod campaigns;
mod hardware_boot;
mod interrupted;
mod lifecycle;
mod ordinary_user;
mod published_ports;
mod services;
mod stock_guest;
