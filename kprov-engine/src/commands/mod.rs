//! The commands, one file for each group.

mod access;
mod addons;
mod bundle;
mod clone;
mod converge;
mod doctor;
mod down;
mod image_load;
mod images;
mod preflight;
mod render;
mod restore;
mod snapshots;
mod status;
mod up;

pub use access::{
    build_inventory, build_ssh_command, is_cluster_file, list_service_endpoints, merge_kubeconfig, read_console,
    write_kubeconfig,
};
pub use addons::{AddonsOutcome, AddonsRequest, run_addons};
pub use bundle::write_bundle;
pub use clone::clone_cluster;
pub use converge::Outcome;
pub use doctor::run_doctor;
pub use down::{Deletion, run_down};
pub use image_load::{ImageLoad, load_image};
pub use images::{CachePolicy, ImageEntry, build_images, clean_up_image_build, list_images, prune_images};
pub use render::{render_files, validate_cluster};
pub use restore::restore_snapshot;
pub use snapshots::{SnapshotSummary, delete_snapshot, list_snapshots, save_snapshot};
pub use status::{ClusterSummary, MachineStatus, Status, get_status, list_cluster_names, list_clusters};
pub use up::{run_plan, run_start, run_stop, run_up};

pub use crate::selection::resolve_standalone_layout;
