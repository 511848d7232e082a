//! The defaults and the valid values of `version`, `source`, `runtime` and `network.cni`.

use kprov_core::{Error, Result};
use kprov_kubernetes::version::{is_exact_release, parse_components};
use kprov_model::distro::{SoftwareRequest, select_supported_value};
use kprov_model::layout::Software;

pub const NAME: &str = "okd";
/// The `source` of Red Hat's releases.
pub const OPENSHIFT: &str = "openshift";
const DEFAULT_RELEASE: &str = "4.22.0-okd-scos.7";

pub fn resolve_software(request: &SoftwareRequest) -> Result<Software> {
    let source = select_supported_value(NAME, "source", request.source.as_deref(), &["okd", OPENSHIFT])?;
    let is_openshift = source == OPENSHIFT;
    let version = match request.version.as_deref() {
        Some(prefix) if !is_openshift && DEFAULT_RELEASE.starts_with(&format!("{prefix}.")) => DEFAULT_RELEASE,
        Some(version) => version,
        None => DEFAULT_RELEASE,
    };
    if !is_exact_release(version) || parse_components(version)[0] < 4 || version.contains("okd") == is_openshift {
        let error = Error::bad_input(format!("{version} is not a release of {source}"));
        let fix =
            format!("use an OKD release such as {DEFAULT_RELEASE}, or `source: openshift` and one such as 4.21.3");
        return Err(error.fix(fix).at(["version"]));
    }
    Ok(Software {
        version: version.to_owned(),
        source,
        runtime: select_supported_value(NAME, "runtime", request.runtime.as_deref(), &["cri-o"])?,
        cni: select_supported_value(NAME, "network.cni", request.cni.as_deref(), &["ovn-kubernetes"])?,
    })
}
