//! What keeps `retain_by` and `keep_last` from working.

use crate::{
    audit::{Facts, Finding, Severity, agree, capitalised, documents, fix},
    model::shell,
    mongo::read::observe::TimeTally,
    policy::{Code, Policy, TenantDoubt},
};

/// Up to here, reading the whole collection costs little.
const SMALL: u64 = 20_000;

pub fn findings(facts: &Facts) -> Vec<Finding> {
    let mut findings = Vec::new();
    for policy in &facts.audited.assignment.policies {
        findings.extend(unindexed(facts, policy));
        findings.extend(facts.tally_of(&policy.name).into_iter().flat_map(|tally| of_tally(facts, policy, tally)));
    }
    findings
}

fn unindexed(facts: &Facts, policy: &Policy) -> Option<Finding> {
    let (audited, key) = (&facts.audited, facts.audited.missing_group_index(policy)?);
    let is_small = facts.storage.and_then(|storage| storage.documents).is_some_and(|all| all <= SMALL);
    let message = format!(
        "Without an index on {key}, policy `{}` reads the whole collection for `keep_last`, and refuses that in a large one.",
        policy.name
    );
    let command = shell::create_compound_index(audited.namespace(), key.keys()) + ";";
    let (severity, fix) = (
        if is_small { Severity::Info } else { Severity::Warning },
        fix::script("`retentiond apply` creates this index too.", &command),
    );
    Some(audited.finding(Code::GroupIndexMissing, severity, message, fix))
}

fn of_tally(facts: &Facts, policy: &Policy, tally: &TimeTally) -> Vec<Finding> {
    let (audited, name, mut findings) = (&facts.audited, &policy.name, Vec::new());
    if let Some(flaw) = &tally.group_flaw {
        let message = format!("Policy `{name}` cannot work here: {flaw}.");
        findings.push(audited.finding(Code::Unsupported, Severity::Error, message, "Correct that, or the policy."));
    }
    if let Some(change) = &tally.lookup_change {
        let message = format!("The policy `{name}` would delete more than before, so deletion waits: {change}.");
        let fix = "Run `retentiond approve`, which shows how many documents would go, or undo the edit.";
        findings.push(audited.finding(Code::ApprovalNeeded, Severity::Error, message, fix));
    }
    for (rule, (doubt, group)) in policy.retain_by.iter().cycle().zip(&tally.tenant_doubts) {
        let (who, stay) = (capitalised(&documents(group.size)), agree(group.size, "stays", "stay"));
        let message = format!("{who} past `retain` {stay} for good, because {}.", rule.cause(*doubt));
        let fix = match doubt {
            TenantDoubt::Unnamed => "Correct `field` in the policy, or these documents.",
            TenantDoubt::Unknown => {
                "Correct `key` in the policy, or add the tenants. One that has left needs a document too."
            }
            TenantDoubt::Unlisted => "Add the value to `values`, as \"never\" if its documents are to stay.",
            _ => "Correct `value` in the policy, or the documents of these tenants.",
        };
        findings.push(audited.finding(Code::TenantUnknown, Severity::Error, message, fix).shown_by(group));
    }
    findings
}
