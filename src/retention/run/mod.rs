//! One collection's turn, and one policy's run in it.

mod arm;
mod departures;
mod expire;
mod export;
mod facts;
mod hold_round;
mod job;
mod policy_run;
mod recheck;
mod report;
mod rollups;
mod sighting;
mod survey;
mod turn;

pub use self::{
    arm::Armed,
    facts::{FactReader, referrers},
    hold_round::check_archived_holds,
    job::{Context, TURN, TurnOutcome},
    policy_run::{PolicyRun, archive_fault, has_vanished},
    recheck::losses,
    report::TurnReport,
    survey::{Survey, survey},
};
