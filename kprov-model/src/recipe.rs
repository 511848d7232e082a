//! The steps that turn a base OS into a node. Their serialized form is an input of image ids and cache keys.

use kprov_core::guest::GuestFile;
use serde::Serialize;

/// What is installed on a base OS.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Recipe {
    /// Such as `kubeadm 1.34.3`. It identifies the image in listings and in bundles.
    pub title: String,
    /// Installed from the OS's own repositories, before the steps.
    pub packages: Vec<Package>,
    /// Run in order.
    pub steps: Vec<BakeStep>,
}

impl Recipe {
    /// Returns the Debian names of the packages, sorted and without duplicates.
    pub fn list_deb_packages(&self) -> Vec<String> {
        let mut names: Vec<String> = self.packages.iter().filter_map(|package| package.deb.clone()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Returns the inputs of the steps.
    pub fn list_artifacts(&self) -> Vec<&Artifact> {
        let inputs = self.steps.iter().filter_map(|step| match step {
            BakeStep::Run { input, .. } => input.as_ref(),
            BakeStep::Files(_) => None,
        });
        inputs.collect()
    }
}

/// An OS package.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Package {
    /// Its name in Debian and Ubuntu, or `None` if they need none.
    pub deb: Option<String>,
    /// Its name in Fedora and Enterprise Linux, or `None` if they need none.
    pub rpm: Option<String>,
}

impl Package {
    /// Creates a package that has the same name in both families.
    pub fn new(name: &str) -> Self {
        Self::with_names(name, name)
    }

    /// Creates a package whose name differs between the families.
    pub fn with_names(deb: &str, rpm: &str) -> Self {
        Self {
            deb: Some(deb.to_owned()),
            rpm: Some(rpm.to_owned()),
        }
    }
}

/// One step of a [`Recipe`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum BakeStep {
    /// Writes files.
    Files(Vec<GuestFile>),
    /// Runs a shell script as root.
    Run {
        /// Shown as progress, such as `installing kubelet`.
        #[serde(rename = "doing")]
        description: String,
        /// The script's text.
        script: String,
        /// The script's standard input, which the host fetches and verifies.
        input: Option<Artifact>,
    },
}

/// One file that the host can fetch or build.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Artifact {
    /// A file to download.
    Download {
        /// The file's URL, before mirrors are applied.
        url: String,
        /// How the file is verified.
        checksum: Checksum,
    },
    /// A download whose pinned version has changed. A command that has read a bundle uses `previous` if the cache has
    /// only that.
    Superseding {
        /// The download of the pinned version.
        current: Box<Artifact>,
        /// The download that the earlier release pinned.
        previous: Box<Artifact>,
    },
    /// A file from a conda-forge package.
    Conda(CondaFile),
    /// An OCI archive of container images that are built on the host.
    Images(Vec<WrappedImage>),
}

/// The expected digest of a download.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Checksum {
    /// A SHA-256, in hex.
    Sha256(String),
    /// The URL of the publisher's SHA-256 or SHA-512 sums: a bare sum, or a list that contains the file's name.
    Published(String),
}

/// A file in a package of conda-forge's `linux-64`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CondaFile {
    /// The package's file name.
    pub package: String,
    /// The package's SHA-256, in hex.
    pub sha256: String,
    /// The path within the package, such as `bin/kubeadm`.
    pub path: String,
}

/// A container image made of programs from packages. Its `PATH` has `/usr/local/bin`, `/usr/sbin` and `/usr/bin`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct WrappedImage {
    /// The image's name, with its registry and tag.
    pub name: String,
    /// Its layers, from the bottom.
    pub layers: Vec<Layer>,
    /// Its entrypoint.
    pub entrypoint: Vec<String>,
}

/// One layer of a [`WrappedImage`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Layer {
    /// The C library, BusyBox with all its applets, `nft` and `conntrack`, from Debian 13.
    Userland,
    /// A program from conda-forge.
    Conda {
        /// The program's source.
        file: CondaFile,
        /// Its absolute path in the image.
        #[serde(rename = "to")]
        destination: String,
    },
    /// A program from a package of Debian 13.
    Debian {
        /// The package's name.
        package: String,
        /// The required prefix of the package's version, which keeps the image's tag correct.
        version: String,
        /// The program's path in the package.
        path: String,
        /// Its absolute path in the image.
        #[serde(rename = "to")]
        destination: String,
    },
}
