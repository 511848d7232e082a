//! Reads small files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use kprov_core::{Context, Error, ErrorKind, Result};

use crate::limits::MAX_FILE_BYTES;

/// Reads a file of at most [`MAX_FILE_BYTES`].
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .context(format_args!("reading {name}"))
        .map_err(|error| error.with_kind(ErrorKind::BadInput))?;
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("{name} is over the limit of {} KiB", MAX_FILE_BYTES >> 10);
        return Err(Error::bad_input(message));
    }
    Ok(bytes)
}

/// Reads a UTF-8 file of at most [`MAX_FILE_BYTES`], removes its byte-order mark, and converts line endings to `\n`.
pub fn read_text(path: &Path) -> Result<String> {
    let name = path.display();
    let bytes = read_bytes(path)?;
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        Error::bad_input(format!("{name}:{line}: invalid UTF-8")).fix("save the file with the UTF-8 encoding")
    })?;
    Ok(text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}
