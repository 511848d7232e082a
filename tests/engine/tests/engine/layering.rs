//! What the engine's source must not know.

use std::path::{Path, PathBuf};

use kprov_core::fs;

const FORBIDDEN_NAMES: [&str; 10] = [
    "qemu",
    "libvirt",
    "vsphere",
    "vcenter",
    "slirp",
    "kubeadm",
    "rke2",
    "okd",
    "openshift",
    "coreos",
];

fn list_files(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.to_owned()];
    }
    fs::entries(path)
        .unwrap()
        .iter()
        .flat_map(|entry| list_files(entry))
        .collect()
}

#[test]
fn engine_names_no_backend_and_no_distro() {
    let files = list_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../kprov-engine"));
    assert!(files.iter().any(|path| path.ends_with("Cargo.toml")) && files.iter().any(|path| path.ends_with("lib.rs")));
    let mut violations = Vec::new();
    for path in files {
        let text = std::fs::read_to_string(&path).unwrap().to_lowercase();
        for name in FORBIDDEN_NAMES
            .iter()
            .chain(&["kprov-distros", "kprov-backend"])
            .filter(|name| text.contains(**name))
        {
            violations.push(format!("{} names {name}", path.display()));
        }
    }
    assert_eq!(violations, [""; 0]);
}
