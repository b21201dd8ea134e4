//! A repair: a list of steps, each safe to run twice, and a journal that says which is next.
//!
//! `state` decides what follows each step, `steps` carries one out, `journal` stores the state, and `runner`
//! joins the three. `prepare` runs the first steps ahead of the drain, and `preparation` says when.

mod confirm;
mod download;
pub mod journal;
pub(crate) mod paths;
mod preflight;
pub mod preparation;
pub(crate) mod prepare;
mod rehearsal;
pub mod request;
mod restart;
pub mod runner;
pub mod state;
mod steps;
