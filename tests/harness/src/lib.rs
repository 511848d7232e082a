//! Shared fixtures of the black-box tests.

mod chart_volume;
mod http_fixture;
mod kprov;
mod native;
mod netns;
mod registry;
mod tools;
mod upstream;
pub mod workload;

pub use http_fixture::{HttpFixture, find_free_port, wait_for_port};
pub use kprov::{CommandOutput, Kprov};
pub use kprov_core::provider::Power;
pub use native::{NativeCluster, list_cgroups};
pub use netns::Netns;
pub use registry::{RegistryFixture, push_image};
pub use rustix::process::Signal;
pub use tools::{build_tool_command, copy_test_cache, get_built_path, get_test_cache, get_test_data, run, wait_until};
pub use upstream::{UPSTREAM_ADDRESS, UpstreamServers, create_upstream_cluster, get_upstream_releases};

/// The packages that kprov adds to the built-in OS for RKE2.
pub const RKE2_PACKAGES: [&str; 3] = ["iptables", "keepalived", "wireguard-tools"];

/// The name in the test cache of a Debian disk that resembles stock cloud images.
pub const STOCK_DISK: &str = "stock-debian.qcow2";
