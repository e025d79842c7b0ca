//! Whether policies and collections meet, and what could not be looked at.

use itertools::Itertools;

use crate::{
    audit::{AuditedCollection, Facts, Finding, Observation, Severity, capitalised, fix, words},
    model::{Pattern, shell},
    mongo::{MongoError, catalog::Kind, code},
    policy::{Code, Config, Expiry, Policy},
};

pub fn of_collection(facts: &Facts) -> Vec<Finding> {
    let audited = &facts.audited;
    let mut findings: Vec<Finding> =
        audited.assignment.policies.iter().filter_map(|policy| obstacle(facts, policy)).collect();
    findings.extend(audited.assignment.clash.iter().map(|clash| {
        let message = format!("{}, so the daemon deletes nothing here.", capitalised(&clash.cause()));
        audited.finding(Code::PolicyClash, Severity::Error, message, capitalised(clash.fix()) + ".")
    }));
    let unindexed = audited.unindexed_links().into_iter().filter(|_| facts.are_indexes_known);
    findings.extend(unindexed.map(|(policy, field)| {
        if facts.absent_links.contains(&field) {
            let message = format!("Policy `{}` ties families by `{field}`, which was found in no document here, so it deletes nothing.", policy.name);
            let fix = "Correct its `children`: `field` is in the child, and `key` in the parent. If the name is right, index the field yourself.";
            return audited.finding(Code::ChildIndexMissing, Severity::Error, message, fix);
        }
        let message = format!(
            "Policy `{}` looks families up by `{field}`, which has no index. Each look-up reads the whole collection, and the daemon refuses that in a large one.",
            policy.name
        );
        let fix = fix::script("`retentiond apply` creates this index too.", &fix::create_time_index(audited, &field));
        audited.finding(Code::ChildIndexMissing, Severity::Warning, message, fix)
    }));
    findings.extend(unreadable(facts));
    findings
}

/// What keeps a policy from working on this collection.
fn obstacle(facts: &Facts, policy: &Policy) -> Option<Finding> {
    let (audited, name) = (&facts.audited, &policy.name);
    let collection = &audited.collection;
    if collection.kind == Kind::View {
        // A glob is expected to sweep up a few views.
        let is_named = policy.collections.iter().any(|pattern| pattern.literal().as_ref() == Some(audited.namespace()));
        let severity = if is_named { Severity::Error } else { Severity::Info };
        let message = format!("Policy `{name}` does nothing here: this is a view, and holds no documents of its own.");
        let source = collection.options.get_str("viewOn").unwrap_or_default();
        return Some(audited.finding(Code::Unsupported, severity, message, format!("Put the policy on `{source}`.")));
    }
    if audited.is_refused_gridfs(policy) {
        let message =
            format!("Policy `{name}` cannot archive or delete here: a GridFS file and its chunks must go together.");
        let fix =
            "Name only the bucket's .files collection, in full, in a policy with expiry = \"managed\" and no `fields`.";
        return Some(audited.finding(Code::Unsupported, Severity::Error, message, fix));
    }
    if policy.expiry() == Expiry::Never {
        return None;
    }
    let Some(time) = policy.time(collection.own_time_field()) else {
        let message =
            format!("Policy `{name}` has no time_field, and this collection supplies none, so nothing expires.");
        return Some(audited.finding(Code::TimeMissing, Severity::Error, message, "Add time_field to the policy."));
    };
    let needs_index = policy.expiry() != Expiry::Ttl || policy.has_work() && !audited.ttls().is_empty();
    let has_index = audited.has_time_index(policy, &time.path)
        // The fix for ttl-shard-mismatch brings that index.
        || audited.ttls().iter().any(|ttl| {
            ttl.field == time.path && !ttl.is_parked() && audited.spread.uneven_index(ttl).is_some()
        });
    (facts.are_indexes_known && needs_index && !has_index).then(|| index_missing(audited, policy, &time.path))
}

fn index_missing(audited: &AuditedCollection, policy: &Policy, field: &str) -> Finding {
    let (severity, effect) = match policy.has_work() {
        true => (Severity::Error, "the daemon exports and deletes nothing here"),
        false => (Severity::Warning, "the audit can count only while the collection is small"),
    };
    let message = format!("No index has all of the policy's documents in the order of `{field}`, so {effect}.");
    let fix = match audited.hidden_time_index(policy, field) {
        Some(index) => {
            let command =
                format!("{}.unhideIndex({});", shell::collection(audited.namespace()), shell::quote(index.name()));
            fix::script("There is such an index, but it is hidden.", &command)
        }
        None => fix::script("This index has no TTL, and removes nothing.", &fix::create_time_index(audited, field)),
    };
    audited.finding(Code::TimeIndexMissing, severity, message, fix)
}

fn unreadable(facts: &Facts) -> Option<Finding> {
    let audited = &facts.audited;
    if let Some(error) = &facts.failure {
        let severity = if audited.is_audited() { Severity::Error } else { Severity::Warning };
        let message = format!("Could not inspect it: {error}.");
        return Some(audited.finding(Code::Unreadable, severity, message, fix(error)));
    }
    let (message, fix) = if facts.counted().any(|(_, tally)| tally.is_cut_short) {
        ("A count ran out of time, so the numbers are lower bounds.", RAISE_TIMEOUT)
    } else if let Some((plan, _)) = facts.counted().find(|(_, tally)| tally.is_sample && tally.overdue.is_empty()) {
        if plan.policy().is_some_and(Policy::has_group_rules) {
            let message = "Nothing is overdue among the oldest documents, and `retain_by` or `keep_last` keeps more than were read.";
            return Some(audited.finding(
                Code::Unreadable,
                Severity::Info,
                message,
                "To read more, raise count_limit under [audit].",
            ));
        }
        (
            "Nothing is overdue in the part that was read, but no visible index leads to the rest.",
            "Index the filter's fields followed by the time field, or raise count_limit under [audit].",
        )
    } else {
        return None;
    };
    Some(audited.finding(Code::Unreadable, Severity::Warning, message, fix))
}

const RAISE_TIMEOUT: &str = "Raise query_timeout under [audit], or audit when the server is less busy.";

fn fix(error: &MongoError) -> &'static str {
    match error.code() {
        Some(code::UNAUTHORIZED) => "Grant this user the read role on the database.",
        Some(code::ATLAS_FORBIDDEN) => "In Atlas, give this user the role that `retentiond roles --atlas` prints.",
        Some(code::MAX_TIME_EXPIRED) => RAISE_TIMEOUT,
        _ => "Audit again. If it fails again, the server's log has the cause.",
    }
}

/// Databases that could not be listed, and patterns that match nothing.
pub fn of_server(config: &Config, observation: &Observation) -> Vec<Finding> {
    let patterns =
        || config.policies.iter().flat_map(|policy| policy.collections.iter().map(move |pattern| (policy, pattern)));
    let hides = |database: &Option<String>, pattern: &Pattern| match database {
        Some(database) => pattern.matches_database(database),
        None => pattern.literal_database().is_none(),
    };
    let mut findings = Vec::new();
    for (database, error) in &observation.unlisted {
        let message = words::unlisted(database.as_deref(), error);
        let hidden = patterns().filter(|(_, pattern)| hides(database, pattern));
        let mut hidden = hidden.map(|(_, pattern)| pattern.literal()).sorted().dedup().collect_vec();
        let matters = !hidden.is_empty() || config.policies.is_empty();
        let severity = if matters { Severity::Error } else { Severity::Warning };
        if hidden.is_empty() {
            hidden.push(None);
        }
        let finding = |place| Finding::new(Code::Unreadable, severity, place, &message, fix(error));
        findings.extend(hidden.into_iter().map(finding));
    }
    let existing = || observation.collections.iter().map(|facts| facts.audited.namespace());
    for (policy, pattern) in patterns() {
        if existing().any(|namespace| pattern.matches(namespace))
            || observation.unlisted.iter().any(|(database, _)| hides(database, pattern))
        {
            continue;
        }
        let written = pattern.to_string();
        let mut message = format!("`{written}` in policy `{}` matches no collection.", policy.name);
        let distances = existing().map(|namespace| (strsim::osa_distance(&namespace.to_string(), &written), namespace));
        let bucket = existing().find(|namespace| namespace.to_string() == format!("{written}.files"));
        if let Some(nearest) = bucket.or(distances.min().filter(|(distance, _)| *distance <= 2).map(|(_, name)| name)) {
            message += &format!(" Did you mean `{nearest}`?");
        }
        let fix = "Correct the name, unless the collection is yet to be created.";
        findings.push(Finding::new(Code::PolicyUnmatched, Severity::Warning, pattern.literal(), message, fix));
    }
    findings
}
