//! From a command line to the cluster that it means, and to that cluster's desired state.

mod addresses;
mod changes;
mod desired;
mod observe;
mod request;
mod select;

pub use addresses::is_range_conflict;
pub use desired::resolve_desired_state;
pub use observe::{observe_all, observe_once, search_hypervisors};
pub use request::{Access, Request};
pub use select::{
    Selection, build_selection, locate_cluster, locate_provider_error, resolve_standalone_layout, select_any,
    select_as_stored, select_desired, select_existing, select_ignoring_unusable_state,
};
