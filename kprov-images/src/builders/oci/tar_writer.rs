//! Writes reproducible tars: every member is owned by root and has the modification time 0.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tar::{EntryType, Header};

/// Paths are relative, and their missing parents are added.
pub struct TarWriter {
    tar: tar::Builder<BufWriter<File>>,
    directories: HashSet<PathBuf>,
}

impl TarWriter {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = BufWriter::with_capacity(1 << 20, File::create(path)?);
        Ok(Self {
            tar: tar::Builder::new(file),
            directories: HashSet::from([PathBuf::new()]),
        })
    }

    pub fn add_directory(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        if self.directories.insert(path.to_owned()) {
            let mut header = self.prepare_header(path, EntryType::Directory, mode, 0)?;
            self.tar.append_data(&mut header, path, io::empty())?;
        }
        Ok(())
    }

    pub fn add_file(&mut self, path: &Path, mode: u32, source: &Path) -> io::Result<()> {
        let source = File::open(source)?;
        let mut header = self.prepare_header(path, EntryType::Regular, mode, source.metadata()?.len())?;
        self.tar.append_data(&mut header, path, source)
    }

    pub fn add_bytes(&mut self, path: &Path, content: &[u8]) -> io::Result<()> {
        let mut header = self.prepare_header(path, EntryType::Regular, 0o644, content.len() as u64)?;
        self.tar.append_data(&mut header, path, content)
    }

    pub fn add_symlink(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        let mut header = self.prepare_header(path, EntryType::Symlink, 0o777, 0)?;
        self.tar.append_link(&mut header, path, target)
    }

    pub fn finish(self) -> io::Result<()> {
        self.tar.into_inner()?.flush()
    }

    /// Adds the missing parents of `path`, and returns the header for `path`.
    fn prepare_header(&mut self, path: &Path, entry_type: EntryType, mode: u32, size: u64) -> io::Result<Header> {
        if let Some(parent) = path.parent() {
            self.add_directory(parent, 0o755)?;
        }
        let mut header = Header::new_gnu();
        header.set_entry_type(entry_type);
        header.set_mode(mode);
        header.set_size(size);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        Ok(header)
    }
}
