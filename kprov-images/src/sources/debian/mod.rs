//! Debian's packages, fetched by mmdebstrap, which locates them and verifies their signatures.

pub mod apt_sources;
pub mod build_directory;
pub mod mmdebstrap;
pub mod prerequisites;
pub mod program;
pub mod validation;
