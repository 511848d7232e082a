//! Formats errors with their position in the file, or with their `--set`.
//!
//! An excerpt contains only the invalid key, and its value only if a schema has shown that the value is not a secret.
//! The rest of the line is omitted: another entry, a comment or the value of a misspelled key may be a password.

use std::collections::HashSet;
use std::path::PathBuf;

use kprov_core::Error;

use super::tree::{Content, Node, Origin, Span};
use crate::limits;
use crate::printable::{ELLIPSIS, format_printable, format_truncated};

const MAX_MESSAGE_CHARS: usize = 1000;

/// The source text that spans refer to.
#[derive(Clone, Default)]
pub struct SourceMap {
    /// Empty if there is no file.
    pub path: PathBuf,
    pub text: String,
    /// The text before the `=` of each `--set`.
    pub assignment_targets: Vec<String>,
}

/// The deepest node of the input on the path to an invalid setting.
#[derive(Default)]
struct ErrorLocation<'a> {
    /// The span of the key, or of the list item.
    span: Span,
    value: Option<&'a Node>,
    is_list_item: bool,
}

impl<'a> ErrorLocation<'a> {
    fn from_keys(root: &'a Node, keys: &[String]) -> Self {
        let mut location = Self::default();
        for key in keys {
            match Self::find_child(location.value.unwrap_or(root), key) {
                Some(child) => location = child,
                None => break,
            }
        }
        location
    }

    fn find_child(parent: &'a Node, key: &str) -> Option<Self> {
        if let Content::List(items) = &parent.content {
            let item = items.get(key.parse::<usize>().ok()?)?;
            return Some(Self {
                span: item.span,
                value: Some(item),
                is_list_item: true,
            });
        }
        let entry = parent.find_entry(key)?;
        Some(Self {
            span: entry.span,
            value: Some(&entry.value),
            is_list_item: false,
        })
    }
}

impl SourceMap {
    /// Joins `errors` into one, in source order. It shows only the values at `non_secret_spans`.
    pub fn explain_errors(&self, root: &Node, errors: Vec<Error>, non_secret_spans: &HashSet<Span>) -> Error {
        let is_truncated = errors.len() > limits::MAX_ERRORS;
        let mut located_errors: Vec<(ErrorLocation, Error)> = errors
            .into_iter()
            .take(limits::MAX_ERRORS)
            .map(|error| (ErrorLocation::from_keys(root, &error.key), error))
            .collect();
        located_errors.sort_by_key(|(location, _)| location.span);

        let error_count = located_errors.len();
        let mut paragraphs = Vec::new();
        if is_truncated {
            paragraphs.push(format!("too many problems, showing the first {error_count}"));
        } else if error_count != 1 {
            paragraphs.push(format!("{error_count} problems"));
        }
        for (location, error) in &located_errors {
            paragraphs.push(self.format_located_error(location, error, non_secret_spans));
        }
        Error::bad_input(paragraphs.join("\n\n"))
    }

    /// Adds the position to an error in a file that has no syntax tree. Of the line, only a leading key is known not to
    /// be a secret.
    pub fn explain_syntax_error(&self, span: Span, error: &Error) -> Error {
        let line = self.get_line(span);
        let is_key_character = |character: char| character.is_ascii_alphanumeric() || " \t\"_-./".contains(character);
        let entry = line.split_once(": ").or(line.strip_suffix(':').map(|key| (key, "")));
        let mut excerpt = String::new();
        if let Some((key, value)) = entry
            && key.chars().all(is_key_character)
        {
            excerpt = format!("\n  {} | {}:", span.line, format_printable(key));
            if !value.is_empty() {
                excerpt = format!("{excerpt} {ELLIPSIS}");
            }
        }
        Error::bad_input(format_error(&self.format_position(span), error, &excerpt))
    }

    fn format_located_error(
        &self,
        location: &ErrorLocation,
        error: &Error,
        non_secret_spans: &HashSet<Span>,
    ) -> String {
        let visible_value = location
            .value
            .filter(|value| value.as_text().is_some() && non_secret_spans.contains(&value.span));
        match location.span.origin {
            Origin::File => {
                let excerpt = self.format_excerpt(location, visible_value);
                format_error(&self.format_position(location.span), error, &excerpt)
            }
            Origin::Assignment(index) => {
                let is_entire_value = |value: &&Node| value.span.line == 0 || location.span.line == 0;
                let text = visible_value.filter(is_entire_value).and_then(Node::as_text);
                let prefix = format!(
                    "--set {}={}: ",
                    format_printable(&self.assignment_targets[index]),
                    format_printable(text.unwrap_or(ELLIPSIS))
                );
                format_error(&prefix, error, "")
            }
            Origin::Synthetic => format_error("", error, ""),
        }
    }

    /// Formats the key's line, with carets under `visible_value` or else under the key.
    fn format_excerpt(&self, location: &ErrorLocation, visible_value: Option<&Node>) -> String {
        let key_span = location.span;
        let value_span = visible_value
            .map(|value| value.span)
            .filter(|span| span.line == key_span.line);
        if location.is_list_item && value_span.is_none() {
            return String::new();
        }
        let marked_span = value_span.unwrap_or(key_span);
        let line = self.get_line(key_span);
        let get_columns = |start: usize, end: usize| String::from_iter(line.chars().take(end).skip(start));

        let mut indentation = get_columns(0, key_span.start);
        if !indentation.trim_matches([' ', '-']).is_empty() {
            indentation = format!("{ELLIPSIS} ");
        }
        let prefix = format_printable(&(indentation + &get_columns(key_span.start, marked_span.start)));
        let marked = format_printable(&get_columns(marked_span.start, marked_span.end));
        let suffix = match get_columns(marked_span.end, usize::MAX).trim() {
            remainder @ ("" | ":") => remainder.to_owned(),
            remainder if remainder.starts_with('#') => String::new(),
            remainder if remainder.starts_with(':') => format!(": {ELLIPSIS}"),
            _ => format!(" {ELLIPSIS}"),
        };

        let line_number = key_span.line.to_string();
        let gutter = " ".repeat(line_number.len());
        let padding = " ".repeat(prefix.chars().count());
        let carets = "^".repeat(marked.chars().count());
        format!("\n  {line_number} | {prefix}{marked}{suffix}\n  {gutter} | {padding}{carets}")
    }

    fn get_line(&self, span: Span) -> &str {
        self.text.lines().nth(span.line.saturating_sub(1)).unwrap_or_default()
    }

    fn format_position(&self, span: Span) -> String {
        format!("{}:{}:{}: ", self.path.display(), span.line, span.start + 1)
    }
}

/// Formats `error`, with `prefix` before its first line and `excerpt` after that line.
fn format_error(prefix: &str, error: &Error, excerpt: &str) -> String {
    let text = error.to_string();
    let mut lines = text.lines().map(|line| format_truncated(line, MAX_MESSAGE_CHARS));
    let mut output = format!("{prefix}{}{excerpt}", lines.next().unwrap_or_default());
    for line in lines {
        output.push('\n');
        output.push_str(&line);
    }
    output
}
