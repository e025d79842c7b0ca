//! Dates that are valid and still break expiry.

use super::{
    facts::AuditedCollection,
    finding::{Evidence, Finding, Severity},
    watch::CountPlan,
    words::{agree, capitalised, documents},
};
use crate::{
    mongo::{catalog::Kind, connect::Version, read::observe::TimeTally},
    policy::Code,
};

pub fn findings(subject: &AuditedCollection, watch: &CountPlan, tally: &TimeTally) -> Vec<Finding> {
    let is_by_bucket = subject.collection.kind == Kind::TimeSeries && watch.is_native();
    let version = subject.server.version;
    let halts_all = (Severity::Error, "On this version that stops expiry in the whole collection.");
    let (early, late) = match is_by_bucket {
        true if version >= Version(8, 0) => (
            (Severity::Warning, "The earliest of such dates may never expire."),
            (Severity::Info, "This version copes, but 6.0 and 7.0 would stop expiring the whole collection."),
        ),
        true if version >= Version(6, 0) => (halts_all, halts_all),
        true => (
            (Severity::Error, "On this version such measurements never expire."),
            (Severity::Critical, "On this version a date after 2106 wraps around, and can be removed at once."),
        ),
        false => (
            (Severity::Error, "The TTL of a clustered collection never reaches such dates."),
            (Severity::Warning, "Either that stands for \"never\", or the unit was wrong."),
        ),
    };
    let fix = match is_by_bucket {
        true => "Remove these measurements and fix their source. On 6.0 and 7.0, expiry resumes only after a restart.",
        false => {
            "Correct or remove these documents, and fix their source. If they are meant to stay, waive this finding."
        }
    };
    let far = if is_by_bucket { "after January 2038" } else { "more than 100 years ahead" };
    [(&tally.too_early, "before 1970", early), (&tally.too_late, far, late)]
        .into_iter()
        .filter(|(group, ..)| !group.is_empty())
        .map(|(group, when, (severity, effect))| {
            let (who, has) = (capitalised(&documents(group.size)), agree(group.size, "has", "have"));
            let message = format!("{who} {has} a `{}` {when}. {effect}", watch.probe.time.path);
            subject.finding(Code::TimeOutOfRange, severity, message, fix).shown_by(Evidence::from(group))
        })
        .collect()
}
