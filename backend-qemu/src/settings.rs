//! The backend's settings under `hypervisors:`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The QEMU accelerator. By default KVM if a probe shows that it runs a guest, and otherwise TCG emulation.
    pub accelerator: Option<Accelerator>,
    /// The QEMU CPU model. By default `host` with KVM, and when emulated `Haswell-noTSX`, or `Nehalem`
    /// for the built-in OS.
    #[schemars(length(min = 1))]
    pub cpu: Option<String>,
    /// Gives every machine a display adapter. A machine with another OS than the built-in one always has one.
    pub vga: bool,
    /// The path of the QEMU executable. By default `qemu-system-x86_64` on `PATH`.
    #[schemars(extend("format" = "path"))]
    pub program: Option<PathBuf>,
    /// TCP ports of this host's 127.0.0.1 that are forwarded to machines.
    #[schemars(length(max = 100))]
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Port {
    /// The port on this host.
    #[schemars(range(min = 1))]
    pub host: u16,
    /// A machine's host name, with or without the cluster's name.
    pub machine: String,
    /// The machine's port, such as a Service's NodePort.
    #[schemars(range(min = 1))]
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Accelerator {
    Kvm,
    Tcg,
}
