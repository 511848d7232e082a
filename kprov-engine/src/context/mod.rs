//! The implementations of the contexts that distros and add-ons are given.

mod cluster;
mod dry_run;

pub use cluster::ClusterContext;
pub use dry_run::DryRunContext;
