//! Validating a bundle and adding its entries to the cache.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use kprov_core::{Context, Error, ErrorKind, Result, progress};
use sha2::Sha256;

use super::format::{BundledImage, FORMAT_MARKER, MANIFEST_MEMBER, Manifest};
use crate::blocking::run_blocking;
use crate::cache::entry::TITLE_FILE;
use crate::cache::generations::GenerationMap;
use crate::cache::{CacheLookup, EntryKind, Key, Store, find_or_stage, integrity};
use crate::checksum;

const TAR_BLOCK_BYTES: u64 = 512;
/// Tar's end-of-archive marker.
const TAR_TRAILER: [u8; 1024] = [0; 1024];
const MAX_TITLE_BYTES: u64 = 4096;
const MAX_MANIFEST_BYTES: u64 = 16 << 20;

/// A member after the format marker.
enum Member {
    Manifest(Manifest),
    /// The title of the next `Content`.
    Title(String),
    Content {
        key: Key,
        sha256: String,
    },
}

pub async fn read_bundle(store: &Store, path: &Path) -> Result<Vec<BundledImage>> {
    progress::note(format!("reading {}", path.display()));
    let store = store.clone();
    let bundle_path = path.to_owned();
    let runtime = tokio::runtime::Handle::current();
    let result = run_blocking(move || {
        let open_bundle = || File::open(&bundle_path).context("opening the bundle");
        check_framing(&open_bundle()?)?;
        let images = list_images(open_bundle()?)?;
        runtime.block_on(import_entries(&store, open_bundle()?))?;
        Ok(images)
    })
    .await;
    result
        .context(path.display())
        .map_err(|error| error.with_kind(ErrorKind::BadInput))
}

/// Requires the format marker and the end-of-archive marker, since a tar reader also accepts end of file as the end.
fn check_framing(file: &File) -> Result<()> {
    let mut archive = tar::Archive::new(file);
    let mut members = archive.entries_with_seek().context("reading the bundle")?;
    let first_member = members.next().and_then(|member| member.ok());
    if !first_member.is_some_and(|member| member.path().is_ok_and(|path| path.starts_with(FORMAT_MARKER))) {
        return Err(build_damage_error(&format!("its first member is not {FORMAT_MARKER}")));
    }
    let mut end_offset = TAR_BLOCK_BYTES;
    let mut ends_with_title = false;
    for member in members {
        let member = member.map_err(|_| build_damage_error("a tar header is truncated or corrupt"))?;
        end_offset = (member.raw_file_position() + member.size()).next_multiple_of(TAR_BLOCK_BYTES);
        ends_with_title = member.path_bytes().ends_with(TITLE_FILE.as_bytes());
    }
    // A copy that preallocated its destination has more zeros than the trailer where it was interrupted.
    let file_length = file.metadata().context("reading the bundle")?.len();
    let mut trailer = TAR_TRAILER;
    let ends_with_trailer = file_length == end_offset + TAR_TRAILER.len() as u64
        && file.read_exact_at(&mut trailer, end_offset).is_ok()
        && trailer == TAR_TRAILER;
    if ends_with_title || !ends_with_trailer {
        return Err(build_damage_error("the archive is truncated"));
    }
    Ok(())
}

/// Lists the manifest's images, and then the baked entries that it omits.
fn list_images(file: File) -> Result<Vec<BundledImage>> {
    let mut archive = tar::Archive::new(file);
    let mut images: Vec<BundledImage> = Vec::new();
    let mut baked_entries: Vec<BundledImage> = Vec::new();
    let mut title = String::new();
    for member in archive.entries_with_seek().context("reading the bundle")?.skip(1) {
        match parse_member(&mut member.context("reading the bundle")?)? {
            Member::Manifest(manifest) => images.extend(manifest.images),
            Member::Title(text) => title = text,
            Member::Content { key, .. } if key.kind == EntryKind::Baked => {
                baked_entries.push(BundledImage {
                    id: key.id,
                    title: title.clone(),
                    inputs: None,
                });
            }
            Member::Content { .. } => {}
        }
    }
    for image in &mut images {
        let Some(entry) = baked_entries.iter().find(|entry| entry.id == image.id) else {
            let reason = format!(
                "{MANIFEST_MEMBER} lists the image {} ({}), which is missing",
                image.id, image.title
            );
            return Err(build_damage_error(&reason));
        };
        image.title.clone_from(&entry.title);
    }
    baked_entries.retain(|entry| images.iter().all(|image| image.id != entry.id));
    images.extend(baked_entries);
    Ok(images)
}

async fn import_entries(store: &Store, file: File) -> Result<()> {
    let mut archive = tar::Archive::new(file);
    let mut title = String::new();
    let mut generations = GenerationMap::new();
    for member in archive.entries_with_seek().context("reading the bundle")?.skip(1) {
        let mut member = member.context("reading the bundle")?;
        match parse_member(&mut member)? {
            Member::Manifest(manifest) => generations = manifest.generations,
            Member::Title(text) => title = text,
            Member::Content { key, sha256 } => {
                let CacheLookup::Miss(staging) = find_or_stage(store, key).await? else {
                    continue;
                };
                let content = staging.get_content_path();
                member.unpack(&content).context(format_args!("unpacking {title}"))?;
                if checksum::hash_file::<Sha256>(&content).context(&title)? != sha256 {
                    return Err(build_damage_error(&format!("{title} does not match its SHA-256")));
                }
                // The checksum also matches if the entry was already truncated when the bundle was written.
                integrity::check_structure(key.kind, &content)
                    .map_err(|error| build_damage_error(&format!("{title}: {}", error.message)))?;
                staging.publish(&title)?;
            }
        }
    }
    store.generations.save(&generations)
}

/// Reads the data of a manifest or a title, and leaves the data of a `Content` unread.
fn parse_member(member: &mut tar::Entry<'_, File>) -> Result<Member> {
    let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
    let unexpected_member = || build_damage_error(&format!("unexpected member {name:?}"));
    if !member.header().entry_type().is_file() {
        return Err(unexpected_member());
    }
    let mut read_text =
        |max_bytes: u64| std::io::read_to_string(member.by_ref().take(max_bytes)).map_err(|_| unexpected_member());
    if name == MANIFEST_MEMBER {
        return serde_json::from_str(&read_text(MAX_MANIFEST_BYTES)?)
            .map(Member::Manifest)
            .map_err(|error| build_damage_error(&format!("{MANIFEST_MEMBER} is invalid: {error}")));
    }
    let [kind_name, id, file_name] = name.split('/').collect::<Vec<&str>>()[..] else {
        return Err(unexpected_member());
    };
    let kind = EntryKind::ALL
        .into_iter()
        .find(|kind| *kind != EntryKind::Partial && kind.to_string() == kind_name)
        .ok_or_else(unexpected_member)?;
    let key = Key { kind, id: id.parse()? };
    if file_name == TITLE_FILE {
        return Ok(Member::Title(read_text(MAX_TITLE_BYTES)?));
    }
    Ok(Member::Content {
        key,
        sha256: file_name.to_owned(),
    })
}

fn build_damage_error(reason: &str) -> Error {
    Error::bad_input(format!("not a complete kprov bundle: {reason}"))
        .fix("copy the bundle again, or run `kprov bundle`")
}
