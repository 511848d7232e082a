//! The steps that install CRI-O, run by a real shell in a temporary directory.

use std::fs::File;
use std::process::Command;

use kprov_distros::Kubeadm;
use kprov_model::Bootstrapper;
use kprov_model::recipe::{BakeStep, Recipe};
use kprov_test_harness::run;

use crate::golden::load_golden_layout;

fn build_crio_recipe() -> Recipe {
    let mut layout = load_golden_layout();
    layout.software.source = "upstream".to_owned();
    layout.software.runtime = "cri-o".to_owned();
    Kubeadm.build_recipe(&layout).unwrap()
}

#[test]
fn neither_the_network_nor_the_plugins_of_podman_remain() {
    let directory = tempfile::tempdir().unwrap();
    let build_shell = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-euc", script]).current_dir(&directory);
        shell
    };
    run(&mut build_shell(include_str!("scripts/install-podman.sh")));
    for step in build_crio_recipe().steps {
        if let BakeStep::Run {
            description,
            mut script,
            ..
        } = step
            && ["installing CRI-O", "starting the runtime"].contains(&description.as_str())
        {
            for prefix in ["/etc/", "/opt/", "/usr/", "/var/"] {
                script = script.replace(
                    &format!(" {prefix}"),
                    &format!(" {}{prefix}", directory.path().display()),
                );
            }
            let fakes = "modprobe() { :; }; sysctl() { :; }; systemctl() { :; }";
            let bundle = File::open(directory.path().join("cri-o.tar.gz")).unwrap();
            run(build_shell(&format!("{fakes}\n{script}")).stdin(bundle));
        }
    }
    assert_eq!(run(&mut build_shell("find etc/cni/net.d opt/cni/bin -mindepth 1")), "");
}

#[test]
fn short_image_names_are_searched_in_one_registry() {
    let files = build_crio_recipe().steps.into_iter().flat_map(|step| match step {
        BakeStep::Files(files) => files,
        BakeStep::Run { .. } => Vec::new(),
    });
    let drop_ins: Vec<String> = files
        .filter(|file| file.path.starts_with("/etc/containers/registries.conf.d/"))
        .map(|file| file.content)
        .collect();
    assert_eq!(drop_ins, ["unqualified-search-registries = [\"docker.io\"]\n"]);
}
