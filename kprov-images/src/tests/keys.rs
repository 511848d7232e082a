//! Pins the ids and keys that name the entries of existing caches and bundles.

use kprov_model::layout::{Mirrors, Os};
use kprov_model::recipe::{Checksum, CondaFile, Layer, WrappedImage};

use crate::builders::{base, oci};
use crate::cache::Key;
use crate::sources::debian::program::DebianProgram;
use crate::sources::{conda, download};

const URL: &str = "http://127.0.0.1:1/tool";

#[track_caller]
fn assert_base_id(os: &Os, deb_packages: &[String], expected: &str) {
    let id = base::compute_id(&Mirrors::default(), os, deb_packages).unwrap();
    assert_eq!(id.to_string(), expected, "{os}");
}

#[track_caller]
fn assert_key(key: Key, expected: &str) {
    assert_eq!(format!("{}/{}", key.kind, key.id), expected);
}

#[test]
fn base_ids_are_stable() {
    assert_base_id(&Os::Builtin, &[], "c5df197622358aea8dfb73f4269703ca");
    assert_base_id(&Os::Builtin, &["jq".to_owned()], "d1384734c55f804066057a438d9ef1b2");
    let url_os = Os::Url {
        url: URL.to_owned(),
        sha256: "A".repeat(64),
    };
    assert_base_id(&url_os, &[], "1ccbc4fb258c050bfd7459ccc75139ab");
    for (name, expected) in [
        ("centos-stream-10", "cfbb3241c0efaed04bdbc49330e98d24"),
        ("debian-13", "0ef0b30a1b2d0e476d3e814e9c91a1c5"),
        ("fedora-44", "128bdca6b1a062cb3b5ec86d6642adc9"),
        ("rocky-10", "da76d1340b088873f77dffc1226c909c"),
        ("ubuntu-24.04", "2a4508bda9c41c851f3e25d9c3d1774b"),
    ] {
        assert_base_id(&Os::Catalog(name.to_owned()), &[], expected);
    }
}

#[test]
fn download_keys_are_stable() {
    let sha256 = Checksum::Sha256("A".repeat(64));
    assert_key(
        download::compute_file_key(URL, &sha256),
        "download/659184ac818227a8866a596f6d51a1b6",
    );
    let published = Checksum::Published(format!("{URL}.sha256"));
    assert_key(
        download::compute_file_key(URL, &published),
        "download/eb818701265f6bdc6512800ccb84495f",
    );
    assert_key(
        download::compute_text_key(URL),
        "download/9819712d93aad0bec8860bd938089b78",
    );
}

#[test]
fn package_and_container_image_keys_are_stable() {
    let file = CondaFile {
        package: "tool-1.0-0.conda".to_owned(),
        sha256: "b".repeat(64),
        path: "bin/tool".to_owned(),
    };
    assert_key(conda::compute_key(&file), "extract/ea2840005b1a9e8ff17e9a91ee3cd3f0");
    let program = DebianProgram {
        package: "etcd-server",
        version: "3.5",
        path: "/usr/bin/etcd",
    };
    assert_key(program.compute_key(), "extract/e2b6f189abf04f407de2b611e7cde94b");
    assert_key(oci::userland::compute_key(), "extract/6ad4c8eb79e7bb8b370e801bb52a5582");

    let image = WrappedImage {
        name: "example.test/tool:1".to_owned(),
        layers: vec![
            Layer::Userland,
            Layer::Conda {
                file,
                destination: "/usr/local/bin/tool".to_owned(),
            },
            Layer::Debian {
                package: program.package.to_owned(),
                version: program.version.to_owned(),
                path: program.path.to_owned(),
                destination: "/usr/local/bin/etcd".to_owned(),
            },
        ],
        entrypoint: vec!["tool".to_owned()],
    };
    assert_key(
        oci::compute_key(&[image]),
        "containers/3fe65393abc0b2144fc0b94236a2e60d",
    );
}
