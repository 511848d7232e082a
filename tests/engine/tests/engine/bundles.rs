//! A bundle from one release of kprov, used by a release whose node image differs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use kprov_engine::commands;
use kprov_model::step::Stage;
use kprov_test_engine::{EngineFixture, FakeDistro, FaultConfig};

/// Returns a later release on a new host, with the path of a bundle that the earlier release wrote.
async fn create_later_release() -> (EngineFixture, PathBuf) {
    let earlier = EngineFixture::default();
    earlier.set_faults(FaultConfig {
        exports_images: true,
        ..FaultConfig::default()
    });
    let later = EngineFixture {
        distro: Arc::new(FakeDistro {
            install_script: "install v2",
        }),
        ..EngineFixture::default()
    };
    let file = format!("name: lab\nos: {}\n", later.directory.path().join("base.raw").display());
    earlier.write_file("kprov.yaml", &file);
    later.write_file("kprov.yaml", &file);
    let bundle = later.directory.path().join("bundle.tar");
    commands::write_bundle(&earlier.build_engine(), &earlier.build_request(&[]), &bundle)
        .await
        .unwrap();
    (later, bundle)
}

/// Returns whether `up` baked an image.
async fn run_up(fixture: &EngineFixture, assignments: &[&str], bundle: Option<&Path>) -> bool {
    commands::run_up(
        &fixture.build_engine(),
        &fixture.build_request(assignments),
        Stage::Addons,
        bundle,
    )
    .await
    .unwrap();
    fixture.environment.injector.take_calls().contains(&"capture_image")
}

/// The blocking factor 1 keeps tar from padding the archive, which kprov would treat as an interrupted copy.
fn delete_manifest(bundle: &Path) {
    let mut tar = Command::new("tar");
    tar.args(["--blocking-factor=1", "--delete", "--file"])
        .arg(bundle)
        .arg("manifest.json");
    assert!(tar.status().unwrap().success());
}

#[tokio::test(start_paused = true)]
async fn bundled_image_is_used_also_for_nodes_that_are_added_later() {
    for has_manifest in [true, false] {
        let (fixture, bundle) = create_later_release().await;
        if !has_manifest {
            delete_manifest(&bundle);
        }
        assert!(!run_up(&fixture, &[], Some(&bundle)).await);
        assert!(!run_up(&fixture, &["pools.worker.count=2"], None).await);
        assert!(run_up(&fixture, &["name=other"], None).await);
    }
}

#[tokio::test(start_paused = true)]
async fn bundled_image_is_not_used_for_other_packages() {
    let (fixture, bundle) = create_later_release().await;
    assert!(run_up(&fixture, &["packages=[htop]"], Some(&bundle)).await);
}

#[tokio::test(start_paused = true)]
async fn packages_are_installed_on_an_image_from_a_bundle_without_a_manifest() {
    let (fixture, bundle) = create_later_release().await;
    delete_manifest(&bundle);
    assert!(!run_up(&fixture, &["packages=[htop]"], Some(&bundle)).await);
    assert!(
        fixture
            .environment
            .guests
            .get("lab-worker-1")
            .scripts
            .iter()
            .any(|script| script.contains("htop"))
    );
    assert_eq!(fixture.run_plan(&["packages=[htop]"]).await.unwrap(), [""; 0]);
}
