//! Placeholders for empty tables and cells.

use std::fmt::Display;

use crate::output::format_table;

/// Returns the table, or `empty_message` if there are no rows.
pub fn format_table_or<const N: usize>(
    header: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
    empty_message: &str,
) -> String {
    if rows.len() == 0 {
        empty_message.to_owned()
    } else {
        format_table(header, rows)
    }
}

pub fn format_optional(value: Option<impl Display>, placeholder: &str) -> String {
    value.map_or_else(|| placeholder.to_owned(), |value| value.to_string())
}
