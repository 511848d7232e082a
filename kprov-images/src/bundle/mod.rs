//! Cache entries in one tar file, for a host with no network.

mod format;
mod reader;
mod writer;

pub use format::BundledImage;
pub use reader::read_bundle;
pub use writer::{PartialBundle, write_bundle};
