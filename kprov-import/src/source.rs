//! Another tool's file, with a record of the keys that an importer has read.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;

use kprov_config::format_printable;
use kprov_config::tree::{Content, Entry, Node};
use kprov_core::{Error, Result};

pub struct Source {
    root: Node,
    read_paths: RefCell<HashSet<String>>,
}

/// A path in a source, which may have no value.
#[derive(Clone)]
pub struct Field<'a> {
    /// Such as `nodes.0.role`.
    pub path: String,
    node: Option<&'a Node>,
    source: &'a Source,
}

impl Source {
    pub fn new(root: &Node, path: &Path) -> Result<Self> {
        if let Some(entry) = find_duplicate_entry(root) {
            let key = format_printable(&entry.key);
            let message = format!("{}:{}: duplicate key `{key}`", path.display(), entry.span.line);
            return Err(Error::bad_input(message).fix("remove one of the entries"));
        }
        Ok(Self {
            root: root.clone(),
            read_paths: RefCell::default(),
        })
    }

    /// Returns the field at the dotted `path`.
    pub fn get_field(&self, path: &str) -> Field<'_> {
        self.get_root_field().get_field(path)
    }

    fn get_root_field(&self) -> Field<'_> {
        Field {
            path: String::new(),
            node: Some(&self.root),
            source: self,
        }
    }

    /// Returns the keys that are set and were not read. A mapping of which nothing was read is listed as one key.
    pub fn list_unread_keys(&self) -> Vec<String> {
        let read_paths = self.read_paths.borrow();
        let ancestor_paths: HashSet<&str> = read_paths
            .iter()
            .flat_map(|path| path.match_indices('.').map(|(index, _)| &path[..index]))
            .collect();
        let mut stack = vec![self.get_root_field()];
        let mut unread_keys = Vec::new();
        while let Some(field) = stack.pop() {
            let is_read = read_paths.contains(&field.path);
            if field.path.is_empty() || ancestor_paths.contains(field.path.as_str()) && !is_read {
                stack.extend(field.list_items().into_iter().rev());
            } else if !is_read && field.node.is_some_and(is_set) {
                unread_keys.push(field.path);
            }
        }
        unread_keys
    }
}

fn list_child_nodes(node: &Node) -> Vec<&Node> {
    match &node.content {
        Content::List(items) => items.iter().collect(),
        _ => node.list_entries().iter().map(|entry| &entry.value).collect(),
    }
}

fn find_duplicate_entry(node: &Node) -> Option<&Entry> {
    let mut keys = HashSet::new();
    let duplicate = node.list_entries().iter().find(|entry| !keys.insert(&entry.key));
    duplicate.or_else(|| list_child_nodes(node).into_iter().find_map(find_duplicate_entry))
}

/// Generated files list every unset key with its zero value.
fn is_set(node: &Node) -> bool {
    node.as_text().is_some_and(|text| !["", "0", "false"].contains(&text))
        || list_child_nodes(node).into_iter().any(is_set)
}

impl<'a> Field<'a> {
    /// Returns the descendant at the dotted `path`.
    pub fn get_field(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |parent, key| {
            parent.build_child(key, parent.node.and_then(|node| node.get(key)))
        })
    }

    fn build_child(&self, key: &str, node: Option<&'a Node>) -> Self {
        let path = if self.path.is_empty() {
            format_printable(key)
        } else {
            format!("{}.{}", self.path, format_printable(key))
        };
        Self {
            path,
            node,
            source: self.source,
        }
    }

    /// Returns a mapping's values with their keys, or a list's items with their indexes.
    pub fn list_entries(&self) -> Vec<(String, Self)> {
        let Some(node) = self.node else { return Vec::new() };
        let mut entries = Vec::new();
        for (index, child_node) in list_child_nodes(node).into_iter().enumerate() {
            let key = match node.list_entries().get(index) {
                Some(entry) => entry.key.to_string(),
                None => index.to_string(),
            };
            let child = self.build_child(&key, Some(child_node));
            entries.push((key, child));
        }
        entries
    }

    pub fn list_items(&self) -> Vec<Self> {
        self.list_entries().into_iter().map(|(_, child)| child).collect()
    }

    /// Excludes the field and its descendants from [`Source::list_unread_keys`].
    pub fn mark_read(&self) {
        self.source.read_paths.borrow_mut().insert(self.path.clone());
    }

    /// Returns a scalar's text, or `None` if it is empty. A list or a mapping remains unread.
    pub fn read_text(&self) -> Option<&'a str> {
        let text = self.node?.as_text()?;
        self.mark_read();
        Some(text.trim()).filter(|text| !text.is_empty())
    }

    /// Returns the items of a list, or of comma-separated text.
    pub fn read_list(&self) -> Vec<&'a str> {
        match self.read_text() {
            Some(text) => text.split(',').map(str::trim).collect(),
            None => self.list_items().iter().filter_map(Self::read_text).collect(),
        }
    }

    pub fn read_integer(&self) -> Result<Option<u32>> {
        self.read_text()
            .map(|text| {
                text.parse()
                    .map_err(|_| self.build_value_error("a non-negative integer"))
            })
            .transpose()
    }

    /// Accepts Ansible's booleans. An absent value is `false`.
    pub fn read_boolean(&self) -> Result<bool> {
        match self.read_text().map(str::to_lowercase).as_deref() {
            Some("true" | "yes" | "on" | "1") => Ok(true),
            Some("false" | "no" | "off" | "0") | None => Ok(false),
            Some(_) => Err(self.build_value_error("a boolean")),
        }
    }

    /// Builds the error "the field is not `expected`".
    pub fn build_value_error(&self, expected: &str) -> Error {
        let message = match self.node.map(|node| node.span.line) {
            Some(line @ 1..) => format!("{}, on line {line}, is not {expected}", self.path),
            _ => format!("{} is not {expected}", self.path),
        };
        Error::bad_input(message).fix("correct the value, and import again")
    }
}
