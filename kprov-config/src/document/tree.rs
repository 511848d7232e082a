//! The syntax tree of the input. A scalar remains text until a schema gives it a type, so `1.30` never becomes 1.3.

#![allow(missing_debug_implementations, reason = "a value may be a secret")]

use std::sync::Arc;

use serde_json::Value;

/// The input that a node came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Origin {
    /// The cluster file.
    File,
    /// The `--set` with this index.
    Assignment(usize),
    /// A stored spec or a default, which has no source text.
    #[default]
    Synthetic,
}

/// A position in the input. Columns count characters from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    /// The input that contains the span.
    pub origin: Origin,
    /// The line number from 1, or 0 for text that was not parsed as YAML.
    pub line: usize,
    /// The first column.
    pub start: usize,
    /// The column after the last, or `usize::MAX` if the span continues on the next line.
    pub end: usize,
}

impl Span {
    /// Creates a span with no line or columns.
    pub(crate) fn from_origin(origin: Origin) -> Self {
        Self::from_position(origin, 0, 0)
    }

    /// Creates an empty span.
    pub(crate) fn from_position(origin: Origin, line: usize, column: usize) -> Self {
        Self {
            origin,
            line,
            start: column,
            end: column,
        }
    }
}

/// A value with its position.
#[derive(Clone, Default)]
pub struct Node {
    /// The position of the value.
    pub span: Span,
    /// The value.
    pub content: Content,
}

/// A value. Cloning is cheap, so an alias costs nothing until it is read.
#[derive(Clone, Default)]
pub enum Content {
    /// A null, or an absent value.
    #[default]
    Null,
    /// A scalar.
    Text {
        /// The scalar's text, without quotes.
        text: Arc<str>,
        /// Whether the syntax marks it as a string.
        is_quoted: bool,
    },
    /// A list.
    List(Arc<Vec<Node>>),
    /// A mapping in source order. It may have duplicate keys.
    Map(Arc<Vec<Entry>>),
}

/// An entry of a mapping.
#[derive(Clone)]
pub struct Entry {
    /// The key.
    pub key: Arc<str>,
    /// The position of the key.
    pub span: Span,
    /// The value.
    pub value: Node,
}

impl Entry {
    pub(crate) fn new_synthetic(key: &str, value: Node) -> Self {
        Self {
            key: key.into(),
            span: Span::default(),
            value,
        }
    }
}

impl Node {
    pub(crate) fn from_entries(entries: impl IntoIterator<Item = Entry>) -> Self {
        Self {
            span: Span::default(),
            content: Content::Map(Arc::new(entries.into_iter().collect())),
        }
    }

    /// Returns whether the value is null.
    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Null)
    }

    /// Returns the text of a scalar.
    pub fn as_text(&self) -> Option<&str> {
        match &self.content {
            Content::Text { text, .. } => Some(text),
            _ => None,
        }
    }

    /// Returns the entries of a mapping. Any other value has none.
    pub fn list_entries(&self) -> &[Entry] {
        match &self.content {
            Content::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Returns the last entry that has `key`.
    pub fn find_entry(&self, key: &str) -> Option<&Entry> {
        self.list_entries().iter().rfind(|entry| &*entry.key == key)
    }

    /// Returns the value of `key`, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.find_entry(key)
            .map(|entry| &entry.value)
            .filter(|value| !value.is_null())
    }
}

impl From<&Value> for Node {
    fn from(value: &Value) -> Self {
        let content = match value {
            Value::Null => Content::Null,
            Value::String(text) => Content::Text {
                text: text.as_str().into(),
                is_quoted: true,
            },
            Value::Bool(_) | Value::Number(_) => Content::Text {
                text: value.to_string().into(),
                is_quoted: false,
            },
            Value::Array(items) => Content::List(Arc::new(items.iter().map(Self::from).collect())),
            Value::Object(map) => {
                let entries = map.iter().map(|(key, value)| Entry::new_synthetic(key, value.into()));
                return Self::from_entries(entries);
            }
        };
        Self {
            span: Span::default(),
            content,
        }
    }
}
