//! The bottom layer of every wrapped image: the C library, BusyBox, `nft` and `conntrack`.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use kprov_core::{Context, Result, process};
use tokio::process::Command;

use super::tar_writer::TarWriter;
use crate::cache::{CacheLookup, EntryKind, Key, find_or_stage};
use crate::sources::context::SourceContext;
use crate::sources::debian::build_directory::BuildDirectory;
use crate::sources::debian::mmdebstrap::SUITE;

const PACKAGES: [&str; 4] = ["busybox-static", "conntrack", "netbase", "nftables"];
const INCLUDED_PATHS: [&str; 6] = [
    "etc/protocols",
    "etc/services",
    "usr/bin",
    "usr/sbin",
    "usr/lib64",
    "usr/lib/x86_64-linux-gnu",
];
/// Character set converters, which would be half of the layer.
const EXCLUDED_PATH: &str = "usr/lib/x86_64-linux-gnu/gconv";
const ACCOUNT_FILES: [(&str, &str); 2] = [
    (
        "etc/passwd",
        "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    ),
    ("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
];

pub fn compute_key() -> Key {
    Key::from_inputs(
        EntryKind::Extract,
        &(SUITE, PACKAGES, INCLUDED_PATHS, EXCLUDED_PATH, ACCOUNT_FILES),
    )
}

/// Returns the path of the layer's tar.
pub async fn fetch_layer(context: &SourceContext) -> Result<PathBuf> {
    let staging = match find_or_stage(&context.store, context.store.resolve_key(compute_key())).await? {
        CacheLookup::Hit(content) => return Ok(content),
        CacheLookup::Miss(staging) => staging,
    };
    let mut build_directory = BuildDirectory::create(context).await?;
    build_directory
        .run_mmdebstrap("BusyBox", &PACKAGES, &["--variant=extract"])
        .await?;
    let root = build_directory.get_root();
    let applets = process::run(Command::new(root.join("usr/bin/busybox")).arg("--list")).await?;
    let write_content = move |destination: &Path| {
        write_layer(&root, &applets, destination).context("writing the userland layer")?;
        build_directory.remove()
    };
    staging
        .finish("BusyBox, nft and conntrack of Debian 13", write_content)
        .await
}

fn write_layer(root: &Path, applets: &str, destination: &Path) -> io::Result<()> {
    let mut layer = TarWriter::create(destination)?;
    layer.add_directory("tmp".as_ref(), 0o1777)?;
    layer.add_directory("root".as_ref(), 0o700)?;
    for path in INCLUDED_PATHS {
        add_tree(root, path.as_ref(), &mut layer)?;
    }
    for (path, text) in ACCOUNT_FILES {
        layer.add_bytes(path.as_ref(), text.as_bytes())?;
    }
    for directory in ["bin", "lib", "lib64", "sbin"] {
        layer.add_symlink(directory.as_ref(), &Path::new("usr").join(directory))?;
    }
    for applet in applets.lines().map(|name| Path::new("usr/bin").join(name)) {
        if root.join(&applet).symlink_metadata().is_err() {
            layer.add_symlink(&applet, "busybox".as_ref())?;
        }
    }
    layer.finish()
}

/// Adds `path`, which is relative to `root`, and its descendants in name order.
fn add_tree(root: &Path, path: &Path, layer: &mut TarWriter) -> io::Result<()> {
    let source = root.join(path);
    let metadata = source.symlink_metadata()?;
    if metadata.is_symlink() {
        return layer.add_symlink(path, &source.read_link()?);
    }
    if metadata.is_file() {
        return layer.add_file(path, metadata.permissions().mode() & 0o755, &source);
    }
    let mut children: Vec<PathBuf> = Vec::new();
    for entry in source.read_dir()? {
        children.push(path.join(entry?.file_name()));
    }
    children.sort();
    for child in children {
        if child != Path::new(EXCLUDED_PATH) {
            add_tree(root, &child, layer)?;
        }
    }
    Ok(())
}
