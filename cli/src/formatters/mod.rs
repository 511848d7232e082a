//! Formats the engine's results as text and as JSON. The JSON keys are a stable interface.

mod actions;
mod cluster;
mod host;
mod layout;
mod table;

pub use actions::{format_addons_outcome, format_machine_list, format_outcome, format_plan};
pub use cluster::{format_clusters, format_endpoints, format_snapshots, format_status};
pub use host::{format_backends, format_findings, format_images};
pub use layout::format_layout;
