//! Every pinned version of `source: upstream`, and the end of life of each release line.

use k8s_openapi::jiff::civil::{Date, date};
use kprov_kubernetes::version::get_minor_version;

/// The versions of the programs that do not follow Kubernetes' minor version.
pub struct RuntimeVersions {
    pub containerd: &'static str,
    pub runc: &'static str,
    pub cni_plugins: &'static str,
}

/// A long-term release of containerd, with the runc and the CNI plug-ins that it is tested with.
pub const RUNTIME: RuntimeVersions = RuntimeVersions {
    containerd: "2.3.9",
    runc: "1.5.3",
    cni_plugins: "1.9.1",
};
/// What a bundle of kprov 0.1.0 has if it has no baked image. Its CRI-O and crictl are those of [`get_first_tag`].
pub const BUNDLED_RUNTIME: RuntimeVersions = RuntimeVersions {
    containerd: "2.2.1",
    runc: "1.4.0",
    cni_plugins: "1.9.0",
};
/// The etcd that a cluster from packages runs before 3.6, which must not follow a release before 3.5.20.
pub const INTERMEDIATE_ETCD_TAG: &str = "3.5.24-0";

/// One minor version of Kubernetes.
struct ReleaseLine {
    minor_version: u32,
    end_of_life: Date,
    /// The patch releases of CRI-O and crictl, whose minor version is that of Kubernetes.
    crio_patch: u32,
    crictl_patch: u32,
}

impl ReleaseLine {
    const fn new(minor_version: u32, end_of_life: Date, crio_patch: u32, crictl_patch: u32) -> Self {
        Self {
            minor_version,
            end_of_life,
            crio_patch,
            crictl_patch,
        }
    }
}

const RELEASE_LINES: [ReleaseLine; 7] = [
    ReleaseLine::new(31, date(2025, 11, 11), 13, 1),
    ReleaseLine::new(32, date(2026, 2, 28), 13, 0),
    ReleaseLine::new(33, date(2026, 6, 28), 13, 0),
    ReleaseLine::new(34, date(2026, 10, 27), 15, 0),
    ReleaseLine::new(35, date(2027, 2, 28), 13, 0),
    ReleaseLine::new(36, date(2027, 6, 28), 10, 0),
    ReleaseLine::new(37, date(2027, 10, 28), 5, 0),
];

fn find_release_line(version: &str) -> Option<&'static ReleaseLine> {
    RELEASE_LINES
        .iter()
        .find(|line| line.minor_version == get_minor_version(version))
}

/// Returns the tag of CRI-O for a Kubernetes `version`. A line that is newer than the table gets its first release.
pub fn get_crio_tag(version: &str) -> String {
    format_tag(version, |line| line.crio_patch)
}

/// As [`get_crio_tag`], for crictl.
pub fn get_crictl_tag(version: &str) -> String {
    format_tag(version, |line| line.crictl_patch)
}

/// Returns the tag of the first release of CRI-O or crictl for a Kubernetes `version`.
pub fn get_first_tag(version: &str) -> String {
    format_tag(version, |_| 0)
}

fn format_tag(version: &str, get_patch: fn(&ReleaseLine) -> u32) -> String {
    let patch = find_release_line(version).map_or(0, get_patch);
    format!("v1.{}.{patch}", get_minor_version(version))
}

/// Returns one line for the user if `version` is past its end of life on `today`.
pub fn describe_end_of_life(version: &str, today: Date) -> Option<String> {
    let ReleaseLine {
        minor_version,
        end_of_life,
        ..
    } = find_release_line(version).filter(|line| line.end_of_life < today)?;
    Some(format!(
        "Kubernetes 1.{minor_version} reached its end of life on {end_of_life}: set `version: \"1.{}\"` to upgrade, or \
         `version: stable` for a new cluster.",
        minor_version + 1
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn end_of_life_is_reported_only_after_its_date() {
        assert_eq!(describe_end_of_life("1.34.3", date(2026, 10, 27)), None);
        assert_eq!(describe_end_of_life("1.99.0", date(2030, 1, 1)), None);
        let line = describe_end_of_life("1.34.3", date(2026, 10, 28)).unwrap();
        assert!(
            line.contains("2026-10-27") && line.contains("`version: \"1.35\"`"),
            "{line}"
        );
    }

    /// The dates are those of containerd's RELEASES.md.
    #[test]
    fn containerd_is_supported_as_long_as_every_release_line() {
        let lines = [("2.2.", date(2026, 11, 6)), ("2.3.", date(2028, 4, 30))];
        let (_, end_of_life) = lines
            .into_iter()
            .find(|(prefix, _)| RUNTIME.containerd.starts_with(prefix))
            .unwrap();
        assert!(RELEASE_LINES.iter().all(|line| line.end_of_life <= end_of_life));
    }

    #[test]
    fn tools_follow_the_minor_version() {
        assert_eq!(get_crio_tag("1.36.4"), "v1.36.10");
        assert_eq!(get_crictl_tag("1.99.2"), "v1.99.0");
    }
}
