//! Converts the cluster file and `--set` into a [`Layout`](kprov_model::layout::Layout), in three stages:
//!
//! 1. A [`Document`] is the parsed input: untyped text, with source positions.
//! 2. [`Document::validate`] checks it against the schemas of kprov and its [`Extensions`], and returns a [`Spec`].
//! 3. [`Spec::resolve`] fills in the defaults.
//!
//! Each stage reports all its errors at once, each with its line or its `--set`. No stage uses the network.

#![warn(missing_docs)]

mod certificates;
mod cidr;
mod document;
mod editor_schema;
mod extensions;
mod file;
pub mod limits;
mod names;
mod os;
mod printable;
mod resolve;
mod schema;
mod software;
mod spec;
mod suggest;
mod validate;

pub use cidr::cidrs_overlap;
pub use document::{Document, read_text, tree};
pub use editor_schema::build_schema;
pub use extensions::Extensions;
pub use names::validate_name;
pub use printable::format_printable;
pub use resolve::{HypervisorInfo, ResolveContext};
pub use spec::Spec;
pub use validate::guest_servers::validate_proxy_url;
