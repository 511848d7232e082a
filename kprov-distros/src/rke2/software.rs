//! The defaults and the valid values of `version`, `source`, `runtime` and `network.cni`.

use kprov_core::{Context, Error, Result};
use kprov_kubernetes::objects::iter_array;
use kprov_kubernetes::version::{is_exact_release, parse_components};
use kprov_model::cache::ArtifactCache;
use kprov_model::distro::{SoftwareRequest, select_supported_value};
use kprov_model::layout::Software;
use serde_json::Value;

pub const NAME: &str = "rke2";
const DEFAULT_RELEASE: &str = "1.35.7+rke2r1";
/// The first minor version of which every release supports Traefik.
const MIN_MINOR_VERSION: u32 = 31;
const CHANNELS_URL: &str = "https://update.rke2.io/v1-release/channels";

pub fn resolve_software(request: &SoftwareRequest) -> Result<Software> {
    let pod_networks = ["canal", "calico", "cilium", "flannel"];
    Ok(Software {
        version: normalize_version(request.version.as_deref().unwrap_or(DEFAULT_RELEASE))?,
        source: select_supported_value(NAME, "source", request.source.as_deref(), &["upstream"])?,
        runtime: select_supported_value(NAME, "runtime", request.runtime.as_deref(), &["containerd"])?,
        cni: select_supported_value(NAME, "network.cni", request.cni.as_deref(), &pod_networks)?,
    })
}

/// Accepts a channel, a release line or a release, and adds the default revision to a release.
fn normalize_version(version: &str) -> Result<String> {
    if ["stable", "latest"].contains(&version) {
        return Ok(version.to_owned());
    }
    let (number, revision) = version.split_once("+rke2r").unwrap_or((version, "1"));
    let is_numeric = number.chars().all(|c| c == '.' || c.is_ascii_digit()) && revision.parse::<u32>().is_ok();
    let message = match parse_components(version)[..] {
        [1, minor] if minor >= MIN_MINOR_VERSION && is_numeric && number == version => return Ok(version.to_owned()),
        [1, minor, _] if minor >= MIN_MINOR_VERSION && is_numeric => return Ok(format!("{number}+rke2r{revision}")),
        _ if version.contains("-rancher") => {
            format!("{version} is a version of RKE1, which reached end of life in July 2025; kprov installs RKE2")
        }
        _ => format!("unsupported RKE2 version {version}"),
    };
    let fix = format!(
        "use stable, latest, a release line from 1.{MIN_MINOR_VERSION}, or a release such as {DEFAULT_RELEASE}"
    );
    Err(Error::bad_input(message).fix(fix).at(["version"]))
}

pub async fn resolve_release(version: &str, cache: &dyn ArtifactCache) -> Result<String> {
    if is_exact_release(version) {
        return Ok(version.to_owned());
    }
    let channel_id = if version.starts_with('1') {
        format!("v{version}")
    } else {
        version.to_owned()
    };
    let text = cache.fetch_text(CHANNELS_URL).await?;
    let channels: Value = serde_json::from_str(&text).context(format_args!("parsing {CHANNELS_URL}"))?;
    let is_valid_release = |release: &&str| {
        is_exact_release(release) && release.chars().all(|c| c.is_ascii_alphanumeric() || ".+-".contains(c))
    };
    iter_array(&channels["data"])
        .find(|channel| channel["id"] == channel_id)
        .and_then(|channel| channel["latest"].as_str()?.strip_prefix('v'))
        .filter(is_valid_release)
        .map(str::to_owned)
        .ok_or_else(|| Error::not_found(format!("RKE2 has no release in the channel {channel_id}")))
}
