//! Writing and reading bundles.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use kprov_core::{ErrorKind, fs};
use kprov_model::cache::{ArtifactCache, BuildFn};
use kprov_model::recipe::{Artifact, Checksum};

use super::fixture::{Fixture, open_for_writing};
use crate::{BundledImage, Cache, PartialBundle};

/// Written before bundles had a manifest. It contains an empty baked image, and the file for the inputs `inputs`.
const OLD_BUNDLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/bundle-without-manifest.tar");

fn describe_image(inputs: Option<&str>) -> BundledImage {
    BundledImage {
        id: "0123456789abcdef0123456789abcdef".parse().unwrap(),
        title: "kubeadm 1.34.3".to_owned(),
        inputs: inputs.map(str::to_owned),
    }
}

async fn read_old_bundle(cache: &Cache) -> Vec<BundledImage> {
    cache.read_bundle(Path::new(OLD_BUNDLE)).await.unwrap()
}

#[tokio::test]
async fn bundle_without_a_manifest_lists_its_baked_images_by_title() {
    let fixture = Fixture::new();
    let cache = fixture.open_cache("cache");
    let expected = [describe_image(None)];
    assert_eq!(read_old_bundle(&cache).await, expected);
    assert!(cache.find_baked_image(expected[0].id).unwrap().is_some());
    let build: BuildFn<'_> = Box::new(|_| panic!("the file's key differs from its key in the bundle"));
    let file = cache.get_or_build_file("chart", "inputs", build).await.unwrap();
    assert_eq!(std::fs::read_to_string(file).unwrap(), "chart content");

    assert_eq!(read_old_bundle(&cache).await, expected, "a cached image is listed too");
}

#[tokio::test]
async fn bundle_preserves_the_age_of_an_image() {
    let fixture = Fixture::new();
    let cache = fixture.open_cache("cache");
    let images = read_old_bundle(&cache).await;
    let image = cache.find_baked_image(images[0].id).unwrap().unwrap();
    let age = Duration::from_hours(240);
    File::open(image.file)
        .unwrap()
        .set_modified(SystemTime::now() - age)
        .unwrap();
    let bundle = fixture.write_bundle(&cache, &images).await.unwrap();

    let other_cache = fixture.open_cache("other");
    other_cache.read_bundle(&bundle).await.unwrap();
    let entries = other_cache.list_entries().unwrap();
    let entry = entries.iter().find(|entry| entry.id == image.id.to_string()).unwrap();
    assert_eq!(entry.age_seconds.unwrap() / 3600, 240);
}

#[tokio::test]
async fn manifest_preserves_the_inputs_of_each_image() {
    let fixture = Fixture::new();
    read_old_bundle(&fixture.open_cache("cache")).await;
    let images = [describe_image(Some("{\"os\": \"builtin\"}\n"))];
    let bundle = fixture
        .write_bundle(&fixture.open_cache("cache"), &images)
        .await
        .unwrap();
    for cache_name in ["empty", "cache"] {
        let cache = fixture.open_cache(cache_name);
        assert_eq!(cache.read_bundle(&bundle).await.unwrap(), images);
        assert!(cache.find_baked_image(images[0].id).unwrap().is_some());
    }
}

#[tokio::test]
async fn uncached_image_is_not_written_to_a_manifest() {
    let fixture = Fixture::new();
    let error = fixture
        .write_bundle(&fixture.open_cache("cache"), &[describe_image(None)])
        .await
        .unwrap_err();
    assert!(
        error.message.contains("(kubeadm 1.34.3) is not in the cache"),
        "{error}"
    );
    assert!(!fixture.get_path("bundle.tar").exists());
}

#[tokio::test]
async fn invalid_manifest_is_rejected_before_any_entry_is_added() {
    let missing_id = "f".repeat(32);
    let missing_image = format!(r#"{{"images": [{{"id": "{missing_id}", "title": "rke2", "inputs": ""}}]}}"#);
    for (manifest, expected) in [
        (missing_image.as_str(), missing_id.as_str()),
        ("{", "manifest.json is invalid"),
    ] {
        let fixture = Fixture::new();
        let path = fixture.get_path("bundle.tar");
        let mut archive = tar::Builder::new(File::create(&path).unwrap());
        for member in tar::Archive::new(File::open(OLD_BUNDLE).unwrap()).entries().unwrap() {
            let member = member.unwrap();
            let mut header = member.header().clone();
            let member_path = member.path().unwrap().into_owned();
            archive.append_data(&mut header, member_path, member).unwrap();
        }
        let mut header = tar::Header::new_gnu();
        header.set_size(manifest.len() as u64);
        archive
            .append_data(&mut header, "manifest.json", manifest.as_bytes())
            .unwrap();
        archive.finish().unwrap();

        let cache = fixture.open_cache("cache");
        let error = cache.read_bundle(&path).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::BadInput);
        assert!(error.message.contains(expected), "{error}");
        assert_eq!(cache.list_entries().unwrap(), []);
    }
}

#[tokio::test]
async fn bundle_replaces_a_truncated_entry() {
    let fixture = Fixture::new();
    let cache = fixture.open_cache("cache");
    let image = fixture.add_base(&cache).await;
    let bundle = fixture.write_bundle(&cache, &[]).await.unwrap();
    open_for_writing(&image.file).set_len(1024).unwrap();
    fixture.open_cache("cache").read_bundle(&bundle).await.unwrap();
    fixture.assert_is_intact(&image);
}

#[tokio::test]
async fn bundle_truncated_at_any_block_is_rejected() {
    let fixture = Fixture::new();
    let cache = fixture.open_cache("cache");
    fixture.add_base(&cache).await;
    let bundle = fixture.write_bundle(&cache, &[]).await.unwrap();
    let lengths: Vec<u64> = (0..bundle.metadata().unwrap().len()).step_by(256).collect();
    for length in lengths.into_iter().rev() {
        open_for_writing(&bundle).set_len(length).unwrap();
        let error = fixture.open_cache("other").read_bundle(&bundle).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::BadInput, "{length}");
    }
    assert_eq!(fixture.open_cache("other").list_entries().unwrap(), []);
}

#[tokio::test]
async fn corruption_that_keeps_the_modification_time_is_not_bundled() {
    let fixture = Fixture::new();
    let cache = fixture.open_cache("cache");
    let image = fixture.add_base(&cache).await;
    let mtime = image.file.metadata().unwrap().modified().unwrap();
    let file = open_for_writing(&image.file);
    file.write_all_at(b"x", 1000).unwrap();
    file.set_modified(mtime).unwrap();
    let error = fixture.write_bundle(&cache, &[]).await.unwrap_err();
    assert!(error.message.contains("was damaged"), "{error}");
    assert_eq!(
        fs::entries(fixture.directory.path()).unwrap(),
        ["cache", "disk.raw"].map(|name| fixture.get_path(name))
    );
    fixture.assert_is_intact(&fixture.add_base(&cache).await);
}

#[tokio::test]
async fn partial_bundle_is_replaced_unless_it_is_locked() {
    let fixture = Fixture::new();
    let cache = fixture.open_cache("cache");
    fixture.add_base(&cache).await;
    let locked_bundle = PartialBundle::create(&fixture.get_path("bundle.tar")).unwrap();
    let error = fixture.write_bundle(&cache, &[]).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Conflict);

    drop(locked_bundle);
    let partial_path = fixture.get_path(".bundle.tar.kprov-partial");
    std::fs::write(&partial_path, "left by SIGKILL").unwrap();
    fixture.write_bundle(&cache, &[]).await.unwrap();
    assert!(!partial_path.exists());
}

#[tokio::test]
async fn previous_download_is_used_only_with_a_bundle_that_lacks_the_current_one() {
    let fixture = Fixture::new();
    let describe_download = |version: &str| Artifact::Download {
        url: format!("file://{}", fixture.get_path(version).display()),
        checksum: Checksum::Sha256(kprov_core::id::sha256(version)),
    };
    let artifact = Artifact::Superseding {
        current: Box::new(describe_download("new")),
        previous: Box::new(describe_download("old")),
    };
    std::fs::write(fixture.get_path("old"), "old").unwrap();
    let source_cache = fixture.open_cache("source");
    source_cache.fetch_artifact(&describe_download("old")).await.unwrap();
    let bundle = fixture.write_bundle(&source_cache, &[]).await.unwrap();

    let cache = fixture.open_cache("cache");
    let fetch_text = async || std::fs::read_to_string(cache.fetch_artifact(&artifact).await.unwrap()).unwrap();
    cache.read_bundle(&bundle).await.unwrap();
    std::fs::write(fixture.get_path("new"), "corrupt").unwrap();
    let error = cache.fetch_artifact(&artifact).await.unwrap_err();
    assert!(error.message.contains("checksum"), "{error}");
    cache.accept_bundled_downloads();
    assert_eq!(fetch_text().await, "old");
    std::fs::write(fixture.get_path("new"), "new").unwrap();
    cache.fetch_artifact(&describe_download("new")).await.unwrap();
    assert_eq!(fetch_text().await, "new");
}
