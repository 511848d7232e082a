//! Makes user input safe to print on one line of a terminal.

use kprov_core::secret::{MASK, mask_url_credentials};

/// Replaces text that is omitted.
pub const ELLIPSIS: &str = "...";
const MAX_EXCERPT_CHARS: usize = 120;

/// Truncates `text`, masks the credentials in its URLs, and escapes its invisible characters.
pub fn format_printable(text: &str) -> String {
    format_truncated(text, MAX_EXCERPT_CHARS)
}

/// As [`format_printable`], keeping `max_chars` characters.
pub fn format_truncated(text: &str, max_chars: usize) -> String {
    let masked: String = mask_url_credentials(text)
        .split_inclusive(' ')
        .map(mask_schemeless_password)
        .collect();
    let mut characters = masked.chars();
    let mut output = String::new();
    for character in characters.by_ref().take(max_chars) {
        if character == ' ' || character.is_ascii_graphic() {
            output.push(character);
        } else {
            output.extend(character.escape_debug());
        }
    }
    if characters.next().is_some() {
        output.push_str(ELLIPSIS);
    }
    output
}

/// Masks the password in `user:password@host`, which is a URL without its scheme.
fn mask_schemeless_password(word: &str) -> String {
    if !word.contains("://")
        && let Some((user_info, host)) = word.rsplit_once('@')
        && let Some((user, _)) = user_info.split_once(':')
    {
        return format!("{user}:{MASK}@{host}");
    }
    word.to_owned()
}
