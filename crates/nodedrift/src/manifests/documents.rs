//! The documents of a file, whether it is JSON or YAML.

use nodedrift_engine::model::spec::shown_name;
use serde::de::IgnoredAny;
use serde_saphyr::{Error, Spanned, UserMessageFormatter};

use super::compact::{Compact, MAX_DEPTH, too_deep};

/// Of one file of YAML, with its aliases expanded. The parser's other limits are its defaults.
const MAX_VALUES: usize = 4_000_000;

/// A document's line, and the document.
type Document = (usize, Compact);

pub(super) fn read(text: &str) -> Result<Vec<Document>, String> {
    if text.starts_with("Pulled: ") {
        return Err(
            "it begins with the Pulled: and Digest: lines that Helm prints for a chart from a registry; leave them out"
                .to_owned(),
        );
    }
    // JSON objects one after another, as jq prints them, are not YAML. YAML may begin with a brace too.
    let json_fault = match text.trim_start().starts_with('{').then(|| first_fault_as_json(text)) {
        Some(None) => return from_json(text).map_err(|error| error.to_string()),
        fault => fault.flatten(),
    };
    // YAML would read such a line as part of the next key.
    if let Some(json) = &json_fault
        && text.lines().nth(json.line().saturating_sub(1)).is_some_and(|line| line.trim_start().starts_with("//"))
    {
        return Err(format!("line {} is a // comment, which neither JSON nor YAML has", json.line()));
    }
    from_yaml(text).map_err(|error| {
        let line = error.location().map_or(0, |at| line_of(&at));
        match json_fault {
            // The reading that got further is the likelier one.
            Some(json) if matches!(error, Error::ExternalMessage { .. }) && json.line() >= line => json.to_string(),
            _ => in_plain_words(error, text, line),
        }
    })
}

/// As kubectl reads it: `yes` is true and `0644` is octal.
fn from_yaml(text: &str) -> Result<Vec<Document>, Error> {
    let budget = serde_saphyr::budget! {
        max_depth: MAX_DEPTH, max_nodes: MAX_VALUES, max_events: usize::MAX, max_documents: usize::MAX,
        enforce_alias_anchor_ratio: false,
    };
    // A snippet of the file could show a secret.
    let options = serde_saphyr::options! {
        budget: budget, with_snippet: false, emit_comments: false, legacy_octal_numbers: true,
    };
    let documents: Vec<Spanned<Compact>> = serde_saphyr::from_multiple_with_options(text, options)?;
    Ok(documents.into_iter().map(|document| (line_of(&document.referenced), document.value)).collect())
}

fn line_of(location: &serde_saphyr::Location) -> usize {
    location.line().try_into().unwrap_or(usize::MAX)
}

fn in_plain_words(mut error: Error, text: &str, line: usize) -> String {
    if let Error::DuplicateMappingKey { key: Some(key), .. } = &mut error {
        *key = shown_name(key).to_owned();
    }
    let message = error.render_with_formatter(&UserMessageFormatter);
    // The parser names a limit by its variant in the source.
    let cause = match message.split_once("too large or too complex") {
        None if matches!(error, Error::UnknownAnchor { .. }) => "an alias names no anchor".to_owned(),
        None => return message + &hint(text, line).unwrap_or_default(),
        Some((_, breach)) if breach.contains("Depth") => too_deep(),
        Some((_, breach)) if breach.contains("Nodes") => format!("it has more than the limit of {MAX_VALUES} values"),
        Some(_) => "its anchors and aliases expand past the limit".to_owned(),
    };
    format!("{cause} at line {line}")
}

/// What pasting from a page or a chat leaves behind. The parser trips over it a line or two later, if not at once.
fn hint(text: &str, fault: usize) -> Option<String> {
    (1..=fault).zip(text.lines()).skip(fault.saturating_sub(3)).find_map(|(number, line)| {
        let cause = match line.trim_start() {
            _ if line.contains('\u{a0}') => "has a no-break space",
            line if line.starts_with("```") => "is a Markdown fence",
            line if line.starts_with("//") => "is a // comment, which neither JSON nor YAML has",
            line if number == fault && line.contains("{{") => "has a template's {{ }} that was not rendered",
            _ => return None,
        };
        Some(format!("; line {number} {cause}"))
    })
}

fn first_fault_as_json(text: &str) -> Option<serde_json::Error> {
    serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>().find_map(Result::err)
}

fn from_json(text: &str) -> serde_json::Result<Vec<Document>> {
    let lines = |text: &str| text.matches('\n').count();
    let (mut stream, mut line, mut offset) = (serde_json::Deserializer::from_str(text).into_iter(), 1, 0);
    let mut documents = Vec::new();
    while let Some(document) = stream.next() {
        let read = &text[offset..stream.byte_offset()];
        documents.push((line + lines(read) - lines(read.trim_start()), document?));
        (line, offset) = (line + lines(read), stream.byte_offset());
    }
    Ok(documents)
}
