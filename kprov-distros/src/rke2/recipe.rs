//! The recipe of a node that needs no network. An upgrade also runs it on a live node.

use kprov_core::guest::GuestFile;
use kprov_kubernetes::smoke_test::build_wrapped_busybox;
use kprov_kubernetes::version::get_minor_version;
use kprov_model::layout::Layout;
use kprov_model::recipe::{Artifact, BakeStep, Checksum, Package, Recipe};
use kprov_model::script::render_script;

use super::{charts, config};

pub fn build_recipe(layout: &Layout) -> Recipe {
    let release = &layout.software.version;
    let network_manager_config = GuestFile::new(
        "/etc/NetworkManager/conf.d/rke2.conf",
        include_str!("../templates/network-manager.conf"),
    );
    let mut steps = vec![
        BakeStep::Files(vec![network_manager_config]),
        BakeStep::Run {
            description: "installing RKE2".to_owned(),
            script: include_str!("scripts/install.sh").to_owned(),
            input: Some(describe_release_file(release, "rke2.linux-amd64.tar.gz")),
        },
    ];
    let mut image_sets = vec!["core", &layout.software.cni];
    // From 1.36, the set `core` includes Traefik.
    if config::has_bundled_ingress(layout) && get_minor_version(release) < 36 {
        image_sets.push("traefik");
    }
    if charts::has_vsphere(layout) {
        image_sets.push("vsphere");
    }
    for image_set in image_sets {
        let file_name = format!("rke2-images-{image_set}.linux-amd64.tar.zst");
        let archive = describe_release_file(release, &file_name);
        steps.push(build_archive_step(
            &format!("the images of {image_set}"),
            &file_name,
            archive,
        ));
    }
    steps.push(build_archive_step(
        "BusyBox",
        "kprov.tar",
        Artifact::Images(vec![build_wrapped_busybox()]),
    ));
    Recipe {
        title: format!("RKE2 {release}"),
        packages: vec![Package::new("iptables")],
        steps,
    }
}

fn build_archive_step(title: &str, file_name: &str, archive: Artifact) -> BakeStep {
    BakeStep::Run {
        description: format!("adding {title}"),
        script: render_script(
            include_str!("scripts/add-image-archive.sh"),
            &[("FILE_NAME", file_name)],
        ),
        input: Some(archive),
    }
}

fn describe_release_file(release: &str, file_name: &str) -> Artifact {
    let base_url = format!(
        "https://github.com/rancher/rke2/releases/download/v{}",
        release.replace('+', "%2B")
    );
    Artifact::Download {
        url: format!("{base_url}/{file_name}"),
        checksum: Checksum::Published(format!("{base_url}/sha256sum-amd64.txt")),
    }
}
