//! Builds disk images and container images from the sources.

pub mod base;
pub mod builtin;
pub mod oci;
