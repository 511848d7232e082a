//! The options that select a cluster, and the checks that keep one project's commands away from another's cluster.

use std::path::{Path, PathBuf};

use kprov_config::Document;
use kprov_core::{Error, Result};
use kprov_model::source_file::SourceFile;

use crate::state::{Source, State};

/// The prefix of the name that a cluster gets if nothing names it.
pub const DEFAULT_NAME_PREFIX: &str = "kprov-";

/// The options that every command takes.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The cluster file.
    pub file: Option<PathBuf>,
    /// The value of `--name`.
    pub name: Option<String>,
    /// The value of `--backend`.
    pub backend: Option<String>,
    /// The values of `--set`, such as `pools.worker.count=5`.
    pub assignments: Vec<String>,
}

/// Whether a command locks the cluster's directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

impl Request {
    /// Reads the file, or else the stored spec, and applies the assignments.
    pub(crate) fn load_document(&self, stored: Option<&State>) -> Result<Document> {
        let mut document = match (&self.file, stored) {
            (Some(file), _) => Document::read(file)?,
            (None, Some(state)) => Document::from_stored(&state.spec),
            (None, None) => Document::default(),
        };
        for assignment in &self.assignments {
            document.set(assignment)?;
        }
        Ok(document)
    }

    pub(crate) fn get_source(&self) -> Result<Option<Source>> {
        let Some(file) = &self.file else { return Ok(None) };
        Ok(Some(Source::File(
            SourceFile::from_path(file)?.path.to_string_lossy().into_owned(),
        )))
    }

    /// Refuses a file other than the cluster's own. If the recorded file no longer exists, the project has moved.
    pub(crate) fn require_own_file(&self, state: &State) -> Result<()> {
        let (None, Some(file), Some(Source::File(recorded))) = (&self.name, &self.file, &state.source) else {
            return Ok(());
        };
        let Ok(recorded_target) = Path::new(recorded).canonicalize() else {
            return Ok(());
        };
        if file.canonicalize().is_ok_and(|target| target == recorded_target) {
            return Ok(());
        }
        let name = &state.layout.name;
        let file = file.display();
        let message = format!("the cluster {name} belongs to {recorded}, and {file} has the same `name`");
        let fix =
            format!("for a separate cluster, set another `name` in {file}; to use {name} itself, add `--name {name}`");
        Err(Error::bad_input(message).fix(fix))
    }

    /// Returns the error for a destructive command, if this selects a project's cluster by neither its file nor its name.
    pub(crate) fn find_implicit_selection(&self, state: &State) -> Option<Error> {
        let sets_name = self
            .assignments
            .iter()
            .any(|assignment| assignment.starts_with("name="));
        if self.name.is_some() || self.file.is_some() || sets_name {
            return None;
        }
        let name = &state.layout.name;
        let file = match &state.source {
            Some(Source::File(path)) => path.as_str(),
            // Without a recorded source, a name that is not a default one most likely came from a file.
            None if !name.starts_with(DEFAULT_NAME_PREFIX) => "its cluster file",
            Some(Source::CommandLine) | None => return None,
        };
        let message = format!("this would delete data of the cluster {name}, but neither a file nor --name selects it");
        Some(Error::bad_input(message).fix(format!(
            "add `--name {name}`, or run the command in the directory of {file}"
        )))
    }
}
