//! The revisions of a release, as Helm stores them in Secrets.
//!
//! Helm deletes by name whatever a stored manifest has and the next one lacks, and has no option against that. So kprov
//! comments the stored manifest out while Helm runs, and deletes objects itself, by UID.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use kprov_core::{Context, Result};
use kprov_kubernetes::objects::{ObjectClient, ObjectRef, iter_array};
use serde_json::Value;

use crate::manifest::parse_manifest;

const COMMENT_PREFIX: &str = "#kprov ";
/// Each character that ends a comment for Helm's YAML parser.
const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

pub struct Revision {
    pub secret: ObjectRef,
    /// Helm's `Release` structure.
    release: Value,
}

/// Returns whether Helm has stored any revision of the release.
pub async fn has_revisions(client: &ObjectClient, name: &str, namespace: &str) -> Result<bool> {
    Ok(!list_secrets(client, name, namespace).await?.is_empty())
}

/// Returns the release's revisions, the oldest first.
pub async fn load_revisions(client: &ObjectClient, name: &str, namespace: &str) -> Result<Vec<Revision>> {
    let secrets = list_secrets(client, name, namespace).await?;
    let mut revisions = secrets.iter().map(Revision::from_secret).collect::<Result<Vec<_>>>()?;
    revisions.sort_by_key(|revision| revision.release["version"].as_u64());
    Ok(revisions)
}

async fn list_secrets(client: &ObjectClient, name: &str, namespace: &str) -> Result<Vec<Value>> {
    client
        .list("v1/Secret", namespace, &format!("owner=helm,name={name}"))
        .await
}

/// Parses a manifest from Helm. It omits objects with `generateName`, which cannot be looked up by name.
pub fn parse_named_objects(manifest: &str, namespace: &str) -> Result<Vec<Value>> {
    let mut objects = parse_manifest(manifest, namespace)?;
    objects.retain(|object| object["metadata"]["name"].is_string());
    Ok(objects)
}

impl Revision {
    fn from_secret(secret: &Value) -> Result<Self> {
        let reference = ObjectRef::from_object(secret);
        let context = format!("reading Helm's {reference}");
        let secret_value = secret["data"]["release"].as_str().unwrap_or_default();
        let encoded = STANDARD.decode(secret_value).context(&context)?;
        let compressed = STANDARD.decode(encoded).context(&context)?;
        let json = std::io::read_to_string(GzDecoder::new(compressed.as_slice())).context(&context)?;
        Ok(Self {
            secret: reference,
            release: serde_json::from_str(&json).context(&context)?,
        })
    }

    pub async fn save(&self, client: &ObjectClient) -> Result<()> {
        let json = self.release.to_string();
        let mut encoder = GzEncoder::new(json.as_bytes(), Compression::best());
        let mut compressed = Vec::new();
        std::io::copy(&mut encoder, &mut compressed).context("compressing a Helm release")?;
        let secret_value = STANDARD.encode(STANDARD.encode(compressed));
        let store_release = |secret: &mut Value| {
            secret["data"]["release"] = secret_value.as_str().into();
            secret["metadata"]["labels"]["status"] = self.get_status().into();
        };
        client.update(&self.secret, store_release).await
    }

    pub fn get_status(&self) -> &str {
        self.release["info"]["status"].as_str().unwrap_or_default()
    }

    pub fn set_status(&mut self, status: &str) {
        self.release["info"]["status"] = status.into();
    }

    pub fn is_interrupted(&self) -> bool {
        self.get_status().starts_with("pending") || self.get_status() == "uninstalling"
    }

    /// Returns the objects of the manifest, also while it is disabled.
    pub fn parse_objects(&self) -> Result<Vec<Value>> {
        let namespace = self.release["namespace"].as_str().unwrap_or_default();
        parse_named_objects(&self.get_enabled_manifest(), namespace)
    }

    pub fn is_manifest_disabled(&self) -> bool {
        self.get_stored_manifest().starts_with(COMMENT_PREFIX)
    }

    pub fn disable_manifest(&mut self) {
        let manifest = self.get_enabled_manifest();
        let lines = manifest
            .split_inclusive(LINE_BREAKS)
            .flat_map(|line| [COMMENT_PREFIX, line]);
        self.release["manifest"] = lines.collect::<String>().into();
    }

    pub fn enable_manifest(&mut self) {
        self.release["manifest"] = self.get_enabled_manifest().into();
    }

    fn get_stored_manifest(&self) -> &str {
        self.release["manifest"].as_str().unwrap_or_default()
    }

    fn get_enabled_manifest(&self) -> String {
        let manifest = self.get_stored_manifest();
        if !self.is_manifest_disabled() {
            return manifest.to_owned();
        }
        manifest
            .split_inclusive(LINE_BREAKS)
            .map(|line| line.strip_prefix(COMMENT_PREFIX).unwrap_or(line))
            .collect()
    }

    pub fn has_hook(&self, event: &str) -> bool {
        iter_array(&self.release["hooks"])
            .flat_map(|hook| iter_array(&hook["events"]))
            .any(|hook_event| hook_event == event)
    }

    /// Helm runs no hook for an unknown event name.
    pub fn rename_hook_event(&mut self, old_event: &str, new_event: &str) {
        let Some(Value::Array(hooks)) = self.release.get_mut("hooks") else {
            return;
        };
        let event_lists = hooks
            .iter_mut()
            .filter_map(|hook| hook.get_mut("events")?.as_array_mut());
        for event in event_lists.flatten() {
            if event == old_event {
                *event = new_event.into();
            }
        }
    }
}
