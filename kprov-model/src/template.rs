//! Configuration files from Jinja templates.

use kprov_core::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;

/// Renders `source` with the fields of `values`. A line that has only a block tag leaves no output, and an undefined
/// variable is an error. Nothing is escaped, so each value must already be valid in the file's format.
pub fn render_template(source: &str, values: impl Serialize) -> Result<String> {
    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .keep_trailing_newline(true)
        .build();
    let mut environment = Environment::new();
    environment.set_syntax(syntax.context("configuring templates")?);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment
        .render_str(source, Serde(values))
        .context("rendering a template")
}
