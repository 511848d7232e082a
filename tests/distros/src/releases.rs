//! Publishes the fakes on an HTTP server, at the paths of upstream's releases.

use std::path::Path;
use std::process::Command;

use kprov_test_harness::{HttpFixture, build_tool_command, get_built_path, run};
use serde_json::json;

use crate::okd::{coreos, installer};
use crate::{get_text, oracles};

/// A published fake of the CoreOS boot image.
pub struct CoreOsImage {
    /// The host in the image's URL, which needs a mirror.
    pub host: String,
    /// The checksum of the compressed image.
    pub sha256: String,
}

fn build_script_command(script: &str, working_directory: &Path) -> Command {
    let mut command = build_tool_command("sh");
    command.args(["-euc", script]).current_dir(working_directory);
    command
}

fn set_fake_distro_variable(command: &mut Command) -> &mut Command {
    command.env("FAKE_DISTRO", get_built_path("kprov-fake-distro"))
}

fn set_program_variables(command: &mut Command) -> &mut Command {
    set_fake_distro_variable(command)
        .env("ETCD", build_tool_command("etcd").get_program())
        .env("API_SERVER", build_tool_command("kube-apiserver").get_program())
}

/// Publishes the RKE2 release `version` as the latest of its channel. Only a release that `includes_programs` can run.
pub fn publish_rke2(server: &HttpFixture, version: &str, includes_programs: bool) {
    let directory = format!("github.com/rancher/rke2/releases/download/v{version}");
    for role in ["server", "agent"] {
        let unit = include_str!("templates/rke2.service").replace("@ROLE@", role);
        server.write(
            &format!("{directory}/root/lib/systemd/system/rke2-{role}.service"),
            unit,
        );
    }
    server.write(&format!("{directory}/root/share/rke2/version"), version);
    let local_directory = server.path(&directory);
    if includes_programs {
        let mut command = build_script_command(include_str!("scripts/add-rke2-programs.sh"), &local_directory);
        command.env("CONFIG_KEYS", oracles::get_path("rke2/config-keys-v1.34.3.json"));
        run(set_program_variables(&mut command));
    }
    run(&mut build_script_command(
        include_str!("scripts/pack-rke2-release.sh"),
        &local_directory,
    ));

    let (minor_version, _) = version.rsplit_once('.').expect("the version has a patch number");
    let channel_name = format!("v{minor_version}");
    let channel = json!({ "id": channel_name, "name": channel_name, "latest": format!("v{version}") });
    let channels = json!({ "type": "collection", "data": [channel] });
    server.write("update.rke2.io/v1-release/channels", channels.to_string());
}

/// Publishes OKD's installer and client.
pub fn publish_okd_tools(server: &HttpFixture) {
    let directory = format!("github.com/okd-project/okd/releases/download/{}", installer::VERSION);
    server.write(&format!("{directory}/oc"), "");
    let mut command = build_script_command(include_str!("scripts/pack-okd-tools.sh"), &server.path(&directory));
    run(set_fake_distro_variable(&mut command).env("VERSION", installer::VERSION));
}

/// Builds a boot image from `base_image`, the built-in OS, and publishes it at the URL in the installer's stream.
pub fn publish_coreos_image(server: &HttpFixture, base_image: &Path) -> CoreOsImage {
    let mut stream = installer::read_stream();
    let image_path = get_text(&installer::get_qemu_disk(&mut stream)["location"]).trim_start_matches("https://");
    server.write(image_path, "");
    for (path, content) in coreos::FILES {
        server.write(&format!("work/root{path}"), content);
    }
    let mut command = build_script_command(include_str!("scripts/build-coreos-image.sh"), &server.path("work"));
    command
        .env("BASE_IMAGE", base_image)
        .env("OUTPUT_FILE", server.path(image_path));
    let sha256 = run(set_program_variables(&mut command));
    let (host, _) = image_path.split_once('/').expect("the image's URL has a path");
    CoreOsImage {
        host: host.to_owned(),
        sha256: sha256.trim().to_owned(),
    }
}
