//! Scripts that import the image archive on their standard input into a container runtime.

/// For containerd, with `ctr` on the `PATH`.
pub const CONTAINERD_IMPORT_SCRIPT: &str = include_str!("scripts/import-containerd.sh");

/// For CRI-O, which has no import command but shares its image store with Podman.
pub const CRI_O_IMPORT_SCRIPT: &str = "podman load --quiet";
