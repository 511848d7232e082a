//! Tests of the cache as a whole.

mod bundles;
mod fixture;
mod integrity;
mod keys;
mod refresh;
