//! SSH access to guests.

mod client;
mod control;
mod key;
mod remote;
mod shell;
mod target;
mod tunnel;

pub use client::OpenSsh;
pub use key::SshKey;
pub use shell::{ConnectionScope, Inspection, Shell};
pub use target::{KEY_FILE, SshTarget};
pub use tunnel::open_tunnel;
