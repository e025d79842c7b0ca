//! The audit's rules: policies and facts in, findings out, with no I/O.
//!
//! [`AuditedCollection::watches`] says what to count in a collection, and [`judge`] turns all that was seen into a report.

mod cap;
mod coverage;
mod documents;
pub mod draft;
mod drift;
mod facts;
pub mod fate;
mod finding;
mod fix;
mod gridfs;
mod judge;
mod monitor;
mod overdue;
mod placeholders;
pub mod plan;
mod range;
mod report;
mod retype;
mod series;
mod shards;
mod specs;
pub mod steps;
mod trend;
mod ttl;
mod waive;
mod watch;
mod words;

pub use self::{
    draft::quoted,
    facts::{AuditedCollection, ControlFacts, Facts, Observation, RecordedState},
    fate::{Blocked, Case, Forecast},
    finding::{Finding, Severity},
    judge::judge,
    monitor::without_a_pass,
    plan::{Agreed, Estimate, ID_DIGITS, Plan, Prospect, Remark, Step, Workload},
    report::{CollectionReport, Report, ShardReport, Uncovered, Waived},
    steps::Action,
    trend::{Heading, Trend},
    words::rough_duration,
};
