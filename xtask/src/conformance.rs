//! Upstream's `e2e.test` on a native cluster.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::packages;
use crate::process::{
    Result, build_artifact_command, build_command, build_script_command, get_target_directory, read_stdout, run_command,
};
use crate::test_cache::{build_and_prepare, create_prepare_job};

/// The cluster has no uplink, so images are downloaded first. No conformance test uses these large ones.
const UNUSED_IMAGES: [&str; 5] = ["/cuda-", "/node-perf/", "/sig-storage/", "/volume/", "/windows"];

#[derive(clap::Args)]
pub struct Options {
    /// A regular expression that selects tests
    #[arg(default_value = r"\[Conformance\]")]
    focus: String,
    /// A regular expression that excludes tests
    #[arg(long, default_value = r"\[Serial\]|\[Disruptive\]")]
    skip: String,
    /// The e2e.test binary [default: download upstream's]
    #[arg(long, value_name = "PATH")]
    e2e_test: Option<PathBuf>,
    /// A Kubernetes version that KPROV_TEST_UPSTREAM has, such as 1.36 [default: kprov's default cluster]
    #[arg(long, requires = "e2e_test")]
    kubernetes_version: Option<String>,
    /// The ginkgo binary [default: the one beside e2e.test]
    #[arg(long, value_name = "PATH")]
    ginkgo: Option<PathBuf>,
    /// An image archive to load on every node; repeatable [default: download upstream's test images]
    #[arg(long = "image-archive", value_name = "PATH")]
    image_archives: Vec<PathBuf>,
    /// The directory for junit.xml and report.json [default: target/conformance]
    #[arg(long, value_name = "PATH")]
    report_directory: Option<PathBuf>,
}

pub fn run_conformance(options: Options) -> Result {
    for path in options
        .e2e_test
        .iter()
        .chain(&options.ginkgo)
        .chain(&options.image_archives)
    {
        resolve_file(path)?;
    }
    packages::install_packages(&[packages::RUNTIME_PACKAGES, packages::TEST_PACKAGES])?;
    let mut jobs = Vec::new();
    if options.kubernetes_version.is_some() {
        jobs.push(create_prepare_job("upstream-base"));
    }
    build_and_prepare(jobs)?;
    let e2e_test = match options.e2e_test {
        Some(path) => resolve_file(&path)?,
        None => download_test_binaries()?,
    };
    let ginkgo = resolve_file(&options.ginkgo.unwrap_or_else(|| e2e_test.with_file_name("ginkgo")))?;
    let archives = if options.image_archives.is_empty() {
        download_images(&e2e_test)?
    } else {
        options.image_archives
    };
    let report_directory = options
        .report_directory
        .unwrap_or_else(|| get_target_directory().join("conformance"));
    std::fs::create_dir_all(&report_directory)?;

    let mut runner = build_artifact_command("debug/kprov-test-conformance");
    runner.args([ginkgo, e2e_test, report_directory.canonicalize()?]).args([
        options.focus,
        options.skip,
        options.kubernetes_version.unwrap_or_default(),
    ]);
    for archive in &archives {
        runner.arg(resolve_file(archive)?);
    }
    run_command(runner)
}

fn resolve_file(path: &Path) -> Result<PathBuf> {
    Ok(path
        .canonicalize()
        .map_err(|error| format!("{}: {error}", path.display()))?)
}

/// Returns the path of `e2e.test` for kprov's default Kubernetes version.
fn download_test_binaries() -> Result<PathBuf> {
    let directory = get_target_directory().join("conformance-downloads");
    std::fs::create_dir_all(&directory)?;
    let mut validate = build_artifact_command("debug/kprov");
    validate
        .args(["--output", "json", "validate"])
        .current_dir(&directory)
        .env("KPROV_HOME", &directory);
    let cluster: serde_json::Value = serde_json::from_str(&read_stdout(validate)?)?;
    let version = cluster["version"]
        .as_str()
        .ok_or("`kprov validate` printed no version")?;
    let mut download = build_script_command("download-e2e-test.sh");
    download.arg(&directory).arg(version);
    run_command(download)?;
    Ok(directory.join(version).join("e2e.test"))
}

fn download_images(e2e_test: &Path) -> Result<Vec<PathBuf>> {
    packages::install_packages(&["skopeo"])?;
    let directory = get_target_directory().join("conformance-downloads/images");
    std::fs::create_dir_all(&directory)?;
    let mut list_images = Command::new(e2e_test);
    list_images.arg("--list-images");
    let is_needed =
        |image: &&str| image.starts_with("registry.k8s.io/") && !UNUSED_IMAGES.iter().any(|part| image.contains(part));
    let mut archives = Vec::new();
    for image in read_stdout(list_images)?.lines().filter(is_needed) {
        let archive = directory.join(image.replace(['/', ':'], "_") + ".tar");
        if !archive.exists() {
            let partial_archive = directory.join("partial");
            // skopeo refuses to write to an existing archive.
            if partial_archive.exists() {
                std::fs::remove_file(&partial_archive)?;
            }
            let source = format!("docker://{image}");
            let destination = format!("docker-archive:partial:{image}");
            let mut download = build_command("skopeo", &["copy", &source, &destination]);
            download.current_dir(&directory);
            run_command(download)?;
            std::fs::rename(partial_archive, &archive)?;
        }
        archives.push(archive);
    }
    Ok(archives)
}
