//! Parses YAML, which includes JSON, into a syntax tree.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kprov_core::Error;
use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::tree::{Content, Entry, Node, Origin, Span};
use crate::limits;

/// The anchor id that the parser gives a node without an anchor.
const NO_ANCHOR: usize = 0;

/// A parse failure. `error` quotes no input, because the positions of secrets are not yet known.
pub struct SyntaxError {
    pub span: Span,
    pub error: Error,
}

impl SyntaxError {
    fn new(span: Span, message: impl Into<String>, fix: &str) -> Self {
        Self {
            span,
            error: Error::bad_input(message).fix(fix),
        }
    }
}

type ParseResult<T> = Result<T, SyntaxError>;

/// Parses the only document in `text`, whose lines end in `\n`.
pub fn parse_document(text: &str, origin: Origin) -> ParseResult<Node> {
    reject_control_characters(text, origin)?;
    let mut builder = TreeBuilder {
        text,
        parser: Parser::new_from_str(text),
        origin,
        anchors: HashMap::new(),
        total_size: ExpandedSize::default(),
        max_depth: 0,
    };
    let mut root = Node::default();
    loop {
        match builder.read_event()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, span) => {
                let node = builder.build_node(event, span, 0)?;
                if root.is_null() {
                    root = node;
                } else if !node.is_null() {
                    let fix = "remove the preceding `---`";
                    return Err(SyntaxError::new(span, "unexpected second document", fix));
                }
            }
        }
    }
}

pub fn build_depth_error() -> Error {
    Error::bad_input(format!("the nesting depth is over the limit of {}", limits::MAX_DEPTH))
}

/// The parser would treat a NUL as the end of the text.
fn reject_control_characters(text: &str, origin: Origin) -> ParseResult<()> {
    let is_forbidden = |character: char| character.is_control() && character != '\t';
    for (line_number, line) in (1..).zip(text.lines()) {
        if let Some(column) = line.chars().position(is_forbidden) {
            let span = Span::from_position(origin, line_number, column);
            let fix = "remove the character, and save the file as UTF-8";
            return Err(SyntaxError::new(span, "unexpected control character", fix));
        }
    }
    Ok(())
}

/// The size of a tree with its aliases expanded.
#[derive(Clone, Copy, Default)]
struct ExpandedSize {
    value_count: usize,
    byte_count: usize,
}

#[derive(Clone)]
struct Anchor {
    content: Content,
    size: ExpandedSize,
    height: usize,
}

struct TreeBuilder<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    origin: Origin,
    anchors: HashMap<usize, Anchor>,
    total_size: ExpandedSize,
    /// The maximum depth within the node that is being built.
    max_depth: usize,
}

impl<'a> TreeBuilder<'a> {
    fn read_event(&mut self) -> ParseResult<(Event<'a>, Span)> {
        let (event, saphyr_parser::Span { start, end }) = match self.parser.next() {
            Some(result) => result.map_err(|error| self.convert_scan_error(&error))?,
            None => (Event::StreamEnd, saphyr_parser::Span::default()),
        };
        let is_single_line = end.line() == start.line();
        let span = Span {
            origin: self.origin,
            line: start.line(),
            start: start.col(),
            end: if is_single_line { end.col() } else { usize::MAX },
        };
        Ok((event, span))
    }

    /// A `ScanError` has no kind, so only its text identifies the cause.
    fn convert_scan_error(&self, error: &ScanError) -> SyntaxError {
        let span = Span::from_position(self.origin, error.marker().line(), error.marker().col());
        if error.info().contains("recursion limit") {
            let error = build_depth_error();
            return SyntaxError { span, error };
        }
        // The parser fails up to two lines after the cause, or on the value before a tab.
        let nearby_lines = (1..)
            .zip(self.text.lines())
            .take(span.line + 1)
            .skip(span.line.saturating_sub(3));
        let is_tab_error = error.info().contains("tab");
        for (line_number, line) in nearby_lines {
            if let Some(error) = detect_common_mistake(line, is_tab_error) {
                let span = Span::from_position(self.origin, line_number, 0);
                return SyntaxError { span, error };
            }
        }
        SyntaxError::new(
            span,
            format!("invalid YAML: {}", error.info()),
            "check the indentation of this line and the previous one, and quote a value that contains `: ` or starts \
             with a symbol",
        )
    }

    fn build_node(&mut self, event: Event<'a>, span: Span, depth: usize) -> ParseResult<Node> {
        let size_before = self.total_size;
        let outer_max_depth = std::mem::take(&mut self.max_depth);
        self.total_size.value_count += 1;
        self.enforce_limits(depth, span)?;
        let (content, anchor_id, tag) = match event {
            Event::Scalar(text, style, anchor_id, tag) => {
                self.total_size.byte_count += text.len();
                self.enforce_limits(depth, span)?;
                let is_quoted = style != ScalarStyle::Plain || tag.as_ref().is_some_and(|tag| tag.suffix == "str");
                (build_scalar(&text, is_quoted), anchor_id, tag)
            }
            Event::SequenceStart(anchor_id, tag) => {
                (Content::List(Arc::new(self.build_children(depth)?)), anchor_id, tag)
            }
            Event::MappingStart(anchor_id, tag) => (build_mapping(self.build_children(depth)?)?, anchor_id, tag),
            Event::Alias(anchor_id) => (self.expand_alias(anchor_id, span, depth)?, NO_ANCHOR, None),
            _ => {
                let fix = "close every bracket and quote";
                return Err(SyntaxError::new(span, "unexpected end of input", fix));
            }
        };
        if !tag.as_deref().is_none_or(Tag::is_yaml_core_schema) {
            let fix = "quote a value that starts with `!`";
            return Err(SyntaxError::new(span, "custom YAML tags are not supported", fix));
        }
        if anchor_id != NO_ANCHOR {
            let anchor = Anchor {
                content: content.clone(),
                size: ExpandedSize {
                    value_count: self.total_size.value_count - size_before.value_count,
                    byte_count: self.total_size.byte_count - size_before.byte_count,
                },
                height: self.max_depth - depth,
            };
            self.anchors.insert(anchor_id, anchor);
        }
        self.max_depth = self.max_depth.max(outer_max_depth);
        Ok(Node { span, content })
    }

    fn build_children(&mut self, depth: usize) -> ParseResult<Vec<Node>> {
        let mut children = Vec::new();
        loop {
            match self.read_event()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(children),
                (event, span) => children.push(self.build_node(event, span, depth + 1)?),
            }
        }
    }

    fn expand_alias(&mut self, anchor_id: usize, span: Span, depth: usize) -> ParseResult<Content> {
        let Some(anchor) = self.anchors.get(&anchor_id).cloned() else {
            let fix = "move the alias out of the anchored value";
            return Err(SyntaxError::new(span, "the alias is inside its own anchor", fix));
        };
        self.total_size.value_count += anchor.size.value_count;
        self.total_size.byte_count += anchor.size.byte_count;
        self.enforce_limits(depth + anchor.height, span)?;
        Ok(anchor.content)
    }

    /// Records `depth`, and fails if it or the total size is over its limit.
    fn enforce_limits(&mut self, depth: usize, span: Span) -> ParseResult<()> {
        self.max_depth = self.max_depth.max(depth);
        if depth > limits::MAX_DEPTH {
            let error = build_depth_error();
            return Err(SyntaxError { span, error });
        }
        if self.total_size.value_count > limits::MAX_VALUES || self.total_size.byte_count > limits::MAX_EXPANDED_BYTES {
            let message = format!(
                "with aliases expanded, the input is over the limit of {} values or {} MiB",
                limits::MAX_VALUES,
                limits::MAX_EXPANDED_BYTES >> 20
            );
            return Err(SyntaxError::new(span, message, "use fewer values or aliases"));
        }
        Ok(())
    }
}

/// Detects the mistakes that editors and pasting introduce into a line.
fn detect_common_mistake(line: &str, is_tab_error: bool) -> Option<Error> {
    let text = line.trim_start_matches(' ');
    if is_tab_error {
        if text.starts_with('\t') {
            return Some(Error::bad_input("the line is indented with a tab").fix("indent with spaces"));
        }
        None
    } else if text.starts_with('\u{a0}') || text.contains(":\u{a0}") {
        Some(Error::bad_input("the line contains a no-break space (U+00A0)").fix("replace it with an ASCII space"))
    } else if text.starts_with("//") {
        Some(Error::bad_input("`//` is not a YAML comment").fix("start a comment with `#`"))
    } else if text.starts_with("```") {
        Some(Error::bad_input("the line is a Markdown fence").fix("remove the line"))
    } else {
        None
    }
}

fn build_scalar(text: &str, is_quoted: bool) -> Content {
    match text {
        "" | "~" | "null" | "Null" | "NULL" if !is_quoted => Content::Null,
        _ => Content::Text {
            text: text.into(),
            is_quoted,
        },
    }
}

/// Pairs keys with values, and applies `<<`. The mapping's own keys take precedence, then those of earlier sources.
fn build_mapping(children: Vec<Node>) -> ParseResult<Content> {
    let mut entries = Vec::new();
    let mut merge_sources = Vec::new();
    let mut children = children.into_iter();
    while let Some(key) = children.next()
        && let Some(value) = children.next()
    {
        let Content::Text { text, is_quoted } = key.content else {
            let fix = "put a name before the colon, and replace any `{{ template }}` with its value";
            return Err(SyntaxError::new(key.span, "the key is not a string", fix));
        };
        if is_quoted || &*text != "<<" {
            entries.push(Entry {
                key: text,
                span: key.span,
                value,
            });
        } else if let Content::List(items) = &value.content {
            merge_sources.extend(items.iter().cloned());
        } else {
            merge_sources.push(value);
        }
    }

    let mut defined_keys: HashSet<Arc<str>> = entries.iter().map(|entry| entry.key.clone()).collect();
    for source in merge_sources {
        let Content::Map(merged) = &source.content else {
            let fix = "use the alias of a mapping";
            return Err(SyntaxError::new(source.span, "`<<` merges only mappings", fix));
        };
        let new_entries = merged.iter().filter(|entry| !defined_keys.contains(&entry.key));
        entries.extend(new_entries.cloned());
        defined_keys.extend(merged.iter().map(|entry| entry.key.clone()));
    }
    Ok(Content::Map(Arc::new(entries)))
}
