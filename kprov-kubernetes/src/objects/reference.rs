//! The identity of an object.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Names one object. The add-on ledger stores it, and it is an input of add-on digests.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObjectRef {
    /// Such as `apps/v1`.
    pub api_version: String,
    /// Such as `Deployment`.
    pub kind: String,
    /// Ignored for a cluster-scoped kind.
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

impl ObjectRef {
    /// Creates a reference. `qualified_kind` starts with the API version, as in `apps/v1/Deployment`.
    pub fn new(qualified_kind: &str, namespace: &str, name: &str) -> Self {
        let (api_version, kind) = qualified_kind.rsplit_once('/').unwrap_or_default();
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// Returns the reference to `object`.
    pub fn from_object(object: &Value) -> Self {
        let get_text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Self {
            api_version: get_text(&object["apiVersion"]),
            kind: get_text(&object["kind"]),
            namespace: get_text(&object["metadata"]["namespace"]),
            name: get_text(&object["metadata"]["name"]),
        }
    }

    /// Builds the object that has this identity and `fields`.
    pub fn build_object(&self, fields: Value) -> Value {
        let mut object =
            json!({ "apiVersion": self.api_version, "kind": self.kind, "metadata": { "name": self.name } });
        if !self.namespace.is_empty() {
            object["metadata"]["namespace"] = self.namespace.as_str().into();
        }
        json_patch::merge(&mut object, &fields);
        object
    }

    /// Returns whether both name one object, in any version of its group. An empty namespace stands for a
    /// cluster-scoped kind and matches any other: see [`ObjectClient::resolve_scope`](super::ObjectClient::resolve_scope).
    pub fn matches(&self, other: &Self) -> bool {
        self.name == other.name
            && self.kind == other.kind
            && self.split_api_version().0 == other.split_api_version().0
            && (self.namespace == other.namespace || self.namespace.is_empty() || other.namespace.is_empty())
    }

    /// Formats the reference as in `ConfigMap default/web`.
    pub fn format_with_namespace(&self) -> String {
        if self.namespace.is_empty() {
            self.to_string()
        } else {
            format!("{} {}/{}", self.kind, self.namespace, self.name)
        }
    }

    /// Returns the group and the version.
    pub(super) fn split_api_version(&self) -> (&str, &str) {
        self.api_version.split_once('/').unwrap_or(("", &self.api_version))
    }
}

impl Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}
