//! The defaults and the valid values of `version`, `source`, `runtime` and `network.cni`.

use kprov_addons::cni;
use kprov_core::{Error, Result};
use kprov_kubernetes::version::parse_components;
use kprov_model::distro::{SoftwareRequest, select_supported_value};
use kprov_model::layout::{Os, Software};

use super::packages;
use super::stack::{CONTAINERD, CRI_O, PACKAGES, UPSTREAM};
use super::upstream::STABLE;

pub const NAME: &str = "kubeadm";
const DEFAULT_RELEASE_LINE: &str = "1.34";
/// The first minor version whose kubeadm reads v1beta4.
const MIN_MINOR_VERSION: u32 = 31;

pub fn resolve_software(request: &SoftwareRequest) -> Result<Software> {
    let requested_runtime = match request.runtime.as_deref() {
        Some("crio") => Some(CRI_O),
        other => other,
    };
    let runtime = select_supported_value(NAME, "runtime", requested_runtime, &[CONTAINERD, CRI_O])?;
    let packaged_release = packages::find_release(request.version.as_deref());
    let sources = if request.os == Os::Builtin && runtime == CONTAINERD && packaged_release.is_ok() {
        [PACKAGES, UPSTREAM]
    } else {
        [UPSTREAM, PACKAGES]
    };
    // A cluster from packages moves to upstream when it is upgraded to a version that has no packages.
    let pinned_source = request
        .pinned_source
        .as_deref()
        .filter(|source| *source != PACKAGES || packaged_release.is_ok());
    let source = select_supported_value(NAME, "source", request.source.as_deref().or(pinned_source), &sources)?;
    if source == PACKAGES && runtime != CONTAINERD {
        let error = Error::bad_input(format!("`source: packages` supports only containerd, not {runtime}"));
        return Err(error.fix("set `source: upstream`").at(["runtime"]));
    }
    let version = if source == PACKAGES {
        packaged_release?.version
    } else {
        request.version.as_deref().unwrap_or(DEFAULT_RELEASE_LINE)
    };
    let is_supported =
        matches!(parse_components(version)[..], [1, minor] | [1, minor, _] if minor >= MIN_MINOR_VERSION);
    if !is_supported && version != STABLE {
        let error = Error::bad_input(format!("unsupported kubeadm version {version}"));
        let fix = format!("use `{STABLE}`, or 1.{MIN_MINOR_VERSION} or later, written like 1.34 or 1.34.3");
        return Err(error.fix(fix).at(["version"]));
    }
    let pod_networks = [&[Software::ROUTED][..], &cni::CHARTS].concat();
    Ok(Software {
        version: version.to_owned(),
        source,
        runtime,
        cni: select_supported_value(NAME, "network.cni", request.cni.as_deref(), &pod_networks)?,
    })
}
