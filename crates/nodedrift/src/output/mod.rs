//! Printing. Results go to standard output, and remarks to standard error.

mod page;
mod report;
pub mod rollout;
mod table;
mod text;

use std::{fmt, io::Write as _};

use anstyle::Style;
use anyhow::Result;

pub use nodedrift_engine::value::{count, first_of, some_of};
pub use page::{BOLD, DIM, GREEN, PLAIN, Page, RED, YELLOW, style_of};
pub use report::{Item, NodeItem, Remark, json, yaml};
pub use rollout::Clock;
pub use table::Table;
pub use text::{PEERS_ONLY, change, clean, code, escape_json, prose};

/// Colour is dropped unless this is a terminal that wants it. Returns whether anybody still reads.
pub fn print(text: &dyn fmt::Display) -> Result<bool> {
    let mut out = anstream::stdout().lock();
    match out.write_all(text.to_string().as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(false),
        other => Ok(other.map(|()| true)?),
    }
}

pub fn say(text: &str) -> Result<()> {
    print(&format_args!("{}\n", clean(text))).map(drop)
}

/// For what comes before the result.
pub fn tell(text: &dyn fmt::Display) {
    // There is nowhere left to report a failure to.
    let _ = write!(anstream::stderr(), "{text}");
}

/// Fails unless the user says yes.
pub fn confirm(question: &str) -> Result<()> {
    write!(anstream::stderr(), "{question} [y/N] ")?;
    let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    anyhow::ensure!(
        matches!(&*answer.trim().to_lowercase(), "y" | "yes"),
        "nothing was changed; answer y, or add --yes"
    );
    Ok(())
}

fn aside(style: Style, label: &str, text: &str) {
    tell(&format_args!("{style}{label}:{style:#} {}\n", clean(text)));
}

pub fn note(text: &str) {
    aside(BOLD, "note", text);
}

pub fn warning(text: &str) {
    aside(YELLOW.bold(), "warning", text);
}

pub fn error(text: &str) {
    aside(RED.bold(), "error", text);
}
