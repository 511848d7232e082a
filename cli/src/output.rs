//! Results go to stdout, and everything else to stderr.

use std::io::{ErrorKind, Write};
use std::path::Path;

use console::style;
use kprov_core::{Context, Error, Result};
use serde_json::{Value, json};

use crate::args::Format;

/// A command's result, as JSON and as text.
pub struct Output {
    json: Value,
    text: String,
}

impl Output {
    pub fn new(json: Value, text: impl Into<String>) -> Self {
        Self {
            json,
            text: text.into(),
        }
    }

    /// Creates a result whose text format is JSON too.
    pub fn from_json(json: Value) -> Self {
        Self {
            text: format!("{json:#}"),
            json,
        }
    }

    /// Creates a result whose JSON is `{"path": path}`.
    pub fn from_path(path: &Path, text: impl Into<String>) -> Self {
        Self::new(json!({ "path": encode_path(path) }), text)
    }

    pub fn print(&self, format: Format) -> Result<()> {
        let text = match format {
            Format::Json => &format!("{:#}", self.json),
            Format::Text => self.text.trim_end(),
        };
        match writeln!(std::io::stdout(), "{text}") {
            // A reader such as `head` closes the pipe early.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            result => result.context("writing the result to stdout"),
        }
    }
}

/// Ignores write errors, so that a closed stderr does not abort the command.
pub fn print_stderr(text: &str) {
    writeln!(std::io::stderr(), "{text}").ok();
}

pub fn print_warning(text: &str) {
    print_stderr(&format!("{} {text}", style("warning:").for_stderr().yellow().bold()));
}

/// Prints `error` to stderr, and with [`Format::Json`] to stdout too.
pub fn print_error(error: &Error, format: Format) {
    if format == Format::Json {
        let details = json!({ "kind": error.kind, "message": error.format_without_fix(), "help": error.fix });
        Output::from_json(json!({ "error": details })).print(format).ok();
    }
    print_stderr(&format!("{} {error}", style("error:").for_stderr().red().bold()));
}

/// Converts lossily, because JSON strings are Unicode.
pub fn encode_path(path: &Path) -> Value {
    path.to_string_lossy().into()
}

pub fn format_list(heading: &str, lines: &[String]) -> String {
    format!("{heading}\n  {}", lines.join("\n  "))
}

/// Aligns `rows` in columns under `header`.
pub fn format_table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = std::iter::once(header.map(str::to_owned)).chain(rows).collect();
    let mut widths = [0; N];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let mut table = String::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            line += &format!("{cell:width$}  ");
        }
        table += line.trim_end();
        table.push('\n');
    }
    table
}
