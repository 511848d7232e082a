//! A cluster's entries in one kubeconfig.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::file::{CURRENT_CONTEXT, ENTRY_LISTS};

const MAX_PREVIOUS_CONTEXTS: usize = 100;

/// Identifies the entries that were merged into one file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Merge {
    /// The kubeconfig's absolute path.
    pub path: PathBuf,
    /// The name of the cluster, user and context entries.
    pub name: String,
    /// The cluster's `certificate-authority-data`. Entries with the same name and another CA are another cluster's.
    #[serde(rename = "authority")]
    pub ca_data: Value,
    /// The `current-context` before the merge.
    pub previous_context: Value,
    /// The contexts that were current before `previous_context`, the latest first, in case its cluster is deleted.
    #[serde(default)]
    pub earlier_contexts: Vec<Value>,
}

/// Returns the CA certificate of an entry of `clusters`.
pub fn get_ca_data(cluster_entry: &Value) -> &Value {
    &cluster_entry["cluster"]["certificate-authority-data"]
}

impl Merge {
    /// Returns whether `config` has this cluster's entries.
    pub fn is_present_in(&self, config: &Value) -> bool {
        self.find_entry(config, "clusters")
            .is_some_and(|cluster| *get_ca_data(cluster) == self.ca_data)
    }

    /// Returns whether `config` has entries with the same name that are not this cluster's.
    pub fn has_conflict_in(&self, config: &Value) -> bool {
        !self.is_present_in(config) && ENTRY_LISTS.iter().any(|list| self.find_entry(config, list).is_some())
    }

    /// Returns the contexts that were current before the merge, the latest first.
    pub fn list_previous_contexts(&self) -> impl Iterator<Item = &Value> {
        std::iter::once(&self.previous_context)
            .chain(&self.earlier_contexts)
            .take(MAX_PREVIOUS_CONTEXTS)
    }

    /// Adds or replaces the entries in `config` with those of `cluster_config`.
    pub fn upsert_entries(&self, config: &mut Value, cluster_config: &Value) {
        // An existing context is kept, since the user may have set its namespace.
        let context = match self.find_entry(config, "contexts") {
            Some(context) => context.clone(),
            None => json!({ "context": { "cluster": self.name, "user": self.name } }),
        };
        self.upsert_entry(config, "clusters", cluster_config["clusters"][0].clone());
        self.upsert_entry(config, "users", cluster_config["users"][0].clone());
        self.upsert_entry(config, "contexts", context);
    }

    /// Removes the entries. If the context was current, the latest previous context that still exists becomes current.
    pub fn remove_entries(&self, config: &mut Value) {
        if !self.is_present_in(config) {
            return;
        }
        for list in ENTRY_LISTS {
            if let Some(entries) = config[list].as_array_mut() {
                entries.retain(|entry| entry["name"] != self.name);
            }
        }
        if config[CURRENT_CONTEXT] == self.name {
            let contexts = get_entries(config, "contexts");
            let previous_context = self
                .list_previous_contexts()
                .find(|name| contexts.iter().any(|entry| entry["name"] == **name))
                .cloned();
            config[CURRENT_CONTEXT] = previous_context.unwrap_or_else(|| json!(""));
        }
    }

    fn find_entry<'a>(&self, config: &'a Value, list: &str) -> Option<&'a Value> {
        get_entries(config, list)
            .iter()
            .find(|entry| entry["name"] == self.name)
    }

    fn upsert_entry(&self, config: &mut Value, list: &str, mut entry: Value) {
        entry["name"] = self.name.as_str().into();
        let mut entries = get_entries(config, list).to_vec();
        entries.retain(|existing| existing["name"] != self.name);
        entries.push(entry);
        config[list] = Value::Array(entries);
    }
}

fn get_entries<'a>(config: &'a Value, list: &str) -> &'a [Value] {
    config[list].as_array().map(Vec::as_slice).unwrap_or_default()
}
