//! The workflows that join MongoDB and the archive.

mod base;
mod holds;
pub mod mistakes;
mod operator;
mod permit;
mod pipeline;
mod purge;
mod restore;
mod run;
mod subjects;
mod ttl;

pub use self::{
    base::{
        Context, Discovery, Mistake, Operator, Refusal, TURN, Tally, TrailWriter, TurnOutcome, WorkError, discover,
    },
    holds::{HoldView, Matches, SilentArchives},
    mistakes::nearest,
    operator::{
        Approval, AuditMemory, ExplainError, Explanation, Placed, Status, StepOutcome, WorkState, apply, audit,
        daemon_name, estimate_savings, explain, list_holds, observe, observe_with, pending_approvals, plan,
        require_no_lost_holds, status, status_without_totals, waits,
    },
    purge::{
        Account, ArchiveCopy, Damaged, EraseOutcome, EraseRequest, EvidenceReport, Pruned, Pruning, QueryTrust,
        Unreached, evidence, heir_of, identities, if_destroyed, is_child, is_intact, is_on_record, is_unlisted,
        left_behind, plan_pruning, prune_errors, prune_round, recorded_in, unprotected, unreached,
    },
    restore::{InPlace, Listed, Restore, RestoreError, Restored},
    run::{Runner, Survey, TurnMemory, TurnReport, check_archived_holds, check_rests, looks_due, survey},
    subjects::{SubjectErasure, SubjectError, SubjectRequest, Whence},
    ttl::{LateWrites, Outlook, listen},
};
