//! UEFI firmware, found through the descriptors that QEMU's `docs/interop/firmware.json` defines.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kprov_core::{Error, Result, fs, process};
use serde::{Deserialize, Serialize};

use crate::filesystem::read_json;

/// A flash image of a firmware descriptor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flash {
    pub filename: PathBuf,
    pub format: String,
}

/// UEFI firmware, and the template of the variable store that each machine gets a copy of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Uefi {
    pub executable: Flash,
    pub nvram_template: Flash,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Descriptor {
    interface_types: Vec<String>,
    mapping: Uefi,
    targets: Vec<Target>,
    features: Vec<String>,
}

#[derive(Deserialize)]
struct Target {
    architecture: String,
    machines: Vec<String>,
}

impl Descriptor {
    fn is_usable(&self) -> bool {
        let is_q35 = |target: &Target| {
            target.architecture == "x86_64" && target.machines.iter().any(|machine| machine.starts_with("pc-q35-"))
        };
        self.interface_types.iter().any(|interface| interface == "uefi")
            && self.targets.iter().any(is_q35)
            && !self
                .features
                .iter()
                .any(|feature| ["requires-smm", "enrolled-keys"].contains(&feature.as_str()))
            && self.mapping.executable.filename.is_file()
            && self.mapping.nvram_template.filename.is_file()
    }
}

/// Returns the first installed UEFI firmware without Secure Boot.
pub fn find_uefi(qemu: &Path) -> Result<Uefi> {
    let qemu_data_directory = qemu.ancestors().nth(2).map(|prefix| prefix.join("share"));
    let user = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let user = user.or_else(|| Some(std::env::home_dir()?.join(".config")));
    let roots = [
        Some("/usr/share".into()),
        qemu_data_directory,
        Some("/etc".into()),
        user,
    ];
    find_first_usable(roots.into_iter().flatten().map(|root| root.join("qemu/firmware"))).ok_or_else(|| {
        Error::failed("no UEFI firmware for QEMU is installed").fix(process::install_command("ovmf", "edk2-ovmf"))
    })
}

/// Descriptors take precedence in file name order. One in a later directory overrides one with the same name, or hides
/// it if the file is empty.
fn find_first_usable(directories: impl IntoIterator<Item = PathBuf>) -> Option<Uefi> {
    let files = directories
        .into_iter()
        .flat_map(|directory| fs::entries(&directory).unwrap_or_default());
    let files_by_name: BTreeMap<_, PathBuf> = files
        .map(|file| (file.file_name().map(ToOwned::to_owned), file))
        .collect();
    let mut descriptors = files_by_name
        .values()
        .filter_map(|file| read_json::<Descriptor>(file).ok()?);
    descriptors
        .find(Descriptor::is_usable)
        .map(|descriptor| descriptor.mapping)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn first_visible_firmware_without_secure_boot_is_selected() {
        let root = tempfile::tempdir().unwrap();
        let system = root.path().join("system");
        let user = root.path().join("user");
        let write_descriptor = |name: &str, architecture: &str, features: &[&str]| {
            let flash = json!({ "filename": system.join(name), "format": "raw" });
            let descriptor = json!({
                "interface-types": ["uefi"],
                "mapping": { "device": "flash", "executable": flash, "nvram-template": flash },
                "targets": [{ "architecture": architecture, "machines": ["pc-q35-*"] }],
                "features": features,
            });
            fs::write_private(&system.join(name), descriptor.to_string()).unwrap();
        };
        write_descriptor("10-secure.json", "x86_64", &["requires-smm", "secure-boot"]);
        write_descriptor("20-other.json", "i386", &[]);
        write_descriptor("30-hidden.json", "x86_64", &[]);
        write_descriptor("40-plain.json", "x86_64", &["acpi-s3"]);
        write_descriptor("50-later.json", "x86_64", &[]);
        fs::write_private(&user.join("30-hidden.json"), "").unwrap();

        assert_eq!(
            find_first_usable([system.clone(), user]).unwrap().executable.filename,
            system.join("40-plain.json")
        );
    }
}
