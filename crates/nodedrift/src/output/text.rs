//! Text from the cluster goes through [`clean`] or [`code`], so that it stays text.

use nodedrift_engine::detect::{Check, Finding, FindingKind};

/// What was not checked on Nodes with no claim.
pub const PEERS_ONLY: &str = "a Node with no NodeClaim is compared only with the API server and with its group; \
                              no cloud is read, so a group whose images are all equally old looks in sync";

/// Spells out what a terminal would act on, or what would reorder or hide the text around it.
pub fn clean(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) { cleaned.extend(c.escape_default()) } else { cleaned.push(c) }
    }
    cleaned
}

/// The same JSON with nothing unprintable in it. `serde_json` escapes only the first 32 control characters.
pub fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if c != '\n' && is_unprintable(c) {
            escaped.extend(format!("\\u{:04x}", u32::from(c)).chars());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

pub(super) fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// A Markdown code span that is safe in a table cell.
pub fn code(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, pad) = ("`".repeat(longest + 1), if longest > 0 || text.is_empty() { " " } else { "" });
    // A backslash of the text's own must not cancel the one that protects a pipe.
    format!("{fence}{pad}{}{pad}{fence}", clean(text).replace("\\|", "\\ |").replace('|', "\\|"))
}

/// Running text in which nothing is markup, a link or a mention.
pub fn prose(text: &str) -> String {
    let is_plain = |word: &str| {
        let bare = word.trim_end_matches(['.', ',', ':', ';']);
        bare.chars().all(|c| c.is_alphanumeric() || "'/-()\"%".contains(c)) && !bare.starts_with('-')
    };
    let span = |text: &str| code(text).replace("\\|", "|");
    let words = |text: &str| {
        let words = text.split(' ').map(|word| if is_plain(word) { word.to_owned() } else { span(word) });
        words.collect::<Vec<_>>().join(" ")
    };
    // What the text itself quotes is one span.
    text.split('`').enumerate().map(|(at, part)| if at % 2 == 0 { words(part) } else { span(part) }).collect()
}

/// `field: actual -> expected`.
pub fn change(finding: &Finding) -> String {
    let Finding { field, actual, expected, .. } = finding;
    match finding {
        _ if finding.kind == FindingKind::FromKarpenter => "reported by Karpenter".to_owned(),
        _ if finding.check() == Check::Mark => format!("marked {actual}"),
        _ if finding.kind == FindingKind::Sensitive => format!("{field} changed"),
        _ => format!("{field}: {actual} -> {expected}"),
    }
}
