//! Clusters of QEMU machines with blank disks, which start quickly.

use std::path::Path;

use kprov_test_harness::{CommandOutput, Kprov};

/// Powers the machines on, and does not wait for an OS.
pub const UP: [&str; 3] = ["up", "--until", "machines"];

/// Writes a cluster file, without `name`, and its disk image into `directory`.
pub fn write_project(directory: &Path, extra_keys: &str) {
    std::fs::create_dir_all(directory).unwrap();
    std::fs::write(directory.join("blank.raw"), [&[0; 510][..], b"\x55\xaa"].concat()).unwrap();
    let keys =
        "os: ./blank.raw\nsource: packages\nbake: false\nnetwork: { egress: false }\npools: { worker: { count: 0 } }\n";
    std::fs::write(directory.join("kprov.yaml"), format!("{keys}{extra_keys}")).unwrap();
}

/// Uses a separate cache, to keep the blank image out of the shared cache.
pub fn create_kprov() -> Kprov {
    let kprov = Kprov::default();
    let cache = kprov.dir().join("cache");
    kprov.env("KPROV_CACHE", cache)
}

/// Runs a command in a subdirectory of the temporary directory.
pub fn run_in(kprov: &Kprov, directory: &str, arguments: &[&str]) -> CommandOutput {
    CommandOutput::of(kprov.command(arguments).current_dir(kprov.dir().join(directory)))
}
