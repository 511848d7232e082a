//! Real kubeadm clusters whose nodes run at native speed.

#![allow(clippy::unwrap_used, reason = "a panic in a helper fails its test")]

mod availability;
mod backend;
mod lifecycle;
mod upgrade;
