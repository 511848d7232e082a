//! Expands a JSON Schema into its alternatives.

use serde_json::{Map, Value};

/// Bounds the expansion of a schema that refers to itself without nesting.
const MAX_REFERENCE_DEPTH: usize = 16;

/// One alternative of a schema: schema objects that all apply, with `$ref`, `allOf`, `anyOf` and `oneOf` resolved.
#[derive(Clone, Default)]
pub struct SchemaVariant<'a>(Vec<&'a Map<String, Value>>);

impl<'a> SchemaVariant<'a> {
    /// Returns every alternative that `schema` allows. References are relative to `root`.
    pub fn expand_schema(schema: &'a Value, root: &'a Value) -> Vec<Self> {
        Self::default().intersect_with(schema, root, 0)
    }

    fn intersect_with(mut self, schema: &'a Value, root: &'a Value, depth: usize) -> Vec<Self> {
        let Some(object) = schema.as_object().filter(|_| depth < MAX_REFERENCE_DEPTH) else {
            return if *schema == false { Vec::new() } else { vec![self] };
        };
        self.0.push(object);
        let mut variants = vec![self];
        for alternatives in list_subschema_groups(object, root) {
            let mut intersections = Vec::new();
            for variant in &variants {
                for alternative in alternatives {
                    intersections.extend(variant.clone().intersect_with(alternative, root, depth + 1));
                }
            }
            variants = intersections;
        }
        variants
    }

    fn list_keyword_values(&self, keyword: &'static str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter_map(move |object| object.get(keyword))
    }

    /// Returns the first value of `keyword`.
    pub fn get_keyword(&self, keyword: &'static str) -> Option<&'a Value> {
        self.list_keyword_values(keyword).next()
    }

    /// Returns `format`, or an empty string.
    pub fn get_format(&self) -> &'a str {
        self.get_keyword("format").and_then(Value::as_str).unwrap_or_default()
    }

    pub fn has_type(&self, name: &str) -> bool {
        self.get_keyword("type")
            .is_some_and(|types| types == name || list_items(types).any(|item| item == name))
    }

    pub fn is_enum(&self) -> bool {
        self.list_enum_values().next().is_some()
    }

    pub fn is_scalar(&self) -> bool {
        let scalar_types = ["string", "integer", "number", "boolean"];
        scalar_types.iter().any(|name| self.has_type(name)) || self.is_enum()
    }

    /// Returns whether every value is valid.
    pub fn is_untyped(&self) -> bool {
        self.get_keyword("type").is_none() && !self.is_enum()
    }

    pub fn is_secret(&self) -> bool {
        self.list_keyword_values("writeOnly").any(|flag| *flag == true)
    }

    /// Returns the values of `enum` and `const`, except null.
    pub fn list_enum_values(&self) -> impl Iterator<Item = &'a Value> {
        self.list_keyword_values("enum")
            .flat_map(list_items)
            .chain(self.list_keyword_values("const"))
            .filter(|value| !value.is_null())
    }

    pub fn list_required_keys(&self) -> impl Iterator<Item = &'a str> {
        self.list_keyword_values("required")
            .flat_map(list_items)
            .filter_map(Value::as_str)
    }

    pub fn list_property_names(&self) -> Vec<&'a str> {
        self.list_keyword_values("properties")
            .filter_map(Value::as_object)
            .flat_map(Map::keys)
            .map(String::as_str)
            .collect()
    }

    pub fn find_property(&self, key: &str) -> Option<&'a Value> {
        self.list_keyword_values("properties")
            .find_map(|properties| properties.get(key))
    }

    /// Returns the schema for user-defined keys. Unlike in JSON Schema, an object with `properties` rejects other keys
    /// by default, so that a misspelled key is an error.
    pub fn get_additional_properties(&self) -> Option<&'a Value> {
        let schema = self
            .get_keyword("patternProperties")
            .and_then(|patterns| patterns.as_object()?.values().next())
            .or(self.get_keyword("additionalProperties"));
        match schema {
            Some(Value::Bool(false)) => None,
            None if self.get_keyword("properties").is_none() => Some(&Value::Bool(true)),
            schema => schema,
        }
    }
}

/// Returns the groups of subschemas of `object`. A value must match one schema of each group.
fn list_subschema_groups<'a>(object: &'a Map<String, Value>, root: &'a Value) -> Vec<&'a [Value]> {
    let get_array = |keyword: &str| object.get(keyword).and_then(Value::as_array).map(Vec::as_slice);
    let mut groups = Vec::new();
    if let Some(reference) = object.get("$ref").and_then(Value::as_str)
        && let Some(target) = reference.strip_prefix('#').and_then(|pointer| root.pointer(pointer))
    {
        groups.push(std::slice::from_ref(target));
    }
    groups.extend(get_array("allOf").unwrap_or_default().chunks(1));
    groups.extend(["anyOf", "oneOf"].into_iter().filter_map(get_array));
    groups
}

fn list_items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
