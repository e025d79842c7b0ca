//! What a person does: audit, hold, pause, approve, apply, status and explain.

mod apply;
mod approval;
mod audit;
mod audit_memory;
mod audit_tally;
mod blockers;
mod control_facts;
mod deletable;
mod drain;
mod explain;
mod explain_family;
mod extrapolate;
mod hold;
mod pause;
mod plan;
mod preflight;
mod savings;
mod state;
mod status;

pub use self::{
    apply::{StepOutcome, apply},
    approval::{Approval, pending_approvals},
    audit::{audit, observe, observe_with},
    audit_memory::AuditMemory,
    blockers::waits,
    explain::{ExplainError, Explanation, explain},
    hold::{Placed, list_holds, require_no_lost_holds},
    plan::plan,
    savings::estimate_savings,
    state::WorkState,
    status::{Status, daemon_name, status, status_without_totals},
};
