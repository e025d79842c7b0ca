//! Dates that stand for "not set", and the TTLs that take them for times.

use crate::{
    audit::{
        AuditedCollection, CountPlan, CountReason, Facts, Finding, PLACEHOLDER, Severity, agree, capitalised,
        documents, documents_have, ttl_name,
    },
    mongo::{catalog::Ttl, read::observe::TimeTally},
    policy::{Code, Expiry, Undated},
};

const UNSET: &str = "Make the application leave the field out instead, and unset it in these documents.";
const IF_KEPT: &str = " If such a date means \"keep\", write undated = \"keep\".";
const IF_REAL: &str = "If the dates are real, write placeholder_dates = \"real\" in the policy.";

pub fn findings(facts: &Facts) -> Vec<Finding> {
    let audited = &facts.audited;
    let exposed = facts.tallies.iter().filter_map(|(plan, tally)| match &plan.reason {
        CountReason::Ttl(ttl) if plan.probe.is_early_only => Some((ttl, tally)),
        _ => None,
    });
    // Where a TTL takes them all, it would mislead to add that the policy does not.
    let is_said = |plan: &CountPlan, tally: &TimeTally| {
        exposed.clone().any(|(ttl, reached)| {
            ttl.field == plan.probe.time.path && reached.placeholder.size.count >= tally.placeholder.size.count
        })
    };
    let others = facts.surveyed().filter(|(plan, tally)| !tally.placeholder.is_empty() && !is_said(plan, tally));
    let of_policies = others.filter_map(|(plan, tally)| under_policy(audited, plan, tally));
    exposed.clone().filter_map(|(ttl, tally)| under_ttl(audited, ttl, tally)).chain(of_policies).collect()
}

fn under_ttl(audited: &AuditedCollection, ttl: &Ttl, tally: &TimeTally) -> Option<Finding> {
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
                "{name} removes {who} whose `{field}` is {PLACEHOLDER}. Parked at 2147483647 seconds, it would still remove those over 68 years old."
            ),
            format!("{UNSET} Until then, only dropping the TTL keeps them all. {IF_REAL}"),
        ),
    };
    Some(audited.finding(Code::TimePlaceholder, Severity::Critical, message, fix).shown_by(reached))
}

fn under_policy(audited: &AuditedCollection, plan: &CountPlan, tally: &TimeTally) -> Option<Finding> {
    let (policy, size) = (plan.policy()?, tally.placeholder.size);
    let (name, them) = (&policy.name, agree(size, "it", "them"));
    let undated = format!("Policy `{name}` counts {them} as undated");
    let (severity, effect) = match (policy.expiry(), policy.undated) {
        (Expiry::Ttl, _) => (Severity::Error, format!("The TTL that policy `{name}` asks for would remove {them}.")),
        (_, Undated::Keep) => return None,
        (_, Undated::Quarantine) => (Severity::Warning, format!("{undated}, and never removes {them}.")),
        (Expiry::External, _) => {
            (Severity::Error, format!("{undated}, but the application's clean-up may take {them} for old."))
        }
        (_, Undated::Report) => (Severity::Error, format!("{undated}, and never removes {them}.")),
    };
    let if_meant = if policy.undated == Undated::Report { IF_KEPT } else { "" };
    let who_has = capitalised(&documents_have(size));
    let message = format!("{who_has} in `{}` {PLACEHOLDER}. {effect}", plan.probe.time.path);
    let fix = match policy.expiry() {
        Expiry::Ttl => format!("{UNSET} Do so before `retentiond apply`. {IF_REAL}"),
        _ => format!("Make the application write a real time.{if_meant} {IF_REAL} That puts {them} past retention."),
    };
    Some(audited.finding(Code::TimePlaceholder, severity, message, fix).shown_by(&tally.placeholder))
}
