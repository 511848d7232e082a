//! What the host stores for each cluster.

mod cluster_state;
pub mod directory;
pub mod external;
pub mod kubeconfig;
mod secret_cache;
mod store;
pub mod versioned;

pub use cluster_state::{Source, State, set_optional_value};
pub use directory::ClusterDirectory;
pub use secret_cache::SecretCache;
pub use store::StateStore;
