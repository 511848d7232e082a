//! Views of a field as a map, in which kprov can change and revert its own entries and preserve the others.

use kprov_core::Result;
use kprov_kubernetes::objects::iter_array;
use kprov_kubernetes::yaml;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// What a merge patch applies to. The strings are a top-level key of the object, and the field's key under it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MergeStrategy {
    /// The whole object.
    Whole,
    /// A list, as a map by its items' names.
    NamedItems(String, String),
    /// A string that contains a YAML mapping.
    Yaml(String, String),
}

impl MergeStrategy {
    /// Returns the field as it is stored. It is `null` if the field is absent, and for [`MergeStrategy::Whole`].
    pub fn get_raw_field(&self, object: &Value) -> Value {
        match self {
            Self::Whole => Value::Null,
            Self::NamedItems(parent, key) | Self::Yaml(parent, key) => object[parent][key].clone(),
        }
    }

    /// Returns the value to which a merge patch applies.
    pub fn extract_view(&self, object: &Value) -> Result<Value> {
        match self {
            Self::Whole => Ok(object.clone()),
            _ => self.parse_field(&self.get_raw_field(object)),
        }
    }

    fn parse_field(&self, raw_field: &Value) -> Result<Value> {
        if let Self::Yaml(..) = self {
            let document = yaml::parse_document(raw_field.as_str().unwrap_or_default())?;
            return Ok(if document.is_object() { document } else { json!({}) });
        }
        Ok(iter_array(raw_field)
            .map(|item| (item["name"].as_str().unwrap_or_default(), item.clone()))
            .collect())
    }

    /// Returns `object` with `view` stored in it. A view that equals `original_field` gets that field's exact text
    /// back, including comments.
    pub fn replace_view(&self, object: &Value, view: Value, original_field: &Value) -> Result<Value> {
        let (Self::NamedItems(parent, key) | Self::Yaml(parent, key)) = self else {
            return Ok(view);
        };
        let raw_field = if self.parse_field(original_field)? == view {
            original_field.clone()
        } else if let Self::Yaml(..) = self {
            format!("{view:#}\n").into()
        } else {
            let items = view.as_object().into_iter().flatten();
            items.map(|(_, item)| item.clone()).collect()
        };
        let mut object = object.clone();
        json_patch::merge(&mut object, &json!({ parent: { key: raw_field } }));
        Ok(object)
    }
}
