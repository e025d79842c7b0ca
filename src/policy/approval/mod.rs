//! Whether a policy deletes more from a collection than was last allowed, or than was shielded. It is all pure.

mod check;
mod deletion_rule;
#[cfg(test)]
mod properties;
mod pruning;
mod reach;
mod shield;

pub use self::{
    check::{ApprovalCheck, ApprovalRecords, Approving},
    deletion_rule::{Approved, ReferrerState},
    pruning::{ApprovedPruning, PruneCheck, PruneRule, PruneRules},
    reach::Reach,
    shield::{PatternShield, Shield},
};
use self::{
    deletion_rule::{DeletionRule, may_overlap, stored_filter},
    shield::Keeps,
};
