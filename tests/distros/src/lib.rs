//! A real kube-apiserver, and fakes of what runs around it: RKE2, OKD's installer and operators, and kubelets.

#![allow(missing_debug_implementations, reason = "the types hold clients and processes")]

mod api_client;
mod api_server;
mod child_guard;
mod https;
pub mod kubelet;
pub mod okd;
pub mod oracles;
mod polling;
pub mod releases;
pub mod rke2;

pub use api_client::{ApiClient, build_object, get_items, get_text};
pub use api_server::{ApiServer, CertificateAuthorities};
pub use child_guard::ChildGuard;
