//! Fills the test cache with what tests would otherwise download or build. The one argument names a step. Steps can run
//! concurrently, since the image cache locks its entries.

use std::process::{Command, Stdio};

use kprov_core::id::ImageId;
use kprov_distros::Kubeadm;
use kprov_images::Cache;
use kprov_model::Bootstrapper;
use kprov_model::cache::ArtifactCache;
use kprov_model::layout::{Mirrors, Os};
use kprov_model::recipe::{Artifact, BakeStep, CondaFile, Layer, WrappedImage};
use kprov_test_harness::{
    NativeCluster, RKE2_PACKAGES, STOCK_DISK, build_tool_command, get_built_path, get_test_cache, run,
};
use serde_json::Value;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Packages of conda-forge, each with its SHA-256 and the programs to extract.
const CONDA_PACKAGES: [(&str, &str, &[&str]); 3] = [
    (
        "kubernetes-client-1.34.3-h6950dcc_0.conda",
        "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        &["kubectl"],
    ),
    (
        "kubernetes-server-1.34.3-h6950dcc_0.conda",
        "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        &["kube-apiserver", "kube-controller-manager"],
    ),
    (
        "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        &["helm"],
    ),
];

#[tokio::main]
async fn main() -> Result {
    kprov_core::fs::private_dir(&get_test_cache().join("bin"))?;
    let cache = Cache::new(get_test_cache().join("images"), Mirrors::default());
    match std::env::args().nth(1).as_deref() {
        Some("downloads") => download_artifacts(&cache).await,
        Some("qemu-image") => {
            build_qemu_image(&[])?;
            Ok(())
        }
        Some("native-upgrade") => {
            build_base_image()?;
            build_native_image(&cache, "version: '1.33'").await?;
            fetch_recipe_inputs(&cache, &NativeCluster::new("")).await
        }
        Some("native-image") => {
            let base = build_base_image()?;
            let image = build_native_image(&cache, "").await?;
            export_native_image(&cache, base, image).await
        }
        Some("scenario-images") => {
            // The base image of RKE2's nodes and of the fake CoreOS.
            cache.fetch_base(&Os::Builtin, &RKE2_PACKAGES.map(String::from)).await?;
            build_qemu_image(&["--set", "bake=false", "--set", "packages=[ufw]"])?;
            build_qemu_image(&["--set", "pools.lb.services=[dns]"])?;
            write_stock_disk()
        }
        Some("upstream-base") => {
            build_qemu_image(&["--set=bake=false", "--set=source=upstream", "--set=version=1.34.3"])?;
            Ok(())
        }
        _ => Err(
            "expected one of: downloads, qemu-image, native-upgrade, native-image, scenario-images, upstream-base"
                .into(),
        ),
    }
}

async fn download_artifacts(cache: &Cache) -> Result {
    for (package, sha256, programs) in CONDA_PACKAGES {
        for program in programs {
            let destination = get_test_cache().join("bin").join(program);
            if destination.exists() {
                continue;
            }
            let file = CondaFile {
                package: package.into(),
                sha256: sha256.into(),
                path: format!("bin/{program}"),
            };
            std::fs::hard_link(cache.fetch_artifact(&Artifact::Conda(file)).await?, destination)?;
        }
    }
    // The image of the smoke test on RKE2.
    let busybox = WrappedImage {
        name: "localhost/kprov/busybox:debian-13".into(),
        layers: vec![Layer::Userland],
        entrypoint: vec!["sh".into()],
    };
    cache.fetch_artifact(&Artifact::Images(vec![busybox])).await?;
    Ok(())
}

fn write_stock_disk() -> Result {
    let path = get_test_cache().join(STOCK_DISK);
    if path.exists() {
        return Ok(());
    }
    let directory = tempfile::tempdir_in(get_test_cache())?;
    run(Command::new("unshare")
        .args(["--mount", "sh", "-c", include_str!("write-stock-disk.sh")])
        .current_dir(&directory));
    Ok(std::fs::rename(directory.path().join("disk.qcow2"), path)?)
}

/// Returns the id of the first image.
fn build_qemu_image(arguments: &[&str]) -> Result<ImageId> {
    let home = tempfile::tempdir()?;
    let mut command = Command::new(get_built_path("kprov"));
    command.args(["--output", "json", "image", "build", "--set", "network.egress=false"]);
    command.args(arguments).current_dir(&home).stderr(Stdio::inherit());
    command.env("KPROV_HOME", home.path());
    command.env("KPROV_CACHE", get_test_cache().join("images"));
    get_first_id(serde_json::from_str(&run(&mut command))?)
}

/// The native backend has no uplink, so it needs the base image in the cache.
fn build_base_image() -> Result<ImageId> {
    build_qemu_image(&["--set", "bake=false"])
}

/// Bakes the image of the cluster file `yaml`.
async fn build_native_image(cache: &Cache, yaml: &str) -> Result<ImageId> {
    let cluster = NativeCluster::new(yaml);
    fetch_recipe_inputs(cache, &cluster).await?;
    get_first_id(cluster.json(&["image", "build"]))
}

fn get_first_id(mut output: Value) -> Result<ImageId> {
    Ok(serde_json::from_value(output["ids"][0].take())?)
}

/// Adds a native image to the cache as a bootable disk. The same bake takes ten times as long under emulation.
async fn export_native_image(cache: &Cache, base: ImageId, image: ImageId) -> Result {
    let lock = cache.lock_image(image).await?;
    if cache.find_baked_image(image)?.is_some() {
        return Ok(());
    }
    let directory = tempfile::tempdir_in(get_test_cache())?;
    run(build_tool_command("sh")
        .args(["-c", include_str!("write-disk.sh"), "sh"])
        .arg(get_test_cache().join(format!("images/base/{base}/content")))
        .arg(get_test_cache().join(format!("native/images/{image}")))
        .arg(lock.get_staging_path())
        .current_dir(&directory));
    lock.publish("the default image, baked on native nodes")?;
    Ok(())
}

/// The native backend has no uplink, so a bake or an upgrade needs these inputs in the cache.
async fn fetch_recipe_inputs(cache: &Cache, cluster: &NativeCluster) -> Result {
    // The state file is the only output that has the whole layout.
    cluster.run(&["up", "--set", "bake=false", "--until", "machines"]);
    let mut state: Value = serde_json::from_slice(&std::fs::read(cluster.dir().join("home/clusters/lab/state.json"))?)?;
    cluster.run(&["down", "--yes"]);
    for step in Kubeadm
        .build_recipe(&serde_json::from_value(state["layout"].take())?)?
        .steps
    {
        if let BakeStep::Run {
            input: Some(artifact), ..
        } = step
        {
            cache.fetch_artifact(&artifact).await?;
        }
    }
    Ok(())
}
