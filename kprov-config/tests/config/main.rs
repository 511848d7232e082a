//! Tests the crate through its public interface, with fake backends, distros and add-ons.

mod addons;
mod addresses;
mod assignments;
mod errors;
mod extensions;
mod fakes;
mod fixture;
mod limits;
mod pinning;
mod placement;
mod pools;
mod properties;
mod syntax;
