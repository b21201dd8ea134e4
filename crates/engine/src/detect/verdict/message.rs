//! A verdict as a condition's message, and back. docs/contributing/formats.md has the grammar.
//!
//! The message is where findings survive a restart, so every release must read what earlier ones wrote.

use std::fmt;

use nodedrift_api::{Claim, names};
use serde_json::Value;

use super::{
    check::Check,
    finding::{Finding, FindingKind},
    summary::{Status, Verdict},
};
use crate::value::{ABSENT, MissingInput, MissingReason, Reason, Side};

/// With gaps and advisories, this stays under the 32,768 that the NodeClaim CRD allows.
const FINDINGS_BYTES: usize = 12_000;

fn quoted(text: &str) -> Value {
    Value::from(text)
}

/// A bare `"absent"` has always been our marker.
fn spell(side: &Side) -> String {
    if side.is_lookalike() { format!("literally {}", quoted(side)) } else { quoted(side).to_string() }
}

fn read_side(words: &[&str]) -> Option<Side> {
    let text = |word: &str| serde_json::from_str::<String>(word.trim_end_matches(',')).ok();
    match words {
        ["literally", word] => Some(Side::of(Some(text(word)?))),
        [word] => Some(Side::of(Some(text(word)?).filter(|text| text != ABSENT))),
        _ => None,
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { reason, field, actual, expected, kind } = self;
        match kind {
            FindingKind::FromKarpenter => write!(f, "{reason}: reported by Karpenter"),
            FindingKind::Sensitive => write!(f, "{reason}: {field} changed"),
            _ => write!(f, "{reason}: {field} is {}, expected {}", spell(actual), spell(expected)),
        }
    }
}

impl Verdict {
    /// The verdict that the claim's condition holds.
    pub fn recorded(claim: &Claim) -> Option<Self> {
        claim.condition(names::CONDITION).map(|condition| Self::parse(&condition.message))
    }

    pub fn message(&self) -> String {
        let mut entries = Vec::new();
        let by_reason: Vec<_> = self.findings.chunk_by(|a, b| a.reason == b.reason).collect();
        for findings in &by_reason {
            // Each reason gets its share, so that a long diff cannot crowd another out.
            let mut room = FINDINGS_BYTES / by_reason.len();
            for (at, finding) in findings.iter().enumerate() {
                let entry = finding.to_string();
                if at > 0 && entry.len() + 2 > room {
                    entries.push(format!("{}: and {} more", finding.reason, findings.len() - at));
                    break;
                }
                room = room.saturating_sub(entry.len() + 2);
                entries.push(entry);
            }
        }
        if self.status() == Status::InSync {
            entries.push("all checks passed".to_owned());
        }
        entries.extend(
            self.missing
                .iter()
                .map(|(check, missing)| format!("unknown {check}: {} {}", missing.reason, quoted(&missing.detail))),
        );
        entries.extend(self.advisories.iter().map(|(check, text)| format!("advisory {check}: {}", quoted(text))));
        if self.status() != Status::Drifted && !self.not_applicable.is_empty() {
            let names: Vec<_> = self.not_applicable.iter().map(|check| check.name()).collect();
            entries.push(format!("not applicable: {}", names.join(", ")));
        }
        entries.join("; ")
    }

    /// Reads a message back. Entries that it does not know are skipped.
    pub fn parse(message: &str) -> Self {
        let mut verdict = Self::default();
        for entry in split_unquoted(message, ';') {
            verdict.read(&split_unquoted(entry.trim_start(), ' '));
        }
        verdict
    }

    fn read(&mut self, words: &[&str]) -> Option<()> {
        let check = |word: &str| word.trim_end_matches([':', ',']).parse::<Check>().ok();
        let text = |word: &str| serde_json::from_str::<String>(word).ok();
        match words {
            ["not", "applicable:", names @ ..] => {
                self.not_applicable.extend(names.iter().filter_map(|name| check(name)));
            }
            ["advisory", name, advice] => self.advisories.push((check(name)?, text(advice)?.into())),
            ["unknown", name, reason, detail] => {
                self.missing.push((check(name)?, MissingInput::new(MissingReason::read(reason), text(detail)?)));
            }
            [reason, rest @ ..] => {
                let reason = Reason::read(reason.strip_suffix(':')?);
                self.findings.push(match rest {
                    ["reported", "by", "Karpenter"] => Finding::of_karpenter(reason),
                    [field, "changed"] => Finding::sensitive(reason, field),
                    [field, "is", sides @ ..] => {
                        let mut sides = sides.split(|word| *word == "expected").map(read_side);
                        Finding::stored(reason, field, sides.next()??, sides.next()??)
                    }
                    _ => return None,
                });
            }
            [] => {}
        }
        Some(())
    }
}

/// Splits at a separator that is not inside a JSON string.
fn split_unquoted(text: &str, separator: char) -> Vec<&str> {
    let (mut quoted, mut escaped) = (false, false);
    let at_separator = |c: char| {
        let splits = c == separator && !quoted;
        quoted ^= c == '"' && !escaped;
        escaped = quoted && c == '\\' && !escaped;
        splits
    };
    text.split(at_separator).collect()
}
