//! A cluster's providers, and what has been observed through them.

mod observation;
mod retrying;
mod set;
mod watchdog;

pub use observation::{HypervisorObservation, Observations, list_machines, list_owners, observe_cluster};
pub use retrying::RetryingProvider;
pub use set::{HypervisorSet, PowerState};
pub use watchdog::WatchedProvider;
