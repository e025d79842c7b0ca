//! TTLs that are wrong by their own specification, whatever a policy says.

use std::{fmt, time::Duration};

use bson::Bson;

use super::{
    facts::{AuditedCollection, Facts},
    finding::{Finding, Severity},
    fix, placeholders,
    ttl::is_within,
    watch::CountReason,
    words::{capitalised, ttl_name},
};
use crate::{
    model::format_duration,
    mongo::catalog::{Index, Kind, Ttl, ttl_duration},
    policy::{Code, Expiry},
};

const OPTION: &str = "expireAfterSeconds";
const DAY: u64 = 86_400;
/// From 2001 on, a time in epoch seconds is at least this.
const LIKE_A_TIMESTAMP: u64 = 1_000_000_000;

/// An index that was meant as a TTL, and removes nothing.
pub(super) struct Inert {
    index: String,
    cause: String,
    /// What it was meant to do, where the specification tells.
    meant: Option<Ttl>,
}

impl fmt::Display for Inert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "The index `{}` looks like a TTL and removes nothing: {}.", self.index, self.cause)
    }
}

impl AuditedCollection {
    pub(super) fn inert_ttls(&self) -> Vec<Inert> {
        let working = self.ttls();
        let is_working = |index: &Index| working.iter().any(|ttl| ttl.index.as_deref() == Some(index.name()));
        let others = self.indexes.iter().filter(|index| !index.is_clustered() && !is_working(index));
        others.filter_map(|index| inert(index, self.collection.kind)).collect()
    }

    /// The TTLs that fixes propose, so that they can say how much would expire at once.
    pub(super) fn proposed_ttls(&self) -> Vec<Ttl> {
        let repaired = self.inert_ttls().into_iter().filter_map(|inert| inert.meant);
        let rescaled = self.unbraked_ttls().into_iter().filter_map(|ttl| rescaled(&ttl));
        repaired.chain(rescaled).filter(|ttl| self.policies_reached(ttl).is_empty()).collect()
    }
}

fn inert(index: &Index, kind: Kind) -> Option<Inert> {
    let is_like_option = |name: &str| strsim::osa_distance(&name.to_lowercase(), &OPTION.to_lowercase()) <= 3;
    let (option, value) = index.0.iter().find(|(name, _)| is_like_option(name) || *name == "expires")?;
    let key = index.key();
    let after = ttl_duration(value).or_else(|| value.as_str()?.trim().parse().ok().map(Duration::from_secs));
    let cause = match key.values().find_map(Bson::as_str) {
        _ if option != OPTION => format!("the server does not know its option `{option}`"),
        Some(special) => format!("the server accepts {OPTION} on a {special} index and never acts on it"),
        None if key.len() > 1 => "TTL does not work on a compound index".into(),
        None if ttl_duration(value).is_none() => format!("its {OPTION} is not a number"),
        None if kind == Kind::Capped => "TTL works on a capped collection only from MongoDB 8.0".into(),
        None => "TTL does not work on this key".into(),
    };
    // A text index lists its fields apart from its key.
    let fields = index.0.get_document("weights").unwrap_or(&key);
    let field = fields.keys().next().filter(|field| fields.len() == 1 && !field.ends_with("$**"));
    let meant = field.zip(after).map(|(field, after)| Ttl {
        index: None,
        field: field.clone(),
        after,
        filter: index.partial_filter().cloned().unwrap_or_default(),
    });
    Some(Inert { index: index.name().to_owned(), cause, meant })
}

/// The TTL that was probably meant, if this one looks like a round number of milliseconds.
fn rescaled(ttl: &Ttl) -> Option<Ttl> {
    let is_whole = |unit: u64| ttl.after.as_secs().is_multiple_of(unit);
    let is_round_as_given = is_whole(DAY) && !is_whole(3_600_000) || is_whole(365 * DAY);
    let is_suspect = ttl.after.as_secs() >= 300_000 && is_whole(60_000) && !is_round_as_given;
    is_suspect.then(|| Ttl { after: ttl.after / 1000, ..ttl.clone() })
}

pub fn findings(facts: &Facts) -> Vec<Finding> {
    let subject = &facts.subject;
    let inert = subject.inert_ttls().into_iter().map(|inert| inert_finding(facts, &inert));
    let suspect = subject.unbraked_ttls().into_iter().filter_map(|ttl| suspect_value(facts, &ttl));
    inert.chain(suspect).chain(array_paths(facts)).collect()
}

fn inert_finding(facts: &Facts, inert: &Inert) -> Finding {
    let subject = &facts.subject;
    let policies = &subject.assignment.policies;
    let is_replaced = inert.meant.as_ref().is_some_and(|meant| {
        subject.ttls().iter().any(|ttl| ttl.field == meant.field && is_within(&ttl.field, &meant.filter, &ttl.filter))
    });
    let is_unwanted = !policies.is_empty() && policies.iter().all(|policy| policy.expiry() != Expiry::Ttl);
    let (severity, fix) = match &inert.meant {
        _ if is_replaced || is_unwanted => {
            let advice = "Nothing depends on it for expiry. Drop it if no query needs it either.";
            (Severity::Warning, fix::script(advice, &fix::drop_index(subject.namespace(), &inert.index)))
        }
        Some(meant) if subject.policies_reached(meant).is_empty() => (
            Severity::Error,
            match fix::establish_ttl(subject, meant) {
                Ok(commands) => fix::script(&at_once(facts, meant), &commands),
                Err(obstacle) => format!("{}. Use a policy with expiry = \"managed\".", capitalised(obstacle)),
            },
        ),
        _ => (
            Severity::Error,
            "TTL needs a plain index on the date field alone. With a `ttl` policy for this collection, the fix for \
             ttl-missing has the command, and says how many documents would expire at once."
                .into(),
        ),
    };
    subject.finding(Code::TtlInert, severity, inert.to_string(), fix)
}

fn at_once(facts: &Facts, proposed: &Ttl) -> String {
    let own =
        facts.tallies.iter().find(|(watch, _)| matches!(&watch.reason, CountReason::Proposed(ttl) if ttl == proposed));
    fix::at_once(&facts.subject, own.map(|(_, tally)| tally.overdue.size))
        + &placeholders::among_expiring(own.map(|(_, tally)| tally))
}

fn suspect_value(facts: &Facts, ttl: &Ttl) -> Option<Finding> {
    let subject = &facts.subject;
    let specification = match &ttl.index {
        Some(name) => &subject.indexes.iter().find(|index| index.name() == name)?.0,
        None => &subject.collection.options,
    };
    let written = specification.get(OPTION)?.to_string();
    let (name, seconds) = (capitalised(&ttl_name(ttl)), ttl.after.as_secs());
    let finding =
        |severity, message: String, fix: String| Some(subject.finding(Code::TtlSuspectValue, severity, message, fix));
    if written.contains("NaN") || written.starts_with('-') {
        let message = format!(
            "{name} has the value {written}, which can remove a document as soon as its date has passed, or sooner."
        );
        let advice = "This switches it off. Then set the number of seconds that was meant.";
        return finding(Severity::Critical, message, fix::script(advice, &fix::switch_off(subject.namespace(), ttl)));
    }
    // There is no need to guess where a policy says what was meant, or after the fix for gridfs-orphans.
    if !subject.policies_reached(ttl).is_empty() || ttl.is_parked() && subject.collection.is_gridfs {
        return None;
    }
    if let Some(meant) = rescaled(ttl) {
        let (given, likely) = (format_duration(ttl.after), format_duration(meant.after));
        let message = format!("{name} is {seconds} seconds, or {given}. That looks like {likely} in milliseconds.");
        let advice = format!("Only if {likely} was meant. {}", at_once(facts, &meant));
        let command = fix::change_ttl(subject.namespace(), ttl.index.as_deref(), meant.after);
        return finding(Severity::Warning, message, fix::script(&advice, &command));
    }
    let cause = match seconds {
        _ if ttl.is_parked() => "A larger value or NaN was clamped to this, or it was switched off on purpose.",
        LIKE_A_TIMESTAMP.. if !seconds.is_multiple_of(DAY) => "That looks like a point in time given as a duration.",
        _ => return None,
    };
    let message = format!("{name} is {seconds} seconds, or {} years. {cause}", seconds / (365 * DAY));
    finding(Severity::Warning, message, "Say what is meant in a policy: `ttl` with a retention, or `never`.".into())
}

fn array_paths(facts: &Facts) -> impl Iterator<Item = Finding> {
    let subject = &facts.subject;
    let native = facts.surveyed().filter(|(watch, _)| watch.is_native());
    native.filter(|(_, tally)| tally.has_arrays || tally.is_at_position).map(|(watch, tally)| {
        if tally.is_at_position {
            let message = format!(
                "`{}` names a position in an array. TTL removes the whole document when the date at that position \
                 expires, however young the other elements are, and no export can follow it.",
                watch.probe.time.path
            );
            let fix = "Give each document a date field of its own, and put the TTL on that.";
            return subject.finding(Code::TtlArrayPath, Severity::Warning, message, fix);
        }
        let message = format!(
            "`{}` is, or lies in, an array. TTL removes the whole document when the earliest date there expires, not \
             that element.",
            watch.probe.time.path
        );
        let fix = "Move the elements to a collection of their own, or put the TTL on a field with one date. A policy with \
                   expiry = \"managed\" waits for the latest date instead.";
        subject.finding(Code::TtlArrayPath, Severity::Warning, message, fix)
    })
}

#[cfg(test)]
mod tests {
    use bson::{Document, doc};

    use super::*;
    use crate::{
        model::{Moment, Namespace},
        mongo::{
            catalog::Collection,
            connect::{Server, Topology, Version},
        },
    };

    /// Supported servers refuse to create most of these, but list them after an upgrade.
    fn judged(key: Document, option: &str, value: impl Into<Bson>) -> Vec<(Code, Severity)> {
        let server = Server {
            topology: Topology::Standalone,
            version: Version(7, 0),
            replica_set: None,
            now: Moment::from_millis(0),
            skew: Duration::ZERO,
        };
        let namespace = Namespace::new("a", "b");
        let collection = Collection { namespace, kind: Kind::Ordinary, uuid: None, options: doc! {}, is_gridfs: false };
        let indexes = vec![Index(doc! { "name": "old", "key": key, option: value.into() })];
        let subject = AuditedCollection {
            server,
            collection,
            indexes,
            spread: <_>::default(),
            assignment: <_>::default(),
            known: <_>::default(),
        };
        findings(&Facts::new(subject)).iter().map(|finding| (finding.code, finding.severity)).collect()
    }

    #[test]
    fn legacy_specifications_are_named() {
        let (inert, suspect) = ([(Code::TtlInert, Severity::Error)], [(Code::TtlSuspectValue, Severity::Critical)]);
        assert_eq!(judged(doc! { "t": 1, "u": 1 }, OPTION, 60), inert);
        assert_eq!(judged(doc! { "t": 1 }, OPTION, "60"), inert);
        assert_eq!(judged(doc! { "t": 1 }, "expiresAfterSeconds", 60), inert);
        assert_eq!(judged(doc! { "t": 1 }, OPTION, f64::NAN), suspect);
        assert_eq!(judged(doc! { "t": 1 }, OPTION, -1), suspect);
        assert_eq!(judged(doc! { "t": 1.0 }, OPTION, 60.0), []);
        assert_eq!(judged(doc! { "t": 1 }, "background", true), []);
    }

    #[test]
    fn only_values_that_are_rounder_as_milliseconds_are_suspect() {
        let is_suspect = |seconds: i32| !judged(doc! { "t": 1 }, OPTION, seconds).is_empty();
        for seconds in [900_000, 3_600_000, 86_400_000, 604_800_000, 1_700_000_000, i32::MAX] {
            assert!(is_suspect(seconds), "{seconds}");
        }
        for days in [0, 1, 7, 25, 30, 50, 90, 100, 365, 400, 3650, 25 * 365, 50 * 365] {
            assert!(!is_suspect(days * 86_400), "{days} days");
        }
        assert!(!is_suspect(60_000));
    }
}
