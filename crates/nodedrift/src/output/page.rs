//! Lines of styled text. Everything that goes on a page is cleaned first.

use std::fmt;

use anstyle::{AnsiColor, Style};
use nodedrift_engine::detect::Status;

use super::text::clean;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();

pub fn style_of(status: Status) -> Style {
    match status {
        Status::Drifted => RED,
        Status::Unknown => YELLOW,
        Status::InSync => GREEN,
    }
}

/// Lines of styled text.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, parts: &[(Style, &str)]) {
        self.0.extend(parts.iter().map(|(style, text)| format!("{style}{}{style:#}", clean(text))));
        self.0.push('\n');
    }

    /// A line with a label. The values of such lines start in one column.
    pub fn field(&mut self, label: &str, parts: &[(Style, &str)]) {
        self.line(&[&[(BOLD, &*format!("{label:11} "))], parts].concat());
    }

    pub fn text(&mut self, text: &str) {
        self.line(&[(PLAIN, text)]);
    }

    /// A blank line, unless the page is empty.
    pub fn gap(&mut self) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
