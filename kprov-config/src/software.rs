//! Combines the file's software keys with the pinned ones.

use kprov_model::distro::{DistroProfile, SoftwareRequest};
use kprov_model::layout::Layout;

use crate::file::ClusterFile;
use crate::os::OsCandidates;

pub fn build_software_request(
    file: &ClusterFile,
    os_candidates: &OsCandidates,
    profile: &DistroProfile,
    pinned: Option<&Layout>,
) -> SoftwareRequest {
    let os = os_candidates.select_cluster_os(pinned.map(|layout| &layout.os));
    let mut request = SoftwareRequest {
        os: os.unwrap_or_else(|| profile.os.clone()),
        version: file.version.clone(),
        source: file.source.clone(),
        pinned_source: pinned.map(|layout| layout.software.source.clone()),
        runtime: file.runtime.clone(),
        cni: file.network.cni.clone(),
    };
    if let Some(Layout { software, .. }) = pinned {
        let requested_version = file.version.as_deref();
        if requested_version.is_none_or(|requested| matches_version(requested, &software.version)) {
            request.version = Some(software.version.clone());
        }
        if profile.source_upgrades.is_empty() {
            request.source.get_or_insert_with(|| software.source.clone());
        }
        request.runtime.get_or_insert_with(|| software.runtime.clone());
        request.cni.get_or_insert_with(|| software.cni.clone());
    }
    request
}

/// Returns whether `requested` is a channel, or a prefix of `release` as `1.34` is of `1.34.3`.
fn matches_version(requested: &str, release: &str) -> bool {
    let is_channel = !requested.starts_with(|first: char| first.is_ascii_digit());
    is_channel
        || release
            .strip_prefix(requested)
            .is_some_and(|suffix| suffix.starts_with(['.', '+', '-']))
}
