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

pub use facts::{AuditedCollection, ControlFacts, Facts, Observation, RecordedState};
pub use finding::{Evidence, Finding, Severity};
pub use judge::judge;
pub use monitor::without_a_pass;
pub use report::{CollectionReport, Report, ShardReport, Uncovered, Waived};
pub use trend::{Backlog, Heading, Trend};
pub use watch::{CountPlan, CountReason};
pub use words::rough_duration;

pub use crate::{mongo::observe::Count, policy::Code};
