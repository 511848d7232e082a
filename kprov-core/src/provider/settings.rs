//! The keys of a backend's settings that have the same meaning in every backend that defines them.

/// The name of the existing network that machines join. Static addresses must be unique within one such network.
pub const NETWORK_SETTING: &str = "network";

/// A list of published ports, each with its host port under `host`. A clone does not inherit it.
pub const PORTS_SETTING: &str = "ports";

/// The value of [`Capabilities::publishes_at`](super::Capabilities::publishes_at).
pub const PUBLIC_ADDRESS_SETTING: &str = "public_address";
