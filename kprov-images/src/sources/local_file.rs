//! Files on this host.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use reqwest::Url;

/// Returns the path that `url` names, if its scheme is `file`.
pub fn find_path(url: &str) -> Option<PathBuf> {
    let file_url = Url::parse(url).ok().filter(|url| url.scheme() == "file")?;
    file_url.to_file_path().ok()
}

/// Copies a file, leaving holes where it has zeros.
pub fn copy_sparse_file(source: &Path, destination: &Path) -> io::Result<()> {
    let mut input = File::open(source)?;
    let output = File::create(destination)?;
    let zeros = vec![0; 1 << 16];
    let mut chunk = zeros.clone();
    let mut offset = 0;
    loop {
        let length = input.read(&mut chunk)?;
        if length == 0 {
            return output.set_len(offset);
        }
        if chunk[..length] != zeros[..length] {
            output.write_all_at(&chunk[..length], offset)?;
        }
        offset += length as u64;
    }
}
