//! Extracts single files from conda-forge's packages.

use std::fs::{File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use kprov_core::{Context, Error, Result, progress};
use kprov_model::layout::Mirrors;
use kprov_model::recipe::{Checksum, CondaFile};
use rattler_conda_types::ChannelConfig;

use super::context::SourceContext;
use super::download;
use crate::cache::{CacheLookup, EntryKind, Key, find_or_stage};

pub fn compute_key(file: &CondaFile) -> Key {
    Key::from_inputs(EntryKind::Extract, file)
}

pub async fn fetch_file(context: &SourceContext, file: &CondaFile) -> Result<PathBuf> {
    let staging = match find_or_stage(&context.store, compute_key(file)).await? {
        CacheLookup::Hit(content) => return Ok(content),
        CacheLookup::Miss(staging) => staging,
    };
    let url = format!("{}/linux-64/{}", get_channel_url(&context.mirrors), file.package);
    let package_path = download::fetch_file(context, &url, &Checksum::Sha256(file.sha256.clone())).await?;
    let title = format!("{} of {}", file.path, file.package);
    let operation = format!("unpacking {title}");
    progress::note(&operation);
    let file = file.clone();
    let extract = move |destination: &Path| extract_file(&package_path, &file, destination).context(operation);
    staging.finish(&title, extract).await
}

fn get_channel_url(mirrors: &Mirrors) -> String {
    match mirrors.get_url(Mirrors::CONDA_FORGE) {
        Some(url) => url.to_owned(),
        None => format!(
            "{}conda-forge",
            ChannelConfig::default_with_root_dir(PathBuf::new()).channel_alias
        ),
    }
}

fn extract_file(package_path: &Path, file: &CondaFile, destination: &Path) -> Result<()> {
    let package = BufReader::new(File::open(package_path).context("opening the package")?);
    let result = if file.package.ends_with(".tar.bz2") {
        copy_member(bzip2::bufread::MultiBzDecoder::new(package), &file.path, destination)
    } else {
        // A `.conda` package is a zip of two tars: `info-*.tar.zst` with metadata, and `pkg-*.tar.zst` with the files.
        let mut zip = zip::ZipArchive::new(package).context("reading the package")?;
        let payload_name = zip
            .file_names()
            .flatten()
            .find(|name| name.starts_with("pkg-"))
            .unwrap_or_default()
            .into_owned();
        let payload = zip
            .by_name(&payload_name)
            .context("opening the package's pkg-*.tar.zst")?;
        zstd::Decoder::new(payload).and_then(|tar| copy_member(tar, &file.path, destination))
    };
    let is_found = result.context("extracting the file")?;
    if !is_found {
        return Err(Error::not_found(format!("the package has no file {}", file.path)));
    }
    Ok(())
}

/// Returns `false` if `tar` has no regular file at `member_path`.
fn copy_member(tar: impl Read, member_path: &str, destination: &Path) -> io::Result<bool> {
    for member in tar::Archive::new(tar).entries()? {
        let mut member = member?;
        if member.header().entry_type().is_file() && member.path()? == Path::new(member_path) {
            let mut writer = io::BufWriter::with_capacity(1 << 20, File::create(destination)?);
            io::copy(&mut member, &mut writer)?;
            writer.into_inner()?.set_permissions(Permissions::from_mode(0o755))?;
            return Ok(true);
        }
    }
    Ok(false)
}
