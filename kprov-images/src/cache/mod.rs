//! The cache on disk.
//!
//! An entry is a directory, `<kind>/<id>/`, with its content, its title and its integrity record. It is built in
//! `partial/<kind>-<id>/` and renamed when complete. The directory itself is locked: exclusively to build or remove the
//! entry, and shared to use it. So there are no lock files, and a killed process holds no lock.
//!
//! A damaged entry counts as absent, and is removed by the process that rebuilds it.

pub mod entry;
pub mod generations;
pub mod integrity;
mod staging;
mod store;

pub use entry::{EntryKind, Key};
pub use staging::{CacheLookup, StagingEntry, find_or_stage, get_or_build};
pub use store::{Store, UNWRITABLE_HELP};
