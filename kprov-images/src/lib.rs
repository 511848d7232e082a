//! kprov's cache of verified downloads and base images.
//!
//! Every entry is named by a digest of its inputs, is published atomically, and is rebuilt if its content changes. Any
//! number of tasks and processes can share one cache.
//!
//! Imports go in one direction: `api` uses `builders` and `bundle`, `builders` use `sources`, and all use `cache`.

#![warn(missing_docs)]

mod api;
mod blocking;
mod builders;
mod bundle;
mod cache;
mod checksum;
mod diagnose;
mod listing;
mod sources;
#[cfg(test)]
mod tests;

pub use api::{BuildLock, Cache};
pub use builders::base::validate_os_image;
pub use bundle::{BundledImage, PartialBundle};
pub use cache::EntryKind;
pub use listing::CacheEntry;
pub use sources::catalog::list_catalog_names;
