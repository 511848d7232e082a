//! Merges a cluster's entries into a kubeconfig of the user's, and keeps them up to date.

mod file;
mod merge;
mod operations;
mod record;
#[cfg(test)]
mod tests;

pub use operations::{is_cluster_file, merge_cluster, refresh_cluster, remove_cluster};
