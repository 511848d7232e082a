//! The parsed input, before validation.

mod assignment;
mod report;
mod text_file;
pub mod tree;
mod yaml;

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use assignment::Assignment;
use kprov_core::{Error, Result};
use report::SourceMap;
use serde_json::Value;
pub use text_file::{read_bytes, read_text};
use tree::{Content, Entry, Node, Origin, Span};

use crate::names::DEFAULT_POOLS;

/// A cluster file or a stored spec, with any `--set` applied. The default is an empty file.
#[derive(Clone, Default)]
pub struct Document {
    root: Node,
    sources: SourceMap,
}

impl Document {
    /// Parses the file at `path`. It fails only if the file is not a YAML mapping, so that [`Document::validate`] can
    /// report all other errors together.
    pub fn read(path: &Path) -> Result<Self> {
        let sources = SourceMap {
            path: path.to_owned(),
            text: read_text(path)?,
            assignment_targets: Vec::new(),
        };
        let root = yaml::parse_document(&sources.text, Origin::File)
            .map_err(|failure| sources.explain_syntax_error(failure.span, &failure.error))?;
        if matches!(root.content, Content::Text { .. } | Content::List(_)) {
            let error = Error::bad_input("a cluster file is a mapping of keys to values")
                .fix("use lines such as `name: lab`, with a space after the colon");
            return Err(sources.explain_syntax_error(root.span, &error));
        }
        Ok(Self { root, sources })
    }

    /// Creates a document from the result of [`Spec::to_stored`](crate::Spec::to_stored).
    pub fn from_stored(stored: &Value) -> Self {
        Self {
            root: stored.into(),
            sources: SourceMap::default(),
        }
    }

    /// Returns the root of the syntax tree.
    pub fn root(&self) -> &Node {
        &self.root
    }

    /// Applies a `--set`, such as `pools.worker.count=5`.
    pub fn set(&mut self, assignment: &str) -> Result<()> {
        let origin = Origin::Assignment(self.sources.assignment_targets.len());
        let assignment = Assignment::parse(assignment, origin)?;
        if assignment.keys[0] == "pools" && self.root.get("pools").is_none() {
            // Changing one of the default pools must not remove the other.
            self.insert_default_pools();
        }
        assignment.apply_to(&mut self.root)?;
        self.sources.assignment_targets.push(assignment.target);
        Ok(())
    }

    fn insert_default_pools(&mut self) {
        let pools = DEFAULT_POOLS.map(|name| Entry::new_synthetic(name, Node::from_entries([])));
        let mut entries = self.root.list_entries().to_vec();
        entries.retain(|entry| &*entry.key != "pools");
        entries.push(Entry::new_synthetic("pools", Node::from_entries(pools)));
        self.root = Node::from_entries(entries);
    }

    /// Returns the value of `name`, which [`Document::validate`] may still reject.
    pub fn get_name(&self) -> Option<String> {
        Some(self.root.get("name")?.as_text()?.to_owned())
    }

    /// Returns whether `hypervisors` has an entry.
    pub fn has_hypervisors(&self) -> bool {
        self.root
            .get("hypervisors")
            .is_some_and(|hypervisors| !hypervisors.list_entries().is_empty())
    }

    /// Returns the backend that all entries of `hypervisors` have, or `None` if there is no entry or they differ.
    pub fn get_backend(&self) -> Option<String> {
        let entries = self.root.get("hypervisors")?.list_entries();
        let mut backends = entries.iter().map(get_entry_backend);
        backends.next().filter(|first| backends.all(|other| other == *first))
    }

    /// Returns the base of relative paths from `origin`: the file's directory, or else the working directory.
    pub(crate) fn get_base_directory(&self, origin: Origin) -> &Path {
        match self.sources.path.parent() {
            Some(directory) if origin == Origin::File => directory,
            _ => Path::new(""),
        }
    }

    /// Joins `errors` into one, in source order. It shows only the values at `non_secret_spans`.
    pub(crate) fn explain_errors(&self, errors: Vec<Error>, non_secret_spans: &HashSet<Span>) -> Error {
        self.sources.explain_errors(&self.root, errors, non_secret_spans)
    }
}

/// Omits the content, which may contain secrets.
impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Document")
            .field("path", &self.sources.path)
            .finish_non_exhaustive()
    }
}

/// Returns the backend of an entry of `hypervisors`: its `backend`, or else its name.
pub fn get_entry_backend(entry: &Entry) -> String {
    let backend = entry.value.get("backend").and_then(Node::as_text);
    backend.unwrap_or(&entry.key).trim().to_lowercase()
}
