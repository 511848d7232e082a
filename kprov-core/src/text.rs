//! Sanitizes guest output, so that it cannot control the user's terminal.

/// Returns `text` without escape sequences and control characters, except line feeds and tabs.
pub fn printable(text: &str) -> String {
    anstream::adapter::strip_str(text)
        .to_string()
        .replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "")
}
