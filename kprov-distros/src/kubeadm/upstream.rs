//! `source: upstream`: each project's own binaries and images, verified with the checksums that it publishes.

use kprov_core::guest::GuestFile;
use kprov_core::{Error, Result};
use kprov_kubernetes::version::is_exact_release;
use kprov_model::cache::ArtifactCache;
use kprov_model::layout::{Layout, Service};
use kprov_model::recipe::{Artifact, BakeStep, Checksum};
use kprov_model::script::render_script;

use super::install::render_install_script;
use super::stack::Stack;
use super::versions::{self, BUNDLED_RUNTIME, RUNTIME};

const KUBERNETES_URL: &str = "https://dl.k8s.io/release";
const REGISTRY: &str = "registry.k8s.io";
/// The channel of the newest release.
pub const STABLE: &str = "stable";

pub async fn resolve_release(version: &str, cache: &dyn ArtifactCache) -> Result<String> {
    if is_exact_release(version) {
        return Ok(version.to_owned());
    }
    let (url, expected_prefix) = if version == STABLE {
        (format!("{KUBERNETES_URL}/stable.txt"), "1.".to_owned())
    } else {
        (format!("{KUBERNETES_URL}/stable-{version}.txt"), format!("{version}."))
    };
    let text = cache.fetch_text(&url).await?;
    let release = text.trim().trim_start_matches('v');
    let is_numeric = release
        .chars()
        .all(|character| character.is_ascii_digit() || character == '.');
    if !(is_numeric && is_exact_release(release) && release.starts_with(&expected_prefix)) {
        return Err(Error::failed(format!("{url} does not name a release of {version}")));
    }
    Ok(release.to_owned())
}

/// Refuses an upgrade whose images no node can pull.
pub fn validate_registry_access(layout: &Layout) -> Result<()> {
    let has_mirror = layout
        .registries
        .get(REGISTRY)
        .is_some_and(|registry| !registry.mirrors.is_empty());
    let has_own_registry = layout.find_service_host(Service::Registry).is_some();
    let has_route = layout.network.egress || layout.proxy.is_some();
    if has_route || has_mirror || has_own_registry || Stack::from_software(&layout.software).is_packaged {
        return Ok(());
    }
    let version = &layout.software.version;
    let message = format!("the upgrade to {version} pulls images from {REGISTRY}, and `network.egress` is false");
    Err(Error::bad_input(message).fix(format!(
        "add a mirror that the nodes reach for {REGISTRY} under `registries`"
    )))
}

pub fn get_program(version: &str, name: &str) -> Artifact {
    describe_download(format!("{KUBERNETES_URL}/v{version}/bin/linux/amd64/{name}"), ".sha256")
}

/// Builds the steps that install the container runtime, the CNI plug-ins and crictl.
pub fn build_runtime_steps(stack: Stack, kubernetes_version: &str) -> Vec<BakeStep> {
    let first_tag = versions::get_first_tag(kubernetes_version);
    if stack.is_crio {
        let archive = supersede(describe_crio, &versions::get_crio_tag(kubernetes_version), &first_tag);
        let script = include_str!("scripts/install-cri-o.sh").to_owned();
        return vec![build_install_step("CRI-O", script, archive)];
    }
    let crictl = supersede(
        describe_crictl,
        &versions::get_crictl_tag(kubernetes_version),
        &first_tag,
    );
    let containerd = supersede(describe_containerd, RUNTIME.containerd, BUNDLED_RUNTIME.containerd);
    let runc = supersede(describe_runc, RUNTIME.runc, BUNDLED_RUNTIME.runc);
    let plugins = supersede(describe_cni_plugins, RUNTIME.cni_plugins, BUNDLED_RUNTIME.cni_plugins);
    let unit = GuestFile::new(
        "/etc/systemd/system/containerd.service",
        include_str!("templates/containerd.service"),
    );
    let adoption_script = render_script(
        include_str!("scripts/adopt-runtime.sh"),
        &[
            ("CRI_SOCKET", &stack.get_cri_socket()),
            ("PAUSE_IMAGE", stack.get_pause_image()),
        ],
    );
    vec![
        build_extract_step("crictl", "/usr/bin", crictl),
        BakeStep::Run {
            description: "checking the installed runtime".to_owned(),
            script: adoption_script,
            input: None,
        },
        BakeStep::Files(vec![unit]),
        // On RHEL, sudo's PATH omits /usr/local.
        build_extract_step("containerd", "/usr", containerd),
        build_install_step("runc", render_install_script("runc"), runc),
        build_extract_step("the CNI plug-ins", "/opt/cni/bin", plugins),
    ]
}

pub fn build_pull_step(stack: Stack, version: &str) -> BakeStep {
    let variables = [
        ("KUBERNETES_VERSION", version),
        ("CRI_SOCKET", &stack.get_cri_socket()),
        ("PAUSE_IMAGE", stack.get_pause_image()),
        ("BUSYBOX_IMAGE", stack.get_busybox_image()),
    ];
    BakeStep::Run {
        description: "pulling container images".to_owned(),
        script: render_script(include_str!("scripts/pull-images.sh"), &variables),
        input: None,
    }
}

fn build_extract_step(name: &str, destination: &str, archive: Artifact) -> BakeStep {
    let script = render_script(
        include_str!("scripts/extract-archive.sh"),
        &[("DESTINATION", destination)],
    );
    build_install_step(name, script, archive)
}

fn build_install_step(name: &str, script: String, input: Artifact) -> BakeStep {
    BakeStep::Run {
        description: format!("installing {name}"),
        script,
        input: Some(input),
    }
}

fn supersede(describe: fn(&str) -> Artifact, current_version: &str, previous_version: &str) -> Artifact {
    Artifact::Superseding {
        current: Box::new(describe(current_version)),
        previous: Box::new(describe(previous_version)),
    }
}

fn describe_crio(tag: &str) -> Artifact {
    let url = format!("https://storage.googleapis.com/cri-o/artifacts/cri-o.amd64.{tag}.tar.gz");
    describe_download(url, ".sha256sum")
}

fn describe_crictl(tag: &str) -> Artifact {
    let file = format!("crictl-{tag}-linux-amd64.tar.gz");
    describe_download(format_github_url("kubernetes-sigs/cri-tools", tag, &file), ".sha256")
}

/// The dynamically linked build needs a newer C library than RHEL 9 has.
fn describe_containerd(version: &str) -> Artifact {
    let file = format!("containerd-static-{version}-linux-amd64.tar.gz");
    describe_download(
        format_github_url("containerd/containerd", &format!("v{version}"), &file),
        ".sha256sum",
    )
}

fn describe_runc(version: &str) -> Artifact {
    let format_url = |file: &str| format_github_url("opencontainers/runc", &format!("v{version}"), file);
    Artifact::Download {
        url: format_url("runc.amd64"),
        checksum: Checksum::Published(format_url("runc.sha256sum")),
    }
}

fn describe_cni_plugins(version: &str) -> Artifact {
    let file = format!("cni-plugins-linux-amd64-v{version}.tgz");
    describe_download(
        format_github_url("containernetworking/plugins", &format!("v{version}"), &file),
        ".sha256",
    )
}

fn format_github_url(repository: &str, tag: &str, file: &str) -> String {
    format!("https://github.com/{repository}/releases/download/{tag}/{file}")
}

/// Describes a download whose checksum is published at its URL followed by `checksum_suffix`.
fn describe_download(url: String, checksum_suffix: &str) -> Artifact {
    Artifact::Download {
        checksum: Checksum::Published(format!("{url}{checksum_suffix}")),
        url,
    }
}
