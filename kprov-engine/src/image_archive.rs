//! Validates container image archives on the host.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use kprov_core::{Context, Error, ErrorKind, Result};

/// The index of `docker save`, and that of an OCI image layout.
const INDEX_FILES: [&str; 2] = ["manifest.json", "index.json"];

/// The compression of an image archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// A plain tar archive.
    None,
    /// A gzipped tar archive.
    Gzip,
}

/// Checks that `path` is a complete image archive, and returns its compression.
pub fn verify_image_archive(path: &Path) -> Result<Compression> {
    let to_bad_input = |error: Error| {
        error
            .with_kind(ErrorKind::BadInput)
            .fix("specify a tar archive from `docker save` or `podman save`, plain or gzipped")
    };
    if !path.metadata().context(path.display()).map_err(to_bad_input)?.is_file() {
        return Err(to_bad_input(Error::failed(format!("{} is not a file", path.display()))));
    }
    match read_archive(path) {
        Ok((compression, true)) => Ok(compression),
        // The reader's own error quotes the file's bytes.
        Ok((_, false)) | Err(_) => Err(to_bad_input(Error::failed(format!(
            "{} is not a complete image archive",
            path.display()
        )))),
    }
}

/// Returns the archive's compression, and whether the archive has an index.
fn read_archive(path: &Path) -> io::Result<(Compression, bool)> {
    let mut file = File::open(path)?;
    let decoder = MultiGzDecoder::new(BufReader::new(&file));
    if decoder.header().is_some() {
        return Ok((Compression::Gzip, has_index(decoder)?));
    }
    file.rewind()?;
    Ok((Compression::None, has_index(BufReader::new(file))?))
}

/// Reads every entry, so that a truncated archive is an error.
fn has_index(reader: impl io::Read) -> io::Result<bool> {
    let mut is_found = false;
    for entry in tar::Archive::new(reader).entries()? {
        let path = entry?.path()?.into_owned();
        is_found |= INDEX_FILES
            .iter()
            .any(|name| path.strip_prefix(".").unwrap_or(&path) == Path::new(name));
    }
    Ok(is_found)
}
