//! Validates a syntax tree against a JSON Schema, and converts it to JSON of the schema's types.

pub mod formats;
mod scalar;
mod variant;

use std::collections::{HashMap, HashSet};

use kprov_core::{Error, Result};
use scalar::Bounds;
use serde_json::{Map, Value};
use variant::SchemaVariant;

use crate::document::Document;
use crate::document::tree::{Content, Entry, Node, Origin, Span};
use crate::limits;
use crate::names::ensure_valid;
use crate::printable::format_printable;
use crate::suggest::format_suggestion;

/// Collects errors and continues. Invalid values are omitted from the result, so that later checks can run on the rest.
pub struct Validator<'a> {
    document: &'a Document,
    /// The keys from the root to the current node.
    path: Vec<String>,
    pub errors: Vec<Error>,
    /// The spans of the scalars that are known not to be secrets.
    pub non_secret_spans: HashSet<Span>,
    is_in_secret: bool,
}

impl<'a> Validator<'a> {
    pub fn new(document: &'a Document) -> Self {
        Self {
            document,
            path: Vec::new(),
            errors: Vec::new(),
            non_secret_spans: HashSet::new(),
            is_in_secret: false,
        }
    }

    /// Runs `validate` with `key` appended to the current path.
    pub fn with_key<T>(&mut self, key: &str, validate: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(key.to_owned());
        let result = validate(self);
        self.path.pop();
        result
    }

    /// Records `error`, whose keys are relative to the current path.
    pub fn add_error(&mut self, error: Error) {
        if !self.is_over_error_limit() {
            self.errors.push(error.at(&self.path));
        }
    }

    /// Returns the value of `result`, or records its error.
    pub fn record_result<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.add_error(error)).ok()
    }

    fn is_over_error_limit(&self) -> bool {
        self.errors.len() > limits::MAX_ERRORS
    }

    /// Returns the valid part of `node`, converted to the types of `schema`.
    pub fn validate_node(&mut self, node: &Node, schema: &Value) -> Option<Value> {
        self.validate_value(node, &SchemaVariant::expand_schema(schema, schema), schema)
    }

    /// Returns a mapping's entries, and records an error for each duplicate key. It keeps the last duplicate, which is
    /// the one that error locations refer to.
    pub fn deduplicate_entries<'n>(&mut self, node: &'n Node) -> Vec<&'n Entry> {
        let mut last_entries: HashMap<&str, &Entry> = HashMap::new();
        for entry in node.list_entries() {
            if let Some(previous) = last_entries.insert(&entry.key, entry) {
                let message = format!("duplicate key, also defined on line {}", previous.span.line);
                let error = Error::bad_input(message).fix("remove one entry, or merge the two");
                self.add_error(error.at([&entry.key]));
            }
        }
        node.list_entries()
            .iter()
            .filter(|&entry| std::ptr::eq(last_entries[&*entry.key], entry))
            .collect()
    }

    fn validate_value<'s>(&mut self, node: &Node, variants: &[SchemaVariant<'s>], root: &'s Value) -> Option<Value> {
        if self.is_over_error_limit() {
            return None;
        }
        if !self.is_in_secret && variants.iter().any(SchemaVariant::is_secret) {
            return self.validate_secret(node, variants, root);
        }
        if variants.iter().any(SchemaVariant::is_untyped) {
            return Some(self.convert_untyped(node));
        }
        let scalars: Vec<_> = variants.iter().filter(|variant| variant.is_scalar()).collect();
        let arrays: Vec<_> = variants.iter().filter(|variant| variant.has_type("array")).collect();
        let objects: Vec<_> = variants.iter().filter(|variant| variant.has_type("object")).collect();
        match &node.content {
            Content::Map(_) | Content::Null if !objects.is_empty() => self
                .try_variants(&objects, |validator, variant| {
                    validator.validate_object(node, variant, root)
                }),
            Content::Text { text, .. } if !scalars.is_empty() => self.validate_scalar(text, node.span, &scalars),
            Content::Null if !scalars.is_empty() => self.validate_scalar("", node.span, &scalars),
            Content::List(items) if !arrays.is_empty() => self.try_variants(&arrays, |validator, variant| {
                validator.validate_list(items, variant, root)
            }),
            Content::Text { .. } if !arrays.is_empty() => self.try_variants(&arrays, |validator, variant| {
                validator.validate_list(std::slice::from_ref(node), variant, root)
            }),
            _ => {
                self.add_error(build_type_error(node, !arrays.is_empty(), objects.first().copied()));
                None
            }
        }
    }

    /// Errors within a secret could quote it, so one error that quotes nothing replaces them.
    fn validate_secret<'s>(&mut self, node: &Node, variants: &[SchemaVariant<'s>], root: &'s Value) -> Option<Value> {
        if node.as_text() == Some("") {
            self.add_error(Error::bad_input("the secret is empty").fix("set a value, or remove the key"));
            return None;
        }
        let error_count = self.errors.len();
        self.is_in_secret = true;
        let value = self.validate_value(node, variants, root);
        self.is_in_secret = false;
        if self.errors.len() == error_count {
            return value;
        }
        self.errors.truncate(error_count);
        let fix = if variants.iter().any(|variant| variant.find_property("env").is_some()) {
            "put the secret in quotes, or use one of { env: NAME }, { file: PATH } and { command: SHELL }"
        } else {
            "put the secret in quotes"
        };
        self.add_error(Error::bad_input("the secret has an invalid format").fix(fix));
        None
    }

    /// Returns the result of the first variant with the fewest errors, and records only that variant's errors.
    fn try_variants<'s>(
        &mut self,
        variants: &[&SchemaVariant<'s>],
        validate: impl Fn(&mut Self, &SchemaVariant<'s>) -> Option<Value>,
    ) -> Option<Value> {
        let error_count = self.errors.len();
        let mut attempts = Vec::new();
        for variant in variants {
            let value = validate(self, variant);
            attempts.push((value, self.errors.split_off(error_count)));
        }
        let (value, errors) = attempts.into_iter().min_by_key(|(_, errors)| errors.len())?;
        self.errors.extend(errors);
        value
    }

    fn validate_scalar(&mut self, text: &str, span: Span, variants: &[&SchemaVariant<'_>]) -> Option<Value> {
        if !self.is_in_secret && !formats::is_possible_secret(text) {
            self.non_secret_spans.insert(span);
        }
        // A stored spec is exempt, so that a cluster whose state has such a URL can still be deleted.
        if span.origin != Origin::Synthetic && variants.iter().any(|variant| variant.get_format() == "uri") {
            self.record_result(formats::validate_user_info(text))?;
        }
        let base_directory = self.document.get_base_directory(span.origin);
        self.record_result(scalar::parse_scalar(text, variants, base_directory))
    }

    /// Omits the whole list if an item is invalid, so that the indexes of the other items never shift.
    fn validate_list<'s>(&mut self, items: &[Node], variant: &SchemaVariant<'s>, root: &'s Value) -> Option<Value> {
        self.record_result(Bounds::ITEM_COUNT.validate_amount(items.len() as f64, variant))?;
        let item_schema = variant.get_keyword("items").unwrap_or(&Value::Bool(true));
        let item_variants = SchemaVariant::expand_schema(item_schema, root);
        let mut values = Vec::new();
        for (index, item) in items.iter().enumerate() {
            values.push(self.with_key(&index.to_string(), |validator| {
                validator.validate_value(item, &item_variants, root)
            }));
        }
        values.into_iter().collect()
    }

    fn validate_object<'s>(&mut self, node: &Node, variant: &SchemaVariant<'s>, root: &'s Value) -> Option<Value> {
        let entries = self.deduplicate_entries(node);
        self.record_result(Bounds::KEY_COUNT.validate_amount(entries.len() as f64, variant))?;
        let expand_schema = |schema| SchemaVariant::expand_schema(schema, root);
        let additional_variants = variant.get_additional_properties().map(expand_schema);
        let mut object = Map::new();
        let mut previous_secret: Option<&Entry> = None;
        for entry in entries {
            let property_variants = variant.find_property(&entry.key).map(expand_schema);
            let value = match (&property_variants, &additional_variants) {
                (Some(_), _) if entry.value.is_null() => None,
                (Some(variants), _) => self.with_key(&entry.key, |validator| {
                    validator.validate_value(&entry.value, variants, root)
                }),
                (None, Some(variants)) => self.with_key(&entry.key, |validator| {
                    validator.record_result(validate_property_name(&entry.key, variant))?;
                    validator.validate_value(&entry.value, variants, root)
                }),
                (None, None) => {
                    // Computing a suggestion is expensive.
                    if !self.is_over_error_limit() {
                        self.add_error(build_unknown_key_error(entry, variant, previous_secret));
                    }
                    continue;
                }
            };
            if let Some(value) = value {
                object.insert(entry.key.to_string(), value);
            }
            let is_secret = property_variants.iter().flatten().any(SchemaVariant::is_secret);
            previous_secret = if is_secret { Some(entry) } else { None };
        }
        for key in variant.list_required_keys().filter(|key| node.get(key).is_none()) {
            self.add_error(Error::bad_input(format!("`{key}` is missing")).fix("add the key"));
        }
        if !variant.list_required_keys().all(|key| object.contains_key(key)) {
            return None;
        }
        Some(Value::Object(object))
    }

    /// Converts a value that has no schema, such as a patch that kprov passes through.
    fn convert_untyped(&mut self, node: &Node) -> Value {
        match &node.content {
            Content::Null => Value::Null,
            Content::Text { text, is_quoted: true } => Value::from(&**text),
            Content::Text { text, is_quoted: false } => scalar::infer_scalar(text),
            Content::List(items) => {
                let mut array = Vec::new();
                for (index, item) in items.iter().enumerate() {
                    array.push(self.with_key(&index.to_string(), |validator| validator.convert_untyped(item)));
                }
                Value::Array(array)
            }
            Content::Map(_) => {
                let mut object = Map::new();
                for entry in self.deduplicate_entries(node) {
                    let value = self.with_key(&entry.key, |validator| validator.convert_untyped(&entry.value));
                    object.insert(entry.key.to_string(), value);
                }
                Value::Object(object)
            }
        }
    }
}

/// A key must already be in canonical form, because normalizing could make two keys equal.
fn validate_property_name(key: &str, variant: &SchemaVariant<'_>) -> Result<()> {
    let format = variant
        .get_keyword("propertyNames")
        .and_then(|schema| schema.get("format")?.as_str())
        .unwrap_or_default();
    let normalized = formats::normalize_string(format, key, "".as_ref())?;
    let fix = format!("did you mean `{}`?", format_printable(&normalized));
    ensure_valid(normalized == key, key, "a valid key", &fix)
}

/// `previous_secret` is the last known entry before `entry`, if that is a secret.
fn build_unknown_key_error(entry: &Entry, variant: &SchemaVariant<'_>, previous_secret: Option<&Entry>) -> Error {
    // A key without a value may be part of a secret, as in `{password: a,b}` and `password:x`, so it is not quoted.
    if entry.value.is_null() {
        if let Some(secret) = previous_secret.filter(|secret| secret.span.line == entry.span.line) {
            return Error::bad_input("within braces, a comma ends an unquoted secret")
                .fix("put the secret in quotes")
                .at([&secret.key]);
        }
        if let Some((key, _)) = entry.key.split_once([':', '=', ' ']) {
            return Error::bad_input(format!("`{}` is not separated from its value", format_printable(key)))
                .fix("put a colon and a space between the key and the value");
        }
    }
    Error::bad_input(format!("unknown key `{}`", format_printable(&entry.key)))
        .fix(format_suggestion(&entry.key, &variant.list_property_names()))
        .at([&entry.key])
}

fn build_type_error(node: &Node, accepts_list: bool, object_variant: Option<&SchemaVariant<'_>>) -> Error {
    let found = match node.content {
        Content::Null => "null",
        Content::Text { .. } => "a scalar",
        Content::List(_) => "a list",
        Content::Map(_) => "a mapping",
    };
    let build_error = |expected: &str| Error::bad_input(format!("expected {expected}, found {found}"));
    match object_variant.map(SchemaVariant::list_property_names) {
        Some(keys) if keys.is_empty() => build_error("a mapping").fix("use `key: value` lines, with no dashes"),
        Some(keys) => {
            build_error("a mapping").fix(format!("use `key: value` lines, with the keys {}", keys.join(", ")))
        }
        None if accepts_list => build_error("a list").fix("use [a, b], or one `- item` per line"),
        None => build_error("a scalar").fix("use one value, in quotes if it contains `: ` or starts with a bracket"),
    }
}
