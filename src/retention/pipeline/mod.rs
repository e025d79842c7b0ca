//! The way of a document: `select` from a `source`, `rollup`, `archive`, `delete`. `pass` joins the stages.

mod archive;
mod chunker;
mod delete;
mod destination;
mod due;
mod eligibility;
mod elsewhere;
mod memory;
mod orphans;
mod pace;
mod pass;
mod report;
mod rollup;
mod select;
mod source;

pub use self::{
    destination::{Destination, archive_fault, has_vanished},
    due::Due,
    eligibility::Purpose,
    orphans::{LostParents, Orphans},
    pace::{Pacer, settled_lag},
    pass::{Mode, Pass, Pipeline},
    report::PassReport,
    select::Limits,
    source::{Relatives, Selected, Selector},
};
