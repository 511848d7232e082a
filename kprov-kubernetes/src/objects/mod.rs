//! Objects of any kind, as JSON.

mod client;
mod json;
mod reference;

pub use client::ObjectClient;
pub use json::{build_merge_patch, build_object, build_secret, find_condition, get_uid, is_condition_true, iter_array};
pub use reference::ObjectRef;
