//! Proposed settings, and the cluster file that results from validating them.

use kprov_core::{Context, Result};
use kprov_model::layout::{Layout, Role};
use serde::Serialize;
use serde_json::{Value, json};

use crate::source::Field;

/// The length of a DNS label, minus that of `-control-plane-1`.
const MAX_NAME_LENGTH: usize = 47;

/// The control plane counts that kprov supports, in descending order.
pub const CONTROL_PLANE_COUNTS: &[u32] = &[5, 3, 1];

/// The settings that an importer has derived from a source, before validation.
#[derive(Debug)]
pub struct Draft {
    /// Starts with the settings that are not validated separately: the name, the distro, the hypervisor and the counts.
    file: Value,
    proposals: Vec<Proposal>,
    differences: Vec<Difference>,
}

#[derive(Debug)]
struct Proposal {
    source_key: String,
    /// A JSON merge patch for the file.
    patch: Value,
}

/// A setting of the source that was changed or dropped. It never contains the value of an unknown key, which may be a
/// password.
#[derive(Debug, Serialize)]
pub struct Difference {
    /// The key in the source.
    pub key: String,
    /// What happened to the setting.
    #[serde(rename = "what")]
    pub description: String,
}

/// Values that replace those of the source.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overrides<'a> {
    /// The cluster's name.
    pub name: Option<&'a str>,
    /// The backend of the cluster's hypervisor.
    pub backend: Option<&'a str>,
}

/// A valid cluster file, with its differences from the source.
#[derive(Debug, Serialize)]
pub struct ImportResult {
    /// The content of the cluster file.
    pub file: Value,
    /// The settings that were changed or dropped.
    pub differences: Vec<Difference>,
}

impl ImportResult {
    /// Serializes the cluster file.
    pub fn to_yaml(&self) -> Result<String> {
        serde_saphyr::to_string(&self.file).context("writing YAML")
    }
}

/// Converts `text` into a DNS label of at most `max_length` characters.
pub fn normalize_dns_label(text: &str, max_length: usize) -> String {
    let words: Vec<&str> = text
        .split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let mut label = words.join("-").to_lowercase();
    label.truncate(max_length);
    label.trim_end_matches('-').to_owned()
}

impl Draft {
    pub(crate) fn new(distro: &str, backend: &str) -> Self {
        Self {
            file: json!({ "name": "lab", "distro": distro, "hypervisors": { backend: {} }, "pools": {} }),
            proposals: Vec::new(),
            differences: Vec::new(),
        }
    }

    pub(crate) fn add_difference(&mut self, source_key: &str, description: impl Into<String>) {
        self.differences.push(Difference {
            key: source_key.to_owned(),
            description: description.into(),
        });
    }

    pub(crate) fn set_name(&mut self, field: &Field<'_>) {
        let Some(name) = field.read_text() else { return };
        let label = normalize_dns_label(name, MAX_NAME_LENGTH);
        if !label.is_empty() {
            self.file["name"] = label.into();
        }
        if self.file["name"] != name {
            let description = format!("changed to {}, because a name must be a DNS label", self.file["name"]);
            self.add_difference(&field.path, description);
        }
    }

    pub(crate) fn set_pool_count(&mut self, pool_name: &str, count: u32) {
        self.file["pools"][pool_name]["count"] = count.into();
    }

    /// Rounds `requested` down to one of `supported_counts`, which is in descending order. Returns the resulting count.
    pub(crate) fn set_control_plane_count(
        &mut self,
        source_key: &str,
        requested: u32,
        supported_counts: &[u32],
    ) -> u32 {
        let count = supported_counts
            .iter()
            .copied()
            .find(|count| *count <= requested)
            .unwrap_or(1);
        if count != requested {
            let description = format!("control plane count changed from {requested} to {count}, the nearest supported");
            self.add_difference(source_key, description);
        }
        self.set_pool_count("control-plane", count);
        count
    }

    /// Proposes `value` for the dotted `target_key`. A null or an empty list is ignored.
    pub(crate) fn propose_value(&mut self, source_key: &str, target_key: &str, value: impl Serialize) {
        let value = json!(value);
        if value.is_null() || value == json!([]) {
            return;
        }
        self.proposals.push(Proposal {
            source_key: source_key.to_owned(),
            patch: target_key.rsplit('.').fold(value, |inner, key| json!({ key: inner })),
        });
    }

    /// Proposes the text of `field` for `target_key`.
    pub(crate) fn propose_field(&mut self, field: &Field<'_>, target_key: &str) {
        self.propose_value(&field.path, target_key, field.read_text());
    }

    /// Proposes the release line of a `release` such as `v1.24.8-rancher1-1`.
    pub(crate) fn propose_release_line(&mut self, source_key: &str, release: &str) {
        let components: Vec<&str> = release.trim_start_matches('v').split('.').take(2).collect();
        let release_line = components.join(".");
        if release_line != release {
            self.add_difference(
                source_key,
                "only the minor version is kept: kprov selects the patch release",
            );
        }
        self.propose_value(source_key, "version", release_line);
    }

    /// Applies `overrides`, and then each proposal that `resolve` accepts. `resolve` validates a whole cluster file.
    pub fn finish(
        mut self,
        overrides: Overrides<'_>,
        resolve: &dyn Fn(&Value) -> Result<Layout>,
    ) -> Result<ImportResult> {
        if let Some(name) = overrides.name {
            self.file["name"] = name.into();
        }
        let new_backend = overrides
            .backend
            .filter(|backend| self.file["hypervisors"][backend].is_null());
        if let Some(backend) = new_backend {
            self.file["hypervisors"] = json!({ backend: {} });
        }

        let mut layout = resolve(&self.file)?;
        for Proposal { source_key, patch } in std::mem::take(&mut self.proposals) {
            if new_backend.is_some() && !patch["hypervisors"].is_null() {
                self.add_difference(&source_key, "not carried over: the setting is for another backend");
                continue;
            }
            let mut file = self.file.clone();
            json_patch::merge(&mut file, &patch);
            match resolve(&file) {
                Ok(resolved) => {
                    self.file = file;
                    layout = resolved;
                }
                Err(error) => {
                    let message = error.to_string();
                    let reason = message.lines().next().unwrap_or_default();
                    self.add_difference(&source_key, format!("not carried over: {reason}"));
                }
            }
        }

        if self.file["version"].is_null() {
            self.add_difference("version", format!("using kprov's default, {}", layout.software.version));
        }
        for machine in layout.list_by_role(Role::Machine) {
            let description = format!(
                "the plain VM {} runs the services {}",
                machine.name,
                json!(machine.services)
            );
            self.add_difference("pools", description);
        }
        Ok(ImportResult {
            file: self.file,
            differences: self.differences,
        })
    }
}
