//! Fakes of what kprov can observe of OKD.

pub mod cluster;
pub mod coreos;
pub mod csr;
mod install_plan;
pub mod installer;
pub mod oauth;
pub mod running_cluster;

pub use install_plan::InstallPlan;
