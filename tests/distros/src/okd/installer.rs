//! A fake of `openshift-install`.

use std::fs;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::InstallPlan;
use crate::{CertificateAuthorities, get_text, oracles};

/// The OKD release that the fake installs.
pub const VERSION: &str = "4.22.0-okd-scos.7";
/// The environment variable with the SHA-256 of the boot image that the test serves.
pub const IMAGE_SHA256_VARIABLE: &str = "FAKE_IMAGE_SHA256";
const STATE_FILE: &str = ".openshift_install_state.json";
const SCHEDULER_MANIFEST: &str = "manifests/cluster-scheduler-02-config.yml";
const MACHINE_MANIFESTS: [&str; 2] = [
    "openshift/99_openshift-cluster-api_master-machines-0.yaml",
    "openshift/99_openshift-machine-api_master-control-plane-machine-set.yaml",
];

/// Runs `openshift-install` with `arguments`.
pub fn run_command(arguments: &[&str]) {
    match arguments {
        ["version"] => {
            println!("openshift-install {VERSION}");
            println!("built from commit 0");
            println!("release image quay.io/okd/scos-release@sha256:{}", "0".repeat(64));
            println!("release architecture amd64");
        }
        ["coreos", "print-stream-json"] => {
            let sha256 = std::env::var(IMAGE_SHA256_VARIABLE).expect(IMAGE_SHA256_VARIABLE);
            let mut stream = read_stream();
            get_qemu_disk(&mut stream)["sha256"] = sha256.into();
            println!("{stream}");
        }
        ["create", "manifests", "--log-level=warn", "--dir", directory] => create_manifests(directory.as_ref()),
        ["create", "ignition-configs", "--log-level=warn", "--dir", directory] => {
            create_ignition_configs(directory.as_ref());
        }
        _ => panic!("unknown command: {arguments:?}"),
    }
}

/// Reads upstream's CoreOS stream metadata.
pub(crate) fn read_stream() -> Value {
    oracles::read_document(oracles::get_path("installer/stream-scos.json"))
}

pub(crate) fn get_qemu_disk(stream: &mut Value) -> &mut Value {
    &mut stream["architectures"]["x86_64"]["artifacts"]["qemu"]["formats"]["qcow2.gz"]["disk"]
}

fn write_file(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().expect("the path has a parent")).expect("the asset directory is writable");
    fs::write(path, content).expect("the asset directory is writable");
}

fn create_manifests(directory: &Path) {
    assert!(
        !directory.join(STATE_FILE).exists(),
        "{STATE_FILE} exists, so the installer would reuse the certificates of an earlier run"
    );
    let config_path = directory.join("install-config.yaml");
    oracles::assert_valid_install_config(&config_path);
    let config = oracles::read_document(&config_path);
    let pull_secret: Value = serde_json::from_str(get_text(&config["pullSecret"])).expect("`pullSecret` is JSON");
    assert!(
        pull_secret["auths"].as_object().is_some_and(|auths| !auths.is_empty()),
        "`pullSecret` has no `auths`"
    );
    // The real installer also consumes install-config.yaml.
    fs::rename(config_path, directory.join(STATE_FILE)).expect("the asset directory is writable");
    let is_compact = config["compute"][0]["replicas"] == 0;
    let scheduler = include_str!("templates/scheduler.yaml").replace("IS_COMPACT", &is_compact.to_string());
    write_file(&directory.join(SCHEDULER_MANIFEST), scheduler);
    // The real installer writes these only if the platform is not `none`.
    for name in MACHINE_MANIFESTS {
        write_file(&directory.join(name), "");
    }
}

fn create_ignition_configs(directory: &Path) {
    for name in MACHINE_MANIFESTS {
        assert!(
            !directory.join(name).exists(),
            "{name} exists, so the Machine API would create additional control planes"
        );
    }
    let config = oracles::read_document(directory.join(STATE_FILE));
    let mut manifests = oracles::read_crds(&[
        "openshift/clusterversion",
        "openshift/clusteroperator",
        "openshift/etcd",
        "openshift/scheduler",
    ]);
    manifests.push(oracles::read_document(directory.join(SCHEDULER_MANIFEST)));
    let control_plane_count = config["controlPlane"]["replicas"]
        .as_u64()
        .expect("`replicas` is an integer");
    let plan = InstallPlan {
        authorities: CertificateAuthorities::generate(),
        cluster_domain: format!(
            "{}.{}",
            get_text(&config["metadata"]["name"]),
            get_text(&config["baseDomain"])
        ),
        version: VERSION.to_owned(),
        control_plane_count: control_plane_count as usize,
        ssh_keys: get_text(&config["sshKey"]).lines().map(str::to_owned).collect(),
        manifests,
    };
    write_file(
        &directory.join("bootstrap.ign"),
        plan.render_ignition_config("bootstrap"),
    );
    for role in ["master", "worker"] {
        write_file(
            &directory.join(format!("{role}.ign")),
            render_pointer_config(&plan, role),
        );
    }
    let api_url = format!("https://{}:6443", plan.get_api_host());
    write_file(
        &directory.join("auth/kubeconfig"),
        plan.authorities.render_admin_kubeconfig(&api_url),
    );
    write_file(&directory.join("auth/kubeadmin-password"), "canary-of-kubeadmin");
}

/// Renders an Ignition config that fetches the complete one from the machine config server.
fn render_pointer_config(plan: &InstallPlan, role: &str) -> String {
    let config_url = format!("https://{}:22623/config/{role}", plan.get_internal_api_host());
    let encoded_ca = STANDARD.encode(&plan.authorities.server.certificate);
    let ca_url = format!("data:text/plain;charset=utf-8;base64,{encoded_ca}");
    let ignition = json!({
        "config": { "merge": [{ "source": config_url }] },
        "security": { "tls": { "certificateAuthorities": [{ "source": ca_url }] } },
        "version": "3.2.0",
    });
    json!({ "ignition": ignition }).to_string()
}
