//! File checksums, and publishers' checksum lists.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use sha2::{Digest, Sha256, Sha512};

/// A SHA-256 or SHA-512 digest in lower-case hex. Its length determines the algorithm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShaDigest(String);

impl ShaDigest {
    pub fn parse(text: &str) -> Option<Self> {
        if !matches!(text.len(), 64 | 128) || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        Some(Self(text.to_ascii_lowercase()))
    }

    /// Parses a bare digest, or finds that of `file_name` in `DIGEST  NAME` or `SHA256 (NAME) = DIGEST` lines.
    pub fn find_in_list(list: &str, file_name: &str) -> Option<Self> {
        let parse_line = |line: &str| {
            let (name, digest) = match line.strip_prefix("SHA256 (").or_else(|| line.strip_prefix("SHA512 (")) {
                Some(remainder) => remainder.rsplit_once(") = ")?,
                None => line
                    .split_once(' ')
                    .map(|(digest, name)| (name.trim_start_matches([' ', '*']), digest))?,
            };
            Self::parse(digest).filter(|_| name.trim_prefix("./") == file_name)
        };
        Self::parse(list.trim()).or_else(|| list.lines().map(str::trim).find_map(parse_line))
    }

    pub fn as_hex(&self) -> &str {
        &self.0
    }

    /// Hashes `file` with the algorithm of this digest.
    pub fn hash_with_same_algorithm(&self, file: &Path) -> io::Result<Self> {
        match self.0.len() {
            64 => hash_file::<Sha256>(file).map(Self),
            _ => hash_file::<Sha512>(file).map(Self),
        }
    }
}

/// Returns the digest of `file` in hex.
pub fn hash_file<D: Digest>(file: &Path) -> io::Result<String> {
    let mut hasher = D::new();
    read_chunks(file, |chunk| hasher.update(chunk))?;
    Ok(hex::encode(hasher.finalize()))
}

/// Passes the content of `file` to `on_chunk`, in order.
pub fn read_chunks(file: &Path, mut on_chunk: impl FnMut(&[u8])) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(1 << 20, File::open(file)?);
    loop {
        let chunk = reader.fill_buf()?;
        if chunk.is_empty() {
            return Ok(());
        }
        on_chunk(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_list_format_is_parsed() {
        let sha256 = "a".repeat(64);
        let other = "b".repeat(64);
        let sha512 = "c".repeat(128);
        let signed = "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n# os.img: 5 bytes";
        for (list, expected) in [
            (format!("{}\n", sha256.to_uppercase()), &sha256),
            (
                format!("{other} *os.img.manifest\n{other} *old-os.img\n{sha256} *os.img\n"),
                &sha256,
            ),
            (format!("{sha512}  ./os.img\r\n"), &sha512),
            (
                format!("{signed}\nSHA256 (os.raw) = {other}\nSHA256 (os.img) = {sha256}\n"),
                &sha256,
            ),
        ] {
            assert_eq!(
                ShaDigest::find_in_list(&list, "os.img").unwrap().as_hex(),
                expected,
                "{list}"
            );
        }
    }

    #[test]
    fn other_files_and_weak_digests_are_ignored() {
        for list in [
            format!("{}  other.img", "a".repeat(64)),
            format!("{}  os.img", "a".repeat(32)),
            "<html>".into(),
        ] {
            assert_eq!(ShaDigest::find_in_list(&list, "os.img"), None, "{list}");
        }
    }
}
