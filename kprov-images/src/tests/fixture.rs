//! A temporary directory with a disk image, caches and a bundle.

use std::fs::File;
use std::path::{Path, PathBuf};

use kprov_core::Result;
use kprov_core::provider::ImageSpec;
use kprov_model::layout::{Mirrors, Os};
use tempfile::TempDir;

use crate::{BundledImage, Cache, PartialBundle};

pub struct Fixture {
    pub directory: TempDir,
}

impl Fixture {
    /// Writes `disk.raw`, whose only partition ends at the end of the file.
    pub fn new() -> Self {
        let fixture = Self {
            directory: tempfile::tempdir().unwrap(),
        };
        let mut disk = vec![0; 4096];
        disk[450] = 0x83; // Partition type
        disk[454] = 1; // First sector
        disk[458] = 7; // Sector count
        disk[510..512].copy_from_slice(b"\x55\xaa");
        std::fs::write(fixture.get_path("disk.raw"), disk).unwrap();
        fixture
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn open_cache(&self, name: &str) -> Cache {
        Cache::new(self.get_path(name), Mirrors::default())
    }

    pub async fn add_base(&self, cache: &Cache) -> ImageSpec {
        cache
            .fetch_base(&Os::File(self.get_path("disk.raw")), &[])
            .await
            .unwrap()
    }

    pub async fn write_bundle(&self, cache: &Cache, images: &[BundledImage]) -> Result<PathBuf> {
        let path = self.get_path("bundle.tar");
        cache.write_bundle(PartialBundle::create(&path)?, images).await?;
        Ok(path)
    }

    pub fn assert_is_intact(&self, image: &ImageSpec) {
        assert!(std::fs::read(&image.file).unwrap() == std::fs::read(self.get_path("disk.raw")).unwrap());
    }
}

pub fn open_for_writing(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}
