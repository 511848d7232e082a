//! One `--set KEY=VALUE`.

use std::sync::Arc;

use kprov_core::{Error, Result};

use super::tree::{Content, Entry, Node, Origin, Span};
use super::yaml;
use crate::limits;
use crate::printable::format_printable;

const USAGE: &str = "use the form --set pools.worker.count=5";

pub struct Assignment {
    pub keys: Vec<String>,
    /// The text before the `=`.
    pub target: String,
    pub value: Node,
}

impl Assignment {
    /// An error never quotes the value, which may be a secret.
    pub fn parse(text: &str, origin: Origin) -> Result<Self> {
        if text.len() > limits::MAX_FILE_BYTES {
            let message = format!("--set is over the limit of {} KiB", limits::MAX_FILE_BYTES >> 10);
            return Err(Error::bad_input(message));
        }
        let (target, value) = text
            .split_once('=')
            .ok_or_else(|| Error::bad_input("--set has no `=`").fix(USAGE))?;
        let add_context = |error: Error| error.during(format_args!("--set {}", format_printable(target)));
        Ok(Self {
            keys: split_keys(target).map_err(add_context)?,
            target: target.to_owned(),
            value: parse_value(value, origin).map_err(add_context)?,
        })
    }

    pub fn apply_to(&self, root: &mut Node) -> Result<()> {
        assign_value(root, &self.keys, &self.value).map_err(|error| error.during("--set"))
    }
}

/// Splits `target` at each dot that is neither escaped by a backslash nor in double quotes.
fn split_keys(target: &str) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    let mut key = String::new();
    let mut is_quoted = false;
    let mut characters = target.trim().chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => {
                if let Some(escaped) = characters.next() {
                    key.push(escaped);
                }
            }
            '"' => is_quoted = !is_quoted,
            '.' if !is_quoted => keys.push(std::mem::take(&mut key)),
            _ => key.push(character),
        }
    }
    keys.push(key);
    if is_quoted || keys.iter().any(String::is_empty) {
        return Err(Error::bad_input("a key is empty, or has an unclosed quote").fix(USAGE));
    }
    if keys.len() > limits::MAX_DEPTH {
        return Err(yaml::build_depth_error());
    }
    Ok(keys)
}

/// Parses only a list, a mapping or a quoted string as YAML. In other text, `#`, `*` and `: ` are literal.
fn parse_value(text: &str, origin: Origin) -> Result<Node> {
    if text.trim_start().starts_with(['[', '{', '"', '\'']) {
        return yaml::parse_document(text, origin).map_err(|failure| failure.error);
    }
    let content = if text == "null" {
        Content::Null
    } else {
        Content::Text {
            text: text.into(),
            is_quoted: false,
        }
    };
    Ok(Node {
        span: Span::from_origin(origin),
        content,
    })
}

/// Sets the descendant of `node` at `keys`. A null `value` removes the last key.
fn assign_value(node: &mut Node, keys: &[String], value: &Node) -> Result<()> {
    let Some((key, remaining_keys)) = keys.split_first() else {
        *node = value.clone();
        return Ok(());
    };
    if matches!(node.content, Content::List(_)) {
        return Err(Error::bad_input("cannot set one item of a list").fix("set the whole list, as in KEY=[a, b]"));
    }
    if value.is_null() && node.find_entry(key).is_none() {
        return Ok(());
    }

    let span = Span::from_origin(value.span.origin);
    let mut entries = node.list_entries().to_vec();
    let index = entries
        .iter()
        .rposition(|entry| *entry.key == **key)
        .unwrap_or(entries.len());
    if index == entries.len() {
        entries.push(Entry {
            key: key.as_str().into(),
            span,
            value: Node {
                span,
                content: Content::Null,
            },
        });
    }
    assign_value(&mut entries[index].value, remaining_keys, value).map_err(|error| error.at([key]))?;
    if remaining_keys.is_empty() {
        if value.is_null() {
            entries.remove(index);
        } else {
            entries[index].span = span;
        }
    }
    node.content = Content::Map(Arc::new(entries));
    Ok(())
}
