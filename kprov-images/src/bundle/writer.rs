//! Writing a bundle.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use kprov_core::lock::DirectoryLock;
use kprov_core::{Context, Error, ErrorKind, Result, fs};
use sha2::Sha256;
use tempfile::NamedTempFile;

use super::format::{BundledImage, FORMAT_MARKER, MANIFEST_MEMBER, Manifest};
use crate::blocking::run_blocking;
use crate::cache::entry::{CONTENT_FILE, TITLE_FILE, read_title};
use crate::cache::integrity::IntegrityRecord;
use crate::cache::{Key, Store};
use crate::checksum;

type TarWriter = tar::Builder<BufWriter<File>>;

const REBUILD_HELP: &str = "repeat the command, which rebuilds the entry";

/// The temporary file of a bundle, which is removed on drop.
///
/// Its name derives from the destination, so the next run replaces a file that SIGKILL left.
#[derive(Debug)]
pub struct PartialBundle {
    file: NamedTempFile,
    destination: PathBuf,
}

impl PartialBundle {
    /// Creates and locks the temporary file beside `destination`. Fails if another process holds that lock.
    pub fn create(destination: &Path) -> Result<Self> {
        let invalid_name = || Error::bad_input(format!("{} is not a file name", destination.display()));
        let directory = destination.parent().ok_or_else(invalid_name)?;
        let file_name = destination.file_name().ok_or_else(invalid_name)?;
        let partial_name = OsString::from_iter([".".as_ref(), file_name, ".kprov-partial".as_ref()]);
        let partial_path = directory.join(&partial_name);
        if partial_path.exists() {
            // `flock` treats a file like a directory.
            let _lock = DirectoryLock::try_acquire(&partial_path)?
                .ok_or_else(|| Error::conflict(format!("another process is writing {}", destination.display())))?;
            fs::remove(&partial_path)?;
        }
        let create_locked_file = || -> io::Result<NamedTempFile> {
            let file = tempfile::Builder::new()
                .prefix(&partial_name)
                .rand_bytes(0)
                .tempfile_in(directory)?;
            file.as_file().lock()?;
            Ok(file)
        };
        let file = create_locked_file()
            .context(format_args!("creating {}", destination.display()))
            .map_err(|error| error.with_kind(ErrorKind::BadInput))?;
        Ok(Self {
            file,
            destination: destination.to_owned(),
        })
    }
}

pub async fn write_bundle(store: &Store, bundle: PartialBundle, images: &[BundledImage]) -> Result<()> {
    let operation = format!("writing {}", bundle.destination.display());
    let store = store.clone();
    let manifest = Manifest {
        images: images.to_vec(),
        generations: store.generations.list_resolved(),
    };
    // The thread cannot be cancelled, so this future owns the path and removes it when it is dropped.
    let file = bundle.file.as_file().try_clone().context(&operation)?;
    run_blocking(move || write_archive(&store, &manifest, file))
        .await
        .context(&operation)?;
    bundle.file.persist_noclobber(&bundle.destination).context(&operation)?;
    Ok(())
}

fn write_archive(store: &Store, manifest: &Manifest, file: File) -> Result<()> {
    // The lookup also adds each image to the used entries.
    for image in &manifest.images {
        if store.find_content(Key::baked(image.id))?.is_none() {
            let message = format!("the baked image {} ({}) is not in the cache", image.id, image.title);
            return Err(Error::failed(message).fix(REBUILD_HELP));
        }
    }
    let mut archive = tar::Builder::new(BufWriter::with_capacity(1 << 20, file));
    archive.sparse(false);
    archive
        .append_dir(FORMAT_MARKER, &store.directory)
        .context(FORMAT_MARKER)?;
    let manifest_json = serde_json::to_string_pretty(manifest).context(MANIFEST_MEMBER)?;
    append_text(&mut archive, MANIFEST_MEMBER.as_ref(), &manifest_json).context(MANIFEST_MEMBER)?;
    for entry in store.list_used_entries() {
        append_entry(&mut archive, store, &entry)?;
    }
    archive
        .into_inner()
        .and_then(|writer| writer.into_inner()?.sync_all())
        .context("flushing the archive")
}

fn append_entry(archive: &mut TarWriter, store: &Store, entry: &Path) -> Result<()> {
    let title = read_title(entry);
    let actual = IntegrityRecord::compute(entry)?;
    if IntegrityRecord::read(entry).is_some_and(|expected| expected.xxh3_128 != actual.xxh3_128) {
        store.remove_damaged_entry(entry)?;
        let message = format!("the cache entry for {title} was damaged, and has been removed");
        return Err(Error::failed(message).fix(REBUILD_HELP));
    }
    let member_directory = entry.strip_prefix(&store.directory).unwrap_or(entry);
    let content = entry.join(CONTENT_FILE);
    let sha256 = checksum::hash_file::<Sha256>(&content).context(&title)?;
    append_text(archive, &member_directory.join(TITLE_FILE), &title).context(&title)?;
    archive
        .append_path_with_name(content, member_directory.join(sha256))
        .context(&title)
}

fn append_text(archive: &mut TarWriter, path: &Path, text: &str) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(text.len() as u64);
    header.set_mode(0o600);
    archive.append_data(&mut header, path, text.as_bytes())
}
