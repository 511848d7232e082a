//! Reading the user's local charts and manifests.

use std::path::{Path, PathBuf};

use kprov_core::{Context, Error, ErrorKind, Result, fs};

/// The limits apply to all the files of one add-on together.
const MAX_TOTAL_BYTES: u64 = 32 << 20;
const MAX_FILE_COUNT: usize = 5000;

pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path)
        .context(format_args!("reading {}", path.display()))
        .map_err(|error| error.with_kind(ErrorKind::BadInput))
}

/// Returns `root` if it is a file, and otherwise the files under it that are not hidden, sorted by path.
pub fn list_files(root: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut pending_paths = vec![root.to_owned()];
    let mut total_bytes = 0;
    let mut file_count = 0;
    let mut directory_count = 0;
    while let Some(path) = pending_paths.pop() {
        let metadata = path
            .metadata()
            .context(path.display())
            .map_err(|error| error.with_kind(ErrorKind::BadInput))?;
        if metadata.is_dir() {
            directory_count += 1;
        } else {
            total_bytes += metadata.len();
            file_count += 1;
        }
        // The root is not one of the subdirectories.
        if total_bytes > MAX_TOTAL_BYTES || file_count > MAX_FILE_COUNT || directory_count > MAX_FILE_COUNT + 1 {
            return Err(Error::bad_input(format!(
                "{} is over the limit of {MAX_FILE_COUNT} files or {} MiB",
                root.display(),
                MAX_TOTAL_BYTES >> 20
            )));
        }
        if metadata.is_dir() {
            pending_paths.extend(fs::entries(&path)?.into_iter().rev().filter(|entry| !is_hidden(entry)));
        } else if metadata.is_file() {
            files.push(path);
        }
    }
    Ok(files)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
