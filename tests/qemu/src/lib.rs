//! Helpers for the tests of the QEMU backend.

mod cluster;
mod namespace;
mod processes;
mod raw_port;

pub use cluster::{TIMEOUT, TestCluster, build_config};
pub use namespace::{Namespace, TapGuest};
pub use processes::{get_legacy_socket_directory, kill_and_wait, list_cluster_processes};
pub use raw_port::{BROADCAST, RawPort};
