//! Verified and cached downloads, through the mirrors.

use std::path::{Path, PathBuf};

use kprov_core::{Context, Error, Result};
use kprov_model::recipe::{Artifact, Checksum};

use super::context::SourceContext;
use super::http::{self, get_file_name};
use super::local_file;
use crate::blocking::run_blocking;
use crate::cache::integrity::IntegrityRecord;
use crate::cache::{EntryKind, Key, get_or_build};
use crate::checksum::ShaDigest;

/// The URL is an input only if the checksum is not known in advance.
pub fn compute_file_key(url: &str, checksum: &Checksum) -> Key {
    match checksum {
        Checksum::Sha256(sha256) => Key::from_inputs(EntryKind::Download, &sha256.to_ascii_lowercase()),
        Checksum::Published(list_url) => Key::from_inputs(EntryKind::Download, &(url, list_url)),
    }
}

pub fn compute_text_key(url: &str) -> Key {
    Key::from_inputs(EntryKind::Download, &("text", url))
}

pub async fn fetch_text(context: &SourceContext, url: &str) -> Result<String> {
    context
        .http
        .fetch_text(&http::parse_url(&context.mirrors.rewrite_url(url))?)
        .await
}

pub async fn fetch_cached_text(context: &SourceContext, url: &str) -> Result<String> {
    let name = get_file_name(url);
    let key = compute_text_key(url);
    let download = |destination: PathBuf| async move {
        let text = fetch_text(context, url).await?;
        std::fs::write(destination, text).context(format_args!("adding {name} to the cache"))
    };
    let content = get_or_build(&context.store, key, name, download).await?;
    std::fs::read_to_string(&content).context(format_args!("reading {}", content.display()))
}

pub async fn fetch_file(context: &SourceContext, url: &str, checksum: &Checksum) -> Result<PathBuf> {
    let store = &context.store;
    let key = compute_file_key(url, checksum);
    let entry = store.get_entry_directory(key);
    // Most downloads do not declare their own length, so one without an integrity record is verified by its checksum.
    if let Checksum::Sha256(sha256) = checksum
        && let Some(expected) = ShaDigest::parse(sha256)
        && IntegrityRecord::read(&entry).is_none()
        && let Ok(actual) = expected.hash_with_same_algorithm(&store.get_content_path(key))
        && actual != expected
    {
        store.remove_damaged_entry(&entry)?;
    }
    let download =
        |destination: PathBuf| async move { download_and_verify(context, url, checksum, &destination).await };
    get_or_build(store, key, get_file_name(url), download).await
}

/// Returns the file of `artifact`, if it is a download that the cache has.
pub fn find_cached_file(context: &SourceContext, artifact: &Artifact) -> Result<Option<PathBuf>> {
    match artifact {
        Artifact::Download { url, checksum } => context.store.find_content(compute_file_key(url, checksum)),
        _ => Ok(None),
    }
}

/// Downloads `url` to the new file `destination`, and fails unless the file matches `checksum`.
pub async fn download_and_verify(
    context: &SourceContext,
    url: &str,
    checksum: &Checksum,
    destination: &Path,
) -> Result<()> {
    let name = get_file_name(url);
    let expected = resolve_checksum(context, checksum, name).await?;
    let source = transfer_file(context, url, destination).await?;

    let file = destination.to_owned();
    let operation = format!("verifying {name}");
    run_blocking(move || {
        let actual = expected.hash_with_same_algorithm(&file).context(operation)?;
        if actual != expected {
            let message = format!(
                "{source} has the checksum {}, expected {}",
                actual.as_hex(),
                expected.as_hex()
            );
            return Err(Error::failed(message).fix("check the expected checksum and `mirrors`; nothing was cached"));
        }
        Ok(())
    })
    .await
}

/// Copies a `file://` URL, or downloads any other. Returns a description of the source that contains no secret.
async fn transfer_file(context: &SourceContext, url: &str, destination: &Path) -> Result<String> {
    if let Some(path) = local_file::find_path(url) {
        let destination = destination.to_owned();
        return run_blocking(move || {
            local_file::copy_sparse_file(&path, &destination).context(format_args!("copying {}", path.display()))?;
            Ok(path.display().to_string())
        })
        .await;
    }
    let source = http::parse_url(&context.mirrors.rewrite_url(url))?;
    context
        .http
        .download_file(&source, get_file_name(url), destination)
        .await?;
    Ok(http::redact_url(&source))
}

async fn resolve_checksum(context: &SourceContext, checksum: &Checksum, file_name: &str) -> Result<ShaDigest> {
    match checksum {
        Checksum::Sha256(sha256) => ShaDigest::parse(sha256).ok_or_else(|| {
            Error::bad_input(format!("`{sha256}` is not a SHA-256 checksum"))
                .fix("give the 64 hex digits that sha256sum prints")
        }),
        Checksum::Published(list_url) => {
            let list = fetch_text(context, list_url).await?;
            ShaDigest::find_in_list(&list, file_name).ok_or_else(|| {
                let list_name = get_file_name(list_url);
                Error::not_found(format!(
                    "{list_name} has no SHA-256 or SHA-512 checksum for {file_name}"
                ))
            })
        }
    }
}
