//! The engine against an in-memory cluster. One binary, since each costs a link.
#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod baseline;
mod compatibility;
mod hashing;
mod history;
mod hosts;
mod images;
mod layers;
mod on_disk;
mod parsers;
mod preparation;
mod preview;
mod profiles;
mod providers;
mod rollout;
mod sealing;
mod secrets;
mod trials;
mod unclaimed;
mod verdicts;
mod versions;
mod workload;
mod world;
