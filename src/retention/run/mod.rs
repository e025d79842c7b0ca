//! One collection's turn, and one policy's run in it.

mod arm;
mod delete;
mod departures;
mod export;
mod facts;
mod hold_round;
mod orphans;
mod policy_run;
mod recheck;
mod report;
mod rest;
mod rollups;
mod runner;
mod search;
mod steps;
mod survey;
mod turn;

pub use self::{
    export::WORTH_A_BATCH,
    facts::{FactReader, referrers},
    hold_round::check_archived_holds,
    recheck::losses,
    report::TurnReport,
    rest::{TurnMemory, check_rests, looks_due},
    runner::Runner,
    survey::{Survey, survey},
};
