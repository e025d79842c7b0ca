//! The audit's rules: policies and facts in, findings out, with no I/O.
//!
//! [`AuditedCollection::count_plans`] says what to count in a collection, and [`judge`] turns all that was seen into a
//! report.

mod collection;
mod counts;
pub mod draft;
mod facts;
mod family;
pub mod fate;
mod finding;
mod fix;
mod intent;
mod judge;
mod names;
pub mod plan;
mod report;
mod rules;
mod savings;
pub mod steps;
mod trend;
mod ttl;
mod words;

pub use self::{
    collection::{AuditedCollection, RecordedState},
    counts::{CountPlan, CountReason},
    draft::quoted,
    facts::{ControlFacts, Facts, Observation},
    family::FamilyPart,
    fate::{Blocked, Case, Forecast},
    finding::{Evidence, Finding, Severity},
    judge::judge,
    plan::{Agreed, Estimate, ID_DIGITS, Plan, Prospect, Remark, Step, Workload},
    report::{CollectionReport, Heading, Report, ShardReport, Uncovered, Waived},
    rules::monitor::without_a_pass,
    savings::{SAVINGS_DAYS, Savings, Unestimated},
    steps::Action,
    trend::Trend,
    words::rough_duration,
};
use self::{
    intent::{DAY, Inert, OPTION, inert, rescaled},
    report::{Ages, Backlog, Held},
    ttl::{Way, is_same_filter, is_same_rule, is_within, spare_name, wanted_ttl, way_to},
    words::{PLACEHOLDER, agree, capitalised, documents, documents_have, scope, ttl_name},
};
