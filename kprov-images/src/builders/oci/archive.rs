//! Writes a tar in the OCI image layout.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use kprov_core::id;
use kprov_model::recipe::{Layer, WrappedImage};
use serde_json::{Value, json};
use sha2::Sha256;

use super::tar_writer::TarWriter;
use crate::checksum;

const INDEX_MEDIA_TYPE: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST_MEDIA_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG_MEDIA_TYPE: &str = "application/vnd.oci.image.config.v1+json";
const LAYER_MEDIA_TYPE: &str = "application/vnd.oci.image.layer.v1.tar";
const PATH_VARIABLE: &str = "PATH=/usr/local/bin:/usr/sbin:/usr/bin";

/// The cached content of a layer.
pub enum LayerSource {
    Tar(PathBuf),
    Program { file: PathBuf, destination: String },
}

pub fn write_archive(images: &[WrappedImage], sources: Vec<(Layer, LayerSource)>, path: &Path) -> io::Result<()> {
    let mut archive = ArchiveWriter {
        tar: TarWriter::create(path)?,
        blob_digests: HashSet::new(),
    };
    archive
        .tar
        .add_bytes("oci-layout".as_ref(), br#"{"imageLayoutVersion":"1.0.0"}"#)?;
    let temporary_path = path.with_extension("layer");
    let mut descriptors: Vec<(Layer, Value)> = Vec::new();
    for (layer, source) in sources {
        descriptors.push((layer, archive.add_layer(&source, &temporary_path)?));
    }
    let find_descriptor = |layer: &Layer| {
        descriptors
            .iter()
            .find(|(candidate, _)| candidate == layer)
            .map(|(_, descriptor)| descriptor)
    };
    let mut manifests: Vec<Value> = Vec::new();
    for image in images {
        let layers: Vec<&Value> = image.layers.iter().filter_map(find_descriptor).collect();
        manifests.push(archive.add_image(image, &layers)?);
    }
    let index = json!({ "schemaVersion": 2, "mediaType": INDEX_MEDIA_TYPE, "manifests": manifests });
    archive
        .tar
        .add_bytes("index.json".as_ref(), index.to_string().as_bytes())?;
    archive.tar.finish()
}

/// Each `add_*` method adds a blob unless the archive has it, and returns the blob's descriptor.
struct ArchiveWriter {
    tar: TarWriter,
    blob_digests: HashSet<String>,
}

impl ArchiveWriter {
    fn add_layer(&mut self, source: &LayerSource, temporary_path: &Path) -> io::Result<Value> {
        match source {
            LayerSource::Tar(path) => self.add_layer_tar(path),
            LayerSource::Program { file, destination } => {
                let mut layer = TarWriter::create(temporary_path)?;
                layer.add_file(destination.trim_start_matches('/').as_ref(), 0o755, file)?;
                layer.finish()?;
                let descriptor = self.add_layer_tar(temporary_path)?;
                std::fs::remove_file(temporary_path)?;
                Ok(descriptor)
            }
        }
    }

    fn add_layer_tar(&mut self, path: &Path) -> io::Result<Value> {
        let digest = checksum::hash_file::<Sha256>(path)?;
        if self.blob_digests.insert(digest.clone()) {
            self.tar.add_file(&get_blob_path(&digest), 0o644, path)?;
        }
        Ok(build_descriptor(LAYER_MEDIA_TYPE, &digest, path.metadata()?.len()))
    }

    fn add_image(&mut self, image: &WrappedImage, layers: &[&Value]) -> io::Result<Value> {
        // Layers are not compressed, so each one's digest is also its diff id.
        let diff_ids: Vec<&Value> = layers.iter().map(|layer| &layer["digest"]).collect();
        let config = json!({
            "architecture": "amd64",
            "os": "linux",
            "config": { "Env": [PATH_VARIABLE], "Entrypoint": image.entrypoint },
            "rootfs": { "type": "layers", "diff_ids": diff_ids },
        });
        let config_descriptor = self.add_json(CONFIG_MEDIA_TYPE, &config)?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_MEDIA_TYPE,
            "config": config_descriptor,
            "layers": layers,
        });
        let mut descriptor = self.add_json(MANIFEST_MEDIA_TYPE, &manifest)?;
        descriptor["annotations"] = json!({
            "io.containerd.image.name": image.name,
            "org.opencontainers.image.ref.name": image.name,
        });
        Ok(descriptor)
    }

    fn add_json(&mut self, media_type: &str, document: &Value) -> io::Result<Value> {
        let text = document.to_string();
        let digest = id::sha256(&text);
        if self.blob_digests.insert(digest.clone()) {
            self.tar.add_bytes(&get_blob_path(&digest), text.as_bytes())?;
        }
        Ok(build_descriptor(media_type, &digest, text.len() as u64))
    }
}

fn get_blob_path(digest: &str) -> PathBuf {
    Path::new("blobs/sha256").join(digest)
}

fn build_descriptor(media_type: &str, digest: &str, size: u64) -> Value {
    json!({ "mediaType": media_type, "digest": format!("sha256:{digest}"), "size": size })
}
