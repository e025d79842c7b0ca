//! Whether a policy deletes more from a collection than was last allowed, or than was shielded. It is all pure.

mod check;
#[cfg(test)]
mod properties;
mod pruning;
mod reach;
mod shield;
mod terms;

pub use self::{
    check::{ApprovalCheck, ApprovalRecords, Approving},
    pruning::{ApprovedPruning, PruneCheck, PruneRule, PruneRules},
    reach::Reach,
    shield::{PatternShield, Shield},
    terms::{Approved, ApprovedReferrer},
};
