//! Upper bounds on input. They are far above real use, and bound the time and memory of parsing.

/// The maximum size of a cluster file, of one `--set`, and of a file of SSH keys or certificates.
pub const MAX_FILE_BYTES: usize = 256 * 1024;

/// The maximum nesting depth of lists and mappings.
pub const MAX_DEPTH: usize = 32;

/// The maximum number of keys and values, with every alias expanded.
pub const MAX_VALUES: usize = 100_000;

/// The maximum total size of keys and values, with every alias expanded.
pub const MAX_EXPANDED_BYTES: usize = 4 * 1024 * 1024;

/// The maximum number of machines in a cluster.
pub const MAX_MACHINES: u32 = 2000;

/// The maximum number of errors in one report.
pub const MAX_ERRORS: usize = 50;

/// The maximum number of hypervisors of a cluster.
pub const MAX_HYPERVISORS: usize = 100;
