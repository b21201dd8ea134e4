//! Reads YAML one document at a time, as kubectl does: `yes` is true and `0644` is octal.
//!
//! A first pass finds where each document ends, and refuses the two things that the parser's budgets leave
//! unbounded: it buffers whole any key that is a collection, and whatever is written out under a merge key.

use std::{cell::Cell, rc::Rc};

use nodedrift_engine::model::spec::shown_name;
use serde_saphyr::granit_parser::{self, Event, Marker, Parser, ScanError};

use super::{
    compact::{Compact, too_deep},
    limits::{ANCHORED_BYTES, KEY_BYTES, MAX_DEPTH, MERGE_DEPTH, MERGED_BYTES_PER_VALUE, MERGED_VALUES, SHARED_VALUES},
};

const TOO_MANY_ALIASES: &str = "its anchors and aliases expand past the limit";

pub(super) enum Fault {
    Syntax(ScanError),
    Other(String),
}

/// The text of one document, with the comments and markers around it.
pub(super) struct Document<'a> {
    text: &'a str,
    /// The line on which `text` begins.
    begins: usize,
    /// The line of its first value.
    pub line: usize,
}

/// Shows each document to `visit`, until that or the text is at fault.
pub(super) fn split<'a>(text: &'a str, mut visit: impl FnMut(Document<'a>) -> Result<(), String>) -> Result<(), Fault> {
    let parser = Parser::new_from_str_with_options(text, granit_parser::options! { emit_comments: false });
    let (mut shape, mut offset, mut begins) = (Shape::default(), 0, 1);
    for event in parser {
        let (event, span) = event.map_err(Fault::Syntax)?;
        let end = match event {
            Event::DocumentStart(..) | Event::StreamEnd => span.start,
            Event::DocumentEnd if !span.is_empty() => span.end,
            _ => {
                let at = |cause| format!("{cause} at line {}, column {}", span.start.line(), span.start.col() + 1);
                shape.follow(&event, &span.start).map_err(|cause| Fault::Other(at(cause)))?;
                continue;
            }
        };
        if let Some(line) = std::mem::take(&mut shape).line {
            let next = end.byte_offset().unwrap_or(text.len());
            visit(Document { text: &text[offset..next], begins, line }).map_err(Fault::Other)?;
            (offset, begins) = (next, end.line());
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Expected {
    Item,
    Key,
    Value,
    MergedValue,
}

/// Where the first pass is in a document.
#[derive(Default)]
struct Shape {
    line: Option<usize>,
    /// For each open collection, what comes next in it.
    open: Vec<Expected>,
    anchors: usize,
    merged: usize,
}

impl Shape {
    fn follow(&mut self, event: &Event, at: &Marker) -> Result<(), String> {
        // An alias or a tag can spell a merge key too.
        let (opens, anchor, may_merge) = match event {
            Event::Scalar(text, _, anchor, tag) => (None, *anchor, text == "<<" || tag.is_some()),
            Event::Alias(_) => (None, 0, true),
            Event::SequenceStart(_, anchor, _) => (Some(Expected::Item), *anchor, false),
            Event::MappingStart(_, anchor, _) => (Some(Expected::Key), *anchor, false),
            Event::SequenceEnd | Event::MappingEnd => {
                self.open.pop();
                self.advance(false);
                return Ok(());
            }
            _ => return Ok(()),
        };
        self.line.get_or_insert(at.line());
        self.anchors += usize::from(anchor != 0);
        let merges = self.open.iter().filter(|expected| **expected == Expected::MergedValue).count();
        self.merged += match event {
            _ if merges == 0 || matches!(event, Event::Alias(_)) => 0,
            Event::Scalar(text, ..) => 1 + text.len() / MERGED_BYTES_PER_VALUE,
            _ => 1,
        };
        if merges > MERGE_DEPTH {
            return Err(format!("its merge keys are nested deeper than the limit of {MERGE_DEPTH}"));
        }
        if self.anchors > SHARED_VALUES {
            return Err(TOO_MANY_ALIASES.to_owned());
        }
        if self.merged > MERGED_VALUES {
            return Err(format!("its merge keys hold more than the limit of {MERGED_VALUES} values"));
        }
        let is_key = self.open.last() == Some(&Expected::Key);
        if is_key && matches!(event, Event::Scalar(text, ..) if text.len() > KEY_BYTES) {
            return Err(format!("a key is over the limit of {} KiB", KEY_BYTES >> 10));
        }
        match opens {
            Some(_) if is_key => {
                return Err("a key is a map or a list, as in a template's {{ }} that was not rendered,".to_owned());
            }
            Some(_) if self.open.len() == MAX_DEPTH => return Err(too_deep()),
            Some(first) => self.open.push(first),
            None => self.advance(may_merge),
        }
        Ok(())
    }

    fn advance(&mut self, may_merge: bool) {
        if let Some(expected) = self.open.last_mut() {
            *expected = match *expected {
                Expected::Item => Expected::Item,
                Expected::Key if may_merge => Expected::MergedValue,
                Expected::Key => Expected::Value,
                Expected::Value | Expected::MergedValue => Expected::Key,
            };
        }
    }
}

impl Document<'_> {
    /// Takes what it costs from `work`, which is what keeps aliases in many documents from adding up.
    pub fn to_json(&self, work: &mut usize) -> Result<String, String> {
        let (json, cost) = convert(self.text, *work).map_err(|error| self.renumbered(&in_plain_words(&error)))?;
        *work = work.saturating_sub(cost);
        Ok(json)
    }

    /// The error with the file's line numbers in place of the document's.
    fn renumbered(&self, error: &str) -> String {
        let in_file = |part: &str| {
            let (line, rest) = part.split_once(", column")?;
            Some(format!("{}, column{rest}", line.parse::<usize>().ok()?.checked_add(self.begins - 1)?))
        };
        let parts = error.split("line ").map(|part| in_file(part).unwrap_or_else(|| part.to_owned()));
        parts.collect::<Vec<_>>().join("line ")
    }
}

fn convert(text: &str, work: usize) -> Result<(String, usize), String> {
    let budget = serde_saphyr::budget! {
        max_depth: MAX_DEPTH, max_nodes: work, max_events: work, max_total_scalar_bytes: work,
        max_anchors: SHARED_VALUES, max_aliases: SHARED_VALUES, max_merge_keys: SHARED_VALUES,
        max_recorded_anchor_events: SHARED_VALUES, max_recorded_anchor_bytes: ANCHORED_BYTES,
        enforce_alias_anchor_ratio: false,
    };
    let aliases = serde_saphyr::alias_limits! { max_total_replayed_events: SHARED_VALUES };
    // A snippet of the file could show a secret.
    let options = serde_saphyr::options! {
        budget: budget, alias_limits: aliases, with_snippet: false, emit_comments: false, legacy_octal_numbers: true,
    };
    let cost = Rc::new(Cell::new(0));
    let spent = cost.clone();
    let options = options.with_budget_report(move |report| spent.set(report.events + report.total_scalar_bytes));
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(Compact(json)) => Ok((json, cost.get())),
        Err(mut error) => {
            if let serde_saphyr::Error::DuplicateMappingKey { key: Some(key), .. } = &mut error {
                *key = shown_name(key).to_owned();
            }
            Err(error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
        }
    }
}

/// The parser names a budget by its variant in the source. Only aliases can take a document past one.
fn in_plain_words(error: &str) -> String {
    let Some((_, breach)) = error.split_once("too large or too complex") else { return error.to_owned() };
    let place = breach.find(" at line").map_or("", |at| &breach[at..]);
    if breach.contains("Depth") { too_deep() + place } else { format!("{TOO_MANY_ALIASES}{place}") }
}
