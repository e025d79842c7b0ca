//! Whether a policy deletes more from a collection than was last allowed, or than was shielded. It is all pure.

mod check;
#[cfg(test)]
mod properties;
mod pruning;
mod reach;
mod shield;
mod terms;

pub use check::{ApprovalCheck, ApprovalRecords, Approving};
pub use pruning::{ApprovedPruning, PruneCheck, PruneRule, PruneRules};
pub use reach::Reach;
pub use shield::{PatternShield, Shield};
pub use terms::{Approved, ApprovedReferrer};
