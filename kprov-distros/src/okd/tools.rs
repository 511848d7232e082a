//! `openshift-install` and `oc`: the user's, or those of the release, verified with its checksums.

use std::path::{Path, PathBuf};

use kprov_core::provider::VspherePlatform;
use kprov_core::{Context, Error, Result, process};
use kprov_model::cache::ArtifactCache;
use kprov_model::layout::{Layout, Os, Software};
use kprov_model::recipe::{Artifact, Checksum};
use serde_json::Value;
use tokio::process::Command;

use super::settings::Settings;
use super::software::OPENSHIFT;

pub struct Tools<'a> {
    software: &'a Software,
    cache: &'a dyn ArtifactCache,
    settings: Settings,
}

impl<'a> Tools<'a> {
    pub fn new(layout: &'a Layout, cache: &'a dyn ArtifactCache) -> Result<Self> {
        Ok(Self {
            software: &layout.software,
            cache,
            settings: Settings::from_layout(layout)?,
        })
    }

    pub async fn fetch_installer(&self) -> Result<PathBuf> {
        match &self.settings.installer {
            Some(path) => Ok(path.clone()),
            None => self.fetch_program("install", "openshift-install").await,
        }
    }

    pub async fn fetch_client(&self) -> Result<PathBuf> {
        match &self.settings.client {
            Some(path) => Ok(path.clone()),
            None => self.fetch_program("client", "oc").await,
        }
    }

    async fn fetch_program(&self, package: &str, name: &'static str) -> Result<PathBuf> {
        let version = &self.software.version;
        let base_url = if self.software.source == OPENSHIFT {
            format!("https://mirror.openshift.com/pub/openshift-v4/x86_64/clients/ocp/{version}")
        } else {
            format!("https://github.com/okd-project/okd/releases/download/{version}")
        };
        let url = format!("{base_url}/openshift-{package}-linux-{version}.tar.gz");
        let archive = Artifact::Download {
            url: url.clone(),
            checksum: Checksum::Published(format!("{base_url}/sha256sum.txt")),
        };
        let build = move |destination: PathBuf| async move {
            let archive = self.cache.fetch_artifact(&archive).await?;
            extract_program(&archive, name, &destination).await
        };
        let title = format!("{name} {version}");
        self.cache
            .get_or_build_file(&title, &url, Box::new(|destination| Box::pin(build(destination))))
            .await
    }

    /// Verifies the installer's version, and returns the pull spec of the release that is built into it.
    pub async fn query_release_image(&self) -> Result<String> {
        let output = process::run(Command::new(self.fetch_installer().await?).arg("version")).await?;
        let actual = output
            .lines()
            .next()
            .and_then(|line| line.rsplit(' ').next())
            .unwrap_or_default();
        let expected = &self.software.version;
        if actual != expected {
            let message = format!("openshift-install installs {actual}, and the cluster's version is {expected}");
            return Err(Error::bad_input(message)
                .fix(format!("set `version: {actual}`"))
                .at(["okd", "installer"]));
        }
        match output.lines().find_map(|line| line.strip_prefix("release image ")) {
            Some(image) => Ok(image.to_owned()),
            None => Err(Error::failed("openshift-install names no release image").output(&output)),
        }
    }

    /// Returns the CoreOS image that the release boots on `platform`.
    pub async fn resolve_boot_image(&self, platform: Option<&str>) -> Result<Os> {
        self.query_release_image().await?;
        let installer = self.fetch_installer().await?;
        let output = process::run(Command::new(installer).args(["coreos", "print-stream-json"])).await?;
        let stream: Value = serde_json::from_str(&output).context("parsing the installer's CoreOS stream")?;
        let (artifact, formats): (_, &[&str]) = if platform == Some(VspherePlatform::NAME) {
            ("vmware", &["ova"])
        } else {
            ("qemu", &["qcow2.gz", "qcow2.xz"])
        };
        for format in formats {
            let disk = &stream["architectures"]["x86_64"]["artifacts"][artifact]["formats"][format]["disk"];
            if let Some(url) = disk["location"].as_str()
                && let Some(sha256) = disk["sha256"].as_str()
            {
                return Ok(Os::Url {
                    url: url.to_owned(),
                    sha256: sha256.to_owned(),
                });
            }
        }
        Err(Error::failed(format!(
            "the installer's CoreOS stream has no image for {artifact}"
        )))
    }
}

/// Extracts the whole archive, since `oc` and `kubectl` are one file, and either may be the link to the other.
async fn extract_program(archive: &Path, name: &str, destination: &Path) -> Result<()> {
    let parent = destination.parent().unwrap_or(Path::new("."));
    let directory = tempfile::tempdir_in(parent).context("creating a temporary directory")?;
    let mut tar = Command::new("tar");
    tar.args(["--no-same-owner", "-xzf"])
        .arg(archive)
        .arg("-C")
        .arg(directory.path());
    process::run(&mut tar).await?;
    std::fs::rename(directory.path().join(name), destination).context(format_args!("extracting {name}"))
}
