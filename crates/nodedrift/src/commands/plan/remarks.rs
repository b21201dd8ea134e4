//! What a plan says besides its nodes.

use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Remarks {
    /// Signs that the input is not all that will be applied, or cannot roll out yet.
    pub warnings: Vec<String>,
    /// What else is worth knowing, and what was not checked.
    pub notes: Vec<String>,
}

impl Remarks {
    /// Each note is made once, however many objects it is true of.
    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}
