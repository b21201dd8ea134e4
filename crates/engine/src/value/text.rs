//! Text that goes into conditions and annotations, where length is limited.

use serde::Serialize;

/// The longest value that a finding or a missing input shows, in characters.
pub(crate) const MAX_VALUE: usize = 300;

/// At most `most` characters of the text, and an ellipsis if there were more.
pub(crate) fn clip(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) if &text[end..] != "…" => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}

/// The text of an annotation that holds JSON.
pub(crate) fn to_text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our own types always serialize")
}

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a, b, c, d, e and 7 more`.
pub fn some_of<'a>(names: impl Iterator<Item = &'a str>) -> String {
    first_of(names, 5, str::to_owned)
}

/// As [`some_of`], with at most `most` names, each as `show` spells it.
pub fn first_of<'a>(mut names: impl Iterator<Item = &'a str>, most: usize, show: impl Fn(&str) -> String) -> String {
    let first = names.by_ref().take(most).map(show).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
