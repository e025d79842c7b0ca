//! The workflows that join MongoDB and the archive.

mod discover;
mod error;
mod expire;
pub mod explain;
mod export;
pub mod inspect;
mod job;
mod pass;
mod restore;
mod restore_target;
mod subject;
mod tally;
mod task;
mod tenure;

pub use discover::{Discovery, discover};
pub use error::{Refusal, WorkError};
pub use job::{Job, Outcome, TURN};
pub use restore::{Listed, Restore, Restored};
pub use tally::Tally;
