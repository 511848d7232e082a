//! The recipe of a node. An upgrade also runs it on a live node.

use kprov_core::Result;
use kprov_core::guest::GuestFile;
use kprov_model::layout::Software;
use kprov_model::recipe::{BakeStep, Package, Recipe};
use kprov_model::script::render_script;

use super::install::render_install_script;
use super::stack::Stack;
use super::{packages, pod_network, runtime, storage, upstream};

pub fn build_recipe(software: &Software) -> Result<Recipe> {
    let stack = Stack::from_software(software);
    let version = &software.version;
    let mut steps = Vec::new();
    let packaged_release = if stack.is_packaged {
        Some(packages::find_release(Some(version))?)
    } else {
        steps.extend(upstream::build_runtime_steps(stack, version));
        None
    };
    steps.push(BakeStep::Files(render_image_files(stack)?));
    for program in ["kubeadm", "kubelet", "kubectl"] {
        let artifact = match packaged_release {
            Some(release) => release.get_program(program),
            None => upstream::get_program(version, program),
        };
        steps.push(BakeStep::Run {
            description: format!("installing {program}"),
            script: render_install_script(program),
            input: Some(artifact),
        });
    }
    steps.push(BakeStep::Run {
        description: "starting the runtime".to_owned(),
        script: render_script(
            include_str!("scripts/enable-services.sh"),
            &[
                ("RUNTIME_UNIT", stack.get_runtime_unit()),
                ("IS_PACKAGED", &stack.is_packaged.to_string()),
            ],
        ),
        input: None,
    });
    steps.push(match packaged_release {
        Some(release) => release.build_import_step(),
        None => upstream::build_pull_step(stack, version),
    });
    Ok(Recipe {
        title: format!("kubeadm {version}"),
        packages: list_packages(stack),
        steps,
    })
}

fn render_image_files(stack: Stack) -> Result<Vec<GuestFile>> {
    let mut files = vec![
        GuestFile::new(
            "/etc/systemd/system/kubelet.service",
            include_str!("templates/kubelet.service"),
        ),
        GuestFile::new("/etc/modules-load.d/kprov.conf", "overlay\n"),
        GuestFile::new("/etc/sysctl.d/90-kprov.conf", include_str!("templates/sysctl.conf")),
    ];
    files.extend(runtime::render_image_files(stack)?);
    files.extend(pod_network::list_image_files());
    files.extend(storage::list_image_files());
    Ok(files)
}

fn list_packages(stack: Stack) -> Vec<Package> {
    let mut packages = vec![Package::new("iptables"), Package::new("nftables")];
    if stack.is_packaged {
        packages.extend(["containerd", "containernetworking-plugins", "runc"].map(Package::new));
    } else if stack.is_crio {
        packages.push(Package::new("podman"));
    }
    packages.push(Package::with_names("conntrack", "conntrack-tools"));
    packages
}
