//! RKE2, OKD and add-ons, without virtual machines.

#![allow(clippy::unwrap_used, reason = "a panic in a helper fails its test")]

mod bad_input;
mod builtin_addons;
mod chart_credentials;
mod cluster_snapshot;
mod configs;
mod fixture;
mod golden;
mod interrupted;
mod kubeadm_recipe;
mod ldap;
mod manifests;
mod okd_addons;
mod random_sequences;
mod rendering;
mod retention;
mod services;
mod user_addons;
