//! The names that follow from a cluster's `source` and `runtime`.

use kprov_kubernetes::image_import::{CONTAINERD_IMPORT_SCRIPT, CRI_O_IMPORT_SCRIPT};
use kprov_kubernetes::smoke_test::{PUBLISHED_BUSYBOX, WRAPPED_BUSYBOX};
use kprov_model::layout::Software;

pub const PACKAGES: &str = "packages";
pub const UPSTREAM: &str = "upstream";
pub const CONTAINERD: &str = "containerd";
pub const CRI_O: &str = "cri-o";
pub const PACKAGED_PAUSE_IMAGE: &str = "localhost/kprov/pause:catatonit-0.2";
const UPSTREAM_PAUSE_IMAGE: &str = "registry.k8s.io/pause:3.10";

/// A cluster's `source` and `runtime`.
#[derive(Clone, Copy)]
pub struct Stack {
    pub is_packaged: bool,
    pub is_crio: bool,
}

impl Stack {
    pub fn from_software(software: &Software) -> Self {
        Self {
            is_packaged: software.source == PACKAGES,
            is_crio: software.runtime == CRI_O,
        }
    }

    pub fn get_pause_image(self) -> &'static str {
        if self.is_packaged {
            PACKAGED_PAUSE_IMAGE
        } else {
            UPSTREAM_PAUSE_IMAGE
        }
    }

    pub fn get_busybox_image(self) -> &'static str {
        if self.is_packaged {
            WRAPPED_BUSYBOX
        } else {
            PUBLISHED_BUSYBOX
        }
    }

    pub fn get_runtime_unit(self) -> &'static str {
        if self.is_crio { "crio" } else { "containerd" }
    }

    pub fn get_cri_socket(self) -> String {
        format!("unix:///run/{0}/{0}.sock", self.get_runtime_unit())
    }

    pub fn get_image_import_script(self) -> &'static str {
        if self.is_crio {
            CRI_O_IMPORT_SCRIPT
        } else {
            CONTAINERD_IMPORT_SCRIPT
        }
    }
}
