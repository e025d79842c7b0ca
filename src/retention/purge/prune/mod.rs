//! Expires whole batches once their newest document is past `archive_retain`. The command, the daemon, `approve` and
//! the audit all go by one plan.

mod approval;
mod family;
mod folders;
mod overdue;
mod plan;
mod readings;
mod remove;
mod round;

pub use self::{
    approval::{PruneApproval, pending_prunes},
    folders::{Unreached, heir_of, is_child, is_covered, left_behind, unreached},
    overdue::overdue_copies,
    plan::Damaged,
    remove::{Pruning, plan_pruning},
    round::{Pruned, prune_errors, prune_round},
};
