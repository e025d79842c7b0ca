//! A capped collection drops its first documents to make room, whatever a policy says.

use std::time::Duration;

use bson::Bson;
use bytesize::ByteSize;
use itertools::Itertools;

use crate::{
    audit::{Facts, Finding, Severity, documents, rough_duration},
    model::Moment,
    mongo::{catalog::Kind, read::observe::Count},
    policy::{Code, Policy, Undated},
};

/// Documents differ in size, so a collection that is already dropping stays a little under its cap.
const FULL: f64 = 0.95;
const FILLING: f64 = 0.5;

const FIX: &str = "Move the documents to a collection that is not capped, or raise the cap with collMod (cappedSize \
    and cappedMax, from MongoDB 6.0). If the cap is meant to limit retention, waive this finding.";

pub fn findings(facts: &Facts) -> Vec<Finding> {
    let audited = &facts.audited;
    if audited.collection.kind != Kind::Capped {
        return Vec::new();
    }
    let (limits, fill) = cap(facts);
    let finding = |policy: &Policy| {
        let next = facts.tally_of(&policy.name).and_then(|tally| tally.next_dropped);
        let (severity, effect) = threat(facts, policy, fill, next)?;
        let state = match fill {
            Some(FULL..) => " and is full".into(),
            Some(fill) => format!(" and is {:.0}% full", fill * 100.0),
            None => String::new(),
        };
        let message = format!(
            "It is capped at {limits}{state}. A full cap drops the first documents to make room, and waits for no \
             export or hold. {effect}"
        );
        Some(audited.finding(Code::CapRemoves, severity, message, FIX))
    };
    audited.assignment.policies.iter().filter_map(|policy| finding(policy)).collect()
}

/// The limits in words, and the share of the nearer one that is used once another document comes.
fn cap(facts: &Facts) -> (String, Option<f64>) {
    let option = |name| {
        let value = match facts.audited.collection.options.get(name)? {
            Bson::Int32(value) => i64::from(*value),
            Bson::Int64(value) => *value,
            Bson::Double(value) => *value as i64,
            _ => return None,
        };
        (value > 0).then_some(value.unsigned_abs())
    };
    // The server can list "no maximum" as the largest 32-bit number.
    let (bytes, most) = (option("size"), option("max").filter(|most| *most < i32::MAX as u64));
    let fill = facts.storage.and_then(|storage| {
        let count = storage.documents?;
        let next_bytes = storage.live_bytes + storage.live_bytes / count.max(1);
        let by_count = most.map_or(0.0, |most| count as f64 / most as f64);
        Some(by_count.max(next_bytes as f64 / bytes? as f64))
    });
    let limits = [bytes.map(|bytes| ByteSize(bytes).to_string()), most.map(Count::exactly).map(documents)];
    (limits.into_iter().flatten().join(" or "), fill)
}

/// `next` is the time of the document that the cap drops next.
fn threat(facts: &Facts, policy: &Policy, fill: Option<f64>, next: Option<Moment>) -> Option<(Severity, String)> {
    let (audited, name) = (&facts.audited, &policy.name);
    let is_full = fill.is_some_and(|fill| fill >= FULL);
    let Some(retain) = policy.retain() else {
        let severity = if is_full { Severity::Critical } else { Severity::Error };
        return Some((severity, format!("Policy `{name}` says that nothing here may go.")));
    };
    let age = next.map(|next| audited.server.now.since(next));
    if let Some(severity) = shortfall(retain.longest(), fill, age) {
        let first = age.map_or(String::new(), |age| format!(", and the next to go is {} old", rough_duration(age)));
        return Some((severity, format!("Policy `{name}` keeps documents for {retain}{first}.")));
    }
    let is_archived = audited.recorded.archived.zip(next).is_some_and(|(archived, next)| next < archived.to);
    let keeps_some_for_good =
        policy.undated == Undated::Keep || !policy.references().is_empty() || policy.has_group_rules();
    Some(match policy.store() {
        Some(_) if is_full && !is_archived => {
            (Severity::Critical, format!("Policy `{name}` has yet to archive the next to go."))
        }
        _ if keeps_some_for_good => (Severity::Warning, format!("Policy `{name}` keeps some documents past `retain`.")),
        Some(_) => (Severity::Info, format!("A burst of inserts can drop what policy `{name}` has yet to archive.")),
        None => return None,
    })
}

/// How sure it is that the cap drops documents before `retain`. `None` if it clearly holds more than that.
fn shortfall(retain: Duration, fill: Option<f64>, age: Option<Duration>) -> Option<Severity> {
    let Some((fill, age)) = fill.zip(age) else {
        return Some(if fill >= Some(FULL) { Severity::Error } else { Severity::Warning });
    };
    // At the rate so far, the full collection spans `age / fill`.
    let spans = |time: Duration| age.as_secs_f64() >= time.as_secs_f64() * fill;
    match fill {
        FULL.. => (age < retain).then_some(Severity::Critical),
        _ if age >= retain || age >= retain / 2 && spans(retain.saturating_mul(2)) => None,
        FILLING.. if !spans(retain) => Some(Severity::Error),
        _ => Some(Severity::Warning),
    }
}
