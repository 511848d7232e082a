//! "Did you mean" suggestions.

use crate::printable::format_printable;

/// Returns the element of `choices` that `word` most likely misspells or abbreviates.
pub fn find_closest_match<'a>(word: &str, choices: &[&'a str]) -> Option<&'a str> {
    let word: String = word.trim().chars().take(64).flat_map(char::to_lowercase).collect();
    let is_abbreviation_of = |choice: &str| word.len() >= 3 && choice.starts_with(&word);
    choices
        .iter()
        .map(|&choice| (strsim::osa_distance(&word, &choice.to_lowercase()), choice))
        .filter(|&(distance, choice)| distance <= (choice.len() / 3).max(1) || is_abbreviation_of(choice))
        .min()
        .map(|(_, choice)| choice)
}

/// Returns the help text for a `word` that is not in `choices`.
pub fn format_suggestion(word: &str, choices: &[&str]) -> String {
    match find_closest_match(word, choices) {
        Some(choice) => format!("did you mean `{}`?", format_printable(choice)),
        None if choices.is_empty() => "remove the entry".to_owned(),
        None => format!("use one of {}", choices.join(", ")),
    }
}
