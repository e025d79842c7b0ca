//! What a person does: audit, hold, pause, approve, apply, status and explain.

pub mod apply;
mod approval;
mod blockers;
pub mod control_facts;
mod explain;
mod hold;
pub mod inspect;
mod pause;
mod preflight;
mod preview;
mod privileges;
mod status;
mod waits;

pub use self::{
    apply::StepOutcome,
    approval::{Approval, pending_approvals},
    control_facts::ControlState,
    explain::{ExplainError, Explanation, explain},
    hold::{HoldRequest, HoldView, Placed, list_holds, require_no_lost_holds},
    status::{Status, status},
    waits::waits,
};
