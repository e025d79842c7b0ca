//! The workflows that join MongoDB and the archive.

mod approval;
mod discover;
mod error;
mod expire;
pub mod explain;
mod export;
mod gate;
pub mod inspect;
mod job;
pub mod known;
pub mod mend;
mod pace;
mod pass;
mod restore;
mod restore_series;
mod restore_target;
pub mod safeguard;
mod status;
mod steer;
mod subject;
mod tally;
mod task;
mod tenure;
mod ttl;
mod turn;

pub use approval::{Approval, pending_approvals};
pub use discover::{Discovery, discover};
pub use error::{Refusal, WorkError};
pub use job::{Job, Outcome, TURN};
pub use restore::{Listed, Restore, Restored};
pub use status::{Status, status};
pub use steer::{Operator, Placed};
pub use tally::Tally;
pub use ttl::Outlook;
