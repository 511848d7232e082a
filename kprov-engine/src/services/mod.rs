//! The services of a cluster other than Kubernetes: load balancer, DNS, DHCP, registry, files, virtual IP and overlay.
//!
//! A service restarts when one of its files changes, so a change to a template's output affects running clusters.

mod balancer;
mod configs;
mod context;
mod daemon;
mod dns;
mod endpoints;
mod file_server;
mod overlay;
mod packages;
mod registry;
mod virtual_ip;

pub use configs::{render_configs, render_teardown};
pub use context::ServiceContext;
pub use endpoints::{ServiceEndpoint, list_endpoints};
pub use overlay::{derive_overlay_port, get_published_port};
pub use packages::{list_optional_packages, list_packages, validate_packages};
pub use registry::resolve_registries;
