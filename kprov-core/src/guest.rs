//! Files and shell scripts for guests.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A file in a guest, owned by root.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GuestFile {
    /// The absolute path in the guest.
    pub path: String,
    /// The permission bits.
    pub mode: u32,
    /// The text of the file.
    pub content: String,
}

const SECRET_MODE: u32 = 0o600;

impl GuestFile {
    /// Creates a file with mode 0644.
    pub fn new(path: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            mode: 0o644,
            content: content.into(),
        }
    }

    /// Creates an executable file, with mode 0755.
    pub fn program(path: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            mode: 0o755,
            ..Self::new(path, content)
        }
    }

    /// Creates a file with mode 0600, whose content is masked in all output.
    pub fn secret(path: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            mode: SECRET_MODE,
            ..Self::new(path, content)
        }
    }

    /// Returns whether the file has the mode of [`GuestFile::secret`].
    pub fn is_secret(&self) -> bool {
        self.mode == SECRET_MODE
    }
}

impl fmt::Debug for GuestFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GuestFile({}, {:o})", self.path, self.mode)
    }
}

/// Builds a tar archive of `files`, to be extracted at `/`. The archive has no directory entries, so extraction
/// preserves the modes of existing directories.
pub fn archive(files: &[GuestFile]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for file in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(file.content.len() as u64);
        header.set_mode(file.mode);
        header.set_uid(0);
        header.set_gid(0);
        // Some programs treat an mtime of 0 as unset.
        header.set_mtime(1);
        builder
            .append_data(&mut header, file.path.trim_start_matches('/'), file.content.as_bytes())
            .expect("a guest path has no `..`");
    }
    builder.into_inner().expect("writing to memory succeeds")
}

/// Quotes `text` as one shell word. NUL characters, which a shell word cannot contain, are removed.
pub fn quote(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', ""))
        .map(Cow::into_owned)
        .expect("only a NUL cannot be quoted")
}

/// Quotes each of `words` as one shell word, and joins them with spaces.
pub fn quote_all<W: AsRef<str>>(words: impl IntoIterator<Item = W>) -> String {
    words
        .into_iter()
        .map(|word| quote(word.as_ref()))
        .collect::<Vec<String>>()
        .join(" ")
}
