//! The Kubernetes distributions that kprov includes. None of them depends on a backend.

#![warn(missing_docs)]

mod kubeadm;
mod okd;
mod proxy;
mod rke2;
mod trusted_cas;

pub use kubeadm::Kubeadm;
pub use okd::Okd;
pub use rke2::Rke2;
