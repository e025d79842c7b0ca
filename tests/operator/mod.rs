//! What a person does: approve, hold, pause, explain, plan and apply.

mod approval;
mod blockers;
pub mod hold_reach;
mod holds;
pub mod mistakes;
mod pause;
mod setup;
