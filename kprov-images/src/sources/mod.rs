//! The origins of files: HTTP servers, conda-forge and Debian.

pub mod catalog;
pub mod conda;
pub mod context;
pub mod debian;
pub mod download;
pub mod http;
pub mod local_file;
