//! Dates that stand for "not set", and the TTLs that take them for times.

use super::{
    facts::{AuditedCollection, Facts},
    finding::{Finding, Severity},
    watch::{CountPlan, CountReason},
    words::{agree, capitalised, documents, ttl_name},
};
use crate::{
    mongo::{catalog::Ttl, read::observe::TimeTally},
    policy::{Code, Expiry, Undated},
};

const MEANING: &str = "a date that stands for \"not set\", such as year 1 or 1970-01-01";
const UNSET: &str = "Make the application leave the field out instead, and unset it in these documents.";
const IF_REAL: &str = "If the dates are real, write placeholder_dates = \"real\" in the policy.";

pub fn findings(facts: &Facts) -> Vec<Finding> {
    let subject = &facts.subject;
    let exposed = facts.tallies.iter().filter_map(|(watch, tally)| match &watch.reason {
        CountReason::Ttl(ttl) if watch.probe.is_early_only => Some((ttl, tally)),
        _ => None,
    });
    // Where a TTL takes them all, it would mislead to add that the policy does not.
    let is_said = |watch: &CountPlan, tally: &TimeTally| {
        exposed.clone().any(|(ttl, reached)| {
            ttl.field == watch.probe.time.path && reached.placeholder.size.count >= tally.placeholder.size.count
        })
    };
    let others = facts.surveyed().filter(|(watch, tally)| !tally.placeholder.is_empty() && !is_said(watch, tally));
    let of_policies = others.filter_map(|(watch, tally)| under_policy(subject, watch, tally));
    exposed.clone().filter_map(|(ttl, tally)| under_ttl(subject, ttl, tally)).chain(of_policies).collect()
}

/// What a fix that starts a TTL must add to its count.
pub fn among_expiring(tally: Option<&TimeTally>) -> String {
    let found = tally.map(|tally| &tally.placeholder).filter(|found| !found.is_empty());
    found.map_or(String::new(), |found| {
        let (who, has) = (documents(found.size), agree(found.size, "has", "have"));
        format!(" Among those, {who} {has} {MEANING}, and may be in use: unset that date first.")
    })
}

fn under_ttl(subject: &AuditedCollection, ttl: &Ttl, tally: &TimeTally) -> Option<Finding> {
    // A parked TTL is meant to remove nothing, so a real date counts too.
    let reached = if ttl.is_parked() { &tally.overdue } else { &tally.placeholder };
    if reached.is_empty() {
        return None;
    }
    let (name, field, who) = (capitalised(&ttl_name(ttl)), &ttl.field, documents(reached.size));
    let (message, fix) = match ttl.is_parked() {
        true => (
            format!(
                "{name} is parked, but still removes dates over 68 years old, such as year 1 for \"not set\". It removes \
                 {who} with such a `{field}`, and waits for no export or hold."
            ),
            format!("Replace the index by one without a TTL. Or, if the dates mean \"not set\": {UNSET}"),
        ),
        false => (
            format!(
                "{name} removes {who} whose `{field}` is {MEANING}. Parked at 2147483647 seconds, it would still remove those over 68 years old."
            ),
            format!("{UNSET} Until then, only dropping the TTL keeps them all. {IF_REAL}"),
        ),
    };
    Some(subject.finding(Code::TimePlaceholder, Severity::Critical, message, fix).shown_by(reached))
}

fn under_policy(subject: &AuditedCollection, watch: &CountPlan, tally: &TimeTally) -> Option<Finding> {
    let (policy, size) = (watch.policy()?, tally.placeholder.size);
    let (name, them) = (&policy.name, agree(size, "it", "them"));
    let undated = format!("Policy `{name}` counts {them} as undated");
    let (severity, effect, if_meant) = match (policy.expiry(), policy.undated) {
        (Expiry::Ttl, _) => {
            (Severity::Error, format!("The TTL that policy `{name}` asks for would remove {them}."), "")
        }
        (_, Undated::Keep) => return None,
        (_, Undated::Quarantine) => (Severity::Warning, format!("{undated}, and never removes {them}."), ""),
        (expiry, Undated::Report) => {
            let effect = match expiry {
                Expiry::External => format!("{undated}, but the application's clean-up may take {them} for old."),
                _ => format!("{undated}, and never removes {them}."),
            };
            (Severity::Error, effect, " If such a date means \"keep\", write undated = \"keep\".")
        }
    };
    let (who, has) = (capitalised(&documents(size)), agree(size, "has", "have"));
    let message = format!("{who} {has} in `{}` {MEANING}. {effect}", watch.probe.time.path);
    let fix = match policy.expiry() {
        Expiry::Ttl => format!("{UNSET} Do so before `retentiond apply`. {IF_REAL}"),
        _ => format!("Make the application write a real time.{if_meant} {IF_REAL} That puts {them} past retention."),
    };
    Some(subject.finding(Code::TimePlaceholder, severity, message, fix).shown_by(&tally.placeholder))
}
