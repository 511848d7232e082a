//! Base images: the disk of an OS, before any bake step.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use kprov_core::id::ImageId;
use kprov_core::provider::ImageSpec;
use kprov_core::{Context, Error, ErrorKind, Result, disk, process, progress};
use kprov_model::layout::{Mirrors, Os};
use kprov_model::recipe::Checksum;
use tokio::process::Command;

use super::builtin;
use crate::cache::{CacheLookup, Key, StagingEntry, find_or_stage};
use crate::sources::context::SourceContext;
use crate::sources::http::get_file_name;
use crate::sources::local_file::copy_sparse_file;
use crate::sources::{catalog, download};

/// File name suffixes, and the programs that decompress them.
const DECOMPRESSORS: [(&str, &str); 2] = [(".gz", "gzip"), (".xz", "xz")];
/// Decompresses the file `$1` in place with the program `$0`.
const DECOMPRESS_SCRIPT: &str = r#"mv "$1" "$1.packed" && "$0" -dc <"$1.packed" >"$1" && rm "$1.packed""#;

pub fn compute_id(mirrors: &Mirrors, os: &Os, deb_packages: &[String]) -> Result<ImageId> {
    match os {
        Os::Builtin => builtin::compute_id(mirrors, deb_packages),
        Os::Distro => Err(build_unresolved_os_error()),
        Os::Catalog(name) => Ok(ImageId::of(&("catalog", catalog::find_image(name)?.image_url))),
        Os::File(path) => compute_file_id(path),
        Os::Url { sha256, .. } => Ok(ImageId::of(&("sha256", sha256.to_ascii_lowercase()))),
    }
}

/// Returns the id of the current generation. A file or a URL with a checksum has only one.
pub fn resolve_id(context: &SourceContext, os: &Os, deb_packages: &[String]) -> Result<ImageId> {
    let first_id = compute_id(&context.mirrors, os, deb_packages)?;
    Ok(match os {
        Os::Builtin | Os::Catalog(_) => context.store.generations.resolve_id(first_id),
        Os::Distro | Os::File(_) | Os::Url { .. } => first_id,
    })
}

pub fn read_size_gib(context: &SourceContext, os: &Os) -> Option<u64> {
    let file = match os {
        Os::Builtin | Os::Distro => return None,
        Os::File(path) => path.clone(),
        Os::Catalog(_) | Os::Url { .. } => {
            let id = resolve_id(context, os, &[]).ok()?;
            context.store.get_content_path(Key::base(id))
        }
    };
    Some(disk::inspect_image(&file).ok()?.virtual_bytes?.div_ceil(1 << 30))
}

pub async fn fetch_image(context: &SourceContext, os: &Os, deb_packages: &[String]) -> Result<ImageSpec> {
    let id = resolve_id(context, os, deb_packages)?;
    let file = match find_or_stage(&context.store, Key::base(id)).await? {
        CacheLookup::Hit(content) => content,
        CacheLookup::Miss(staging) => match os {
            Os::Builtin => builtin::build_image(context, deb_packages, staging)
                .await
                .context("building the built-in OS")?,
            Os::Catalog(name) => {
                let image = catalog::find_image(name)?;
                let checksum = Checksum::Published(image.checksums_url);
                download_image(context, name, &image.image_url, &checksum, staging).await?
            }
            Os::Distro => return Err(build_unresolved_os_error()),
            Os::File(path) => copy_image(path, id, staging).await?,
            Os::Url { url, sha256 } => {
                let checksum = Checksum::Sha256(sha256.clone());
                download_image(context, get_file_name(url), url, &checksum, staging).await?
            }
        },
    };
    Ok(ImageSpec {
        id,
        format: disk::inspect_image(&file)?.format,
        file,
    })
}

/// Fails with a bad-input error at the key `os` unless `file` is a usable disk image. The message starts with `title`.
pub fn validate_os_image(file: &Path, title: impl Display) -> Result<()> {
    disk::inspect_image(file).context(title).map_err(convert_to_os_error)?;
    Ok(())
}

async fn download_image(
    context: &SourceContext,
    title: &str,
    url: &str,
    checksum: &Checksum,
    staging: StagingEntry,
) -> Result<PathBuf> {
    let content = staging.get_content_path();
    download::download_and_verify(context, url, checksum, &content).await?;
    if let Some((_, program)) = DECOMPRESSORS
        .iter()
        .find(|(suffix, _)| get_file_name(url).ends_with(suffix))
    {
        progress::note(format!("unpacking {title}"));
        process::run(
            Command::new("sh")
                .args(["-c", DECOMPRESS_SCRIPT, program])
                .arg(&content),
        )
        .await?;
    }
    validate_os_image(&content, title)?;
    staging.finish(title, |_| Ok(())).await
}

fn build_unresolved_os_error() -> Error {
    Error::failed("`Os::Distro` must be resolved by the distro's `resolve_os_image` first")
}

fn convert_to_os_error(error: Error) -> Error {
    error.with_kind(ErrorKind::BadInput).at(["os"])
}

/// Hashing gigabytes on each run would be slow, so a file is identified by its path, inode, size and modification time.
fn compute_file_id(path: &Path) -> Result<ImageId> {
    let metadata = path.metadata().context(path.display()).map_err(convert_to_os_error)?;
    if !metadata.is_file() {
        return Err(convert_to_os_error(Error::bad_input(format!(
            "{} is not a file",
            path.display()
        ))));
    }
    let path_bytes = path.as_os_str().as_encoded_bytes();
    Ok(ImageId::of(&(
        "file",
        path_bytes,
        metadata.ino(),
        metadata.len(),
        metadata.mtime(),
        metadata.mtime_nsec(),
    )))
}

async fn copy_image(source: &Path, id: ImageId, staging: StagingEntry) -> Result<PathBuf> {
    let title = source.display().to_string();
    validate_os_image(source, &title)?;
    progress::note(format!("copying {title}"));
    let source = source.to_owned();
    let copy_file = move |destination: &Path| {
        copy_sparse_file(&source, destination).context(format_args!("copying {}", source.display()))?;
        if compute_file_id(&source)? != id {
            return Err(
                Error::failed(format!("{} changed while it was copied", source.display()))
                    .fix("stop the process that writes to the file, and try again"),
            );
        }
        Ok(())
    };
    staging.finish(&title, copy_file).await
}
