//! The systemd units of this host's libvirt.

use std::path::Path;

use kprov_core::process;

/// How libvirt's drivers are divided among daemons. The units of the two kinds conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Daemons {
    Monolithic,
    Modular,
}

impl Daemons {
    /// Returns the kind that is enabled, or else the kind that is installed, or else the distribution's default.
    pub fn detect() -> Self {
        Self::detect_under(Path::new("/"), process::find("dnf").is_some())
    }

    fn detect_under(root: &Path, has_dnf: bool) -> Self {
        let indicators = [
            (
                "etc/systemd/system/sockets.target.wants/virtqemud.socket",
                Self::Modular,
            ),
            (
                "etc/systemd/system/sockets.target.wants/libvirtd.socket",
                Self::Monolithic,
            ),
            ("usr/lib/systemd/system/virtqemud.socket", Self::Modular),
            ("usr/lib/systemd/system/libvirtd.socket", Self::Monolithic),
        ];
        match indicators.into_iter().find(|(unit, _)| root.join(unit).exists()) {
            Some((_, daemons)) => daemons,
            None if has_dnf => Self::Modular,
            None => Self::Monolithic,
        }
    }

    /// Returns the command that starts every driver that the backend uses.
    pub fn get_start_command(self) -> &'static str {
        match self {
            Self::Monolithic => "sudo systemctl start libvirtd",
            Self::Modular => "sudo systemctl start virt{qemu,network,storage,nwfilter}d.socket",
        }
    }

    /// Returns the service that contains the network driver.
    pub fn get_network_service(self) -> &'static str {
        match self {
            Self::Monolithic => "libvirtd",
            Self::Modular => "virtnetworkd",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn enabled_units_override_installed_units_and_the_distribution() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(Daemons::detect_under(root.path(), false), Daemons::Monolithic);
        assert_eq!(Daemons::detect_under(root.path(), true), Daemons::Modular);
        for (unit, expected) in [
            ("usr/lib/systemd/system/libvirtd.socket", Daemons::Monolithic),
            ("usr/lib/systemd/system/virtqemud.socket", Daemons::Modular),
            (
                "etc/systemd/system/sockets.target.wants/libvirtd.socket",
                Daemons::Monolithic,
            ),
        ] {
            kprov_core::fs::write_private(&root.path().join(unit), "").unwrap();
            assert_eq!(Daemons::detect_under(root.path(), true), expected, "{unit}");
        }
    }
}
