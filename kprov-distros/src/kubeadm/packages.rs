//! `source: packages`: conda-forge's builds of Kubernetes, wrapped as container images so that no registry is needed.

use kprov_core::{Error, Result};
use kprov_kubernetes::image_import::CONTAINERD_IMPORT_SCRIPT;
use kprov_kubernetes::smoke_test::build_wrapped_busybox;
use kprov_model::recipe::{Artifact, BakeStep, CondaFile, Layer, WrappedImage};

use super::stack::PACKAGED_PAUSE_IMAGE;

const ETCD_VERSION: &str = "3.5.16";
const COREDNS_VERSION: &str = "1.8.4";

pub fn format_etcd_tag() -> String {
    format!("{ETCD_VERSION}-0")
}

pub fn format_coredns_tag() -> String {
    format!("v{COREDNS_VERSION}")
}

/// One build of conda-forge's three Kubernetes packages.
pub struct Release {
    pub version: &'static str,
    build: &'static str,
    client_sha256: &'static str,
    node_sha256: &'static str,
    server_sha256: &'static str,
}

/// Newest first.
const RELEASES: [Release; 3] = [
    Release {
        version: "1.34.3",
        build: "h6950dcc_0",
        client_sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        node_sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
        server_sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    },
    Release {
        version: "1.33.4",
        build: "hc050d84_0",
        client_sha256: "70e226ee1a834aa3d9d7010cdeebc5f51f52b0c370fb34e62a8ff1c8b4af32a1",
        node_sha256: "9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa",
        server_sha256: "a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9",
    },
    Release {
        version: "1.32.3",
        build: "h6d84b8b_0",
        client_sha256: "387729132844fb0c71fce73adeb1502a05d52b1ec94299d3794b7d842e96cc0c",
        node_sha256: "063ee1d817ee574d52bc037651c96b7dcb7c832fc228fb705bc52a88fec86786",
        server_sha256: "2eef4c59ad4505b7b42c3e5aff72bb62fffa1d1c58f8ed8c90a339ff5f58cf6d",
    },
];

/// Finds a release by its exact version or its release line. `None` selects the newest.
pub fn find_release(version: Option<&str>) -> Result<&'static Release> {
    let Some(version) = version else {
        return Ok(&RELEASES[0]);
    };
    let is_match = |release: &&Release| {
        release.version == version
            || release
                .version
                .rsplit_once('.')
                .is_some_and(|(line, _)| line == version)
    };
    RELEASES.iter().find(is_match).ok_or_else(|| {
        let versions = RELEASES.map(|release| release.version).join(", ");
        Error::bad_input(format!("`source: packages` has no Kubernetes {version}"))
            .fix(format!("use one of {versions}, or remove `source`"))
            .at(["version"])
    })
}

impl Release {
    pub fn get_program(&self, name: &str) -> Artifact {
        Artifact::Conda(self.get_conda_file(name))
    }

    pub fn build_import_step(&self) -> BakeStep {
        let components = [
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
            "kube-proxy",
        ];
        let mut images = Vec::from(components.map(|name| self.describe_component_image(name)));
        images.extend([
            describe_etcd_image(),
            describe_coredns_image(),
            describe_pause_image(),
            build_wrapped_busybox(),
        ]);
        BakeStep::Run {
            description: "importing container images".to_owned(),
            script: CONTAINERD_IMPORT_SCRIPT.to_owned(),
            input: Some(Artifact::Images(images)),
        }
    }

    fn describe_component_image(&self, name: &str) -> WrappedImage {
        let program = Layer::Conda {
            file: self.get_conda_file(name),
            destination: format!("/usr/local/bin/{name}"),
        };
        WrappedImage {
            name: format!("registry.k8s.io/{name}:v{}", self.version),
            layers: vec![Layer::Userland, program],
            entrypoint: Vec::new(),
        }
    }

    fn get_conda_file(&self, program: &str) -> CondaFile {
        let (package, sha256) = match program {
            "kubectl" => ("client", self.client_sha256),
            "kubeadm" | "kubelet" | "kube-proxy" => ("node", self.node_sha256),
            _ => ("server", self.server_sha256),
        };
        CondaFile {
            package: format!("kubernetes-{package}-{}-{}.conda", self.version, self.build),
            sha256: sha256.to_owned(),
            path: format!("bin/{program}"),
        }
    }
}

fn describe_etcd_image() -> WrappedImage {
    WrappedImage {
        name: format!("registry.k8s.io/etcd:{}", format_etcd_tag()),
        layers: vec![
            Layer::Userland,
            describe_debian_layer("etcd-server", ETCD_VERSION, "etcd"),
        ],
        entrypoint: Vec::new(),
    }
}

fn describe_coredns_image() -> WrappedImage {
    let file = CondaFile {
        package: format!("coredns-{COREDNS_VERSION}-ha8f183a_0.tar.bz2"),
        sha256: "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e".to_owned(),
        path: "bin/coredns".to_owned(),
    };
    let destination = "/coredns".to_owned();
    WrappedImage {
        name: format!("registry.k8s.io/coredns/coredns:{}", format_coredns_tag()),
        entrypoint: vec![destination.clone()],
        layers: vec![Layer::Userland, Layer::Conda { file, destination }],
    }
}

fn describe_pause_image() -> WrappedImage {
    WrappedImage {
        name: PACKAGED_PAUSE_IMAGE.to_owned(),
        layers: vec![describe_debian_layer("catatonit", "0.2", "catatonit")],
        entrypoint: vec!["catatonit".to_owned(), "-P".to_owned()],
    }
}

fn describe_debian_layer(package: &str, version: &str, program: &str) -> Layer {
    Layer::Debian {
        package: package.to_owned(),
        version: version.to_owned(),
        path: format!("usr/bin/{program}"),
        destination: format!("/usr/local/bin/{program}"),
    }
}
