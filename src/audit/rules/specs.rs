//! TTLs that are wrong by their own specification, whatever a policy says.

use crate::{
    audit::{
        CountReason, DAY, Facts, Finding, Inert, OPTION, Severity, capitalised, fix, is_within, rescaled, ttl_name,
    },
    model::{TimeFormat, format_duration},
    mongo::catalog::Ttl,
    policy::{Code, Expiry},
};

/// From 2001 on, a time in epoch seconds is at least this.
const LIKE_A_TIMESTAMP: u64 = 1_000_000_000;

pub fn findings(facts: &Facts) -> Vec<Finding> {
    let audited = &facts.audited;
    let inert = audited.inert_ttls().into_iter().map(|inert| inert_finding(facts, &inert));
    let suspect = audited.unbraked_ttls().into_iter().filter_map(|ttl| suspect_value(facts, &ttl));
    inert.chain(suspect).chain(array_paths(facts)).collect()
}

fn inert_finding(facts: &Facts, inert: &Inert) -> Finding {
    let audited = &facts.audited;
    let policies = &audited.assignment.policies;
    let is_replaced = inert.meant.as_ref().is_some_and(|meant| {
        audited.ttls().iter().any(|ttl| ttl.field == meant.field && is_within(&ttl.field, &meant.filter, &ttl.filter))
    });
    let is_unwanted = !policies.is_empty() && policies.iter().all(|policy| policy.expiry() != Expiry::Ttl);
    let (severity, fix) = match &inert.meant {
        _ if is_replaced || is_unwanted => {
            let advice = "Nothing depends on it for expiry. Drop it if no query needs it either.";
            (Severity::Warning, fix::script(advice, &fix::drop_index(audited.namespace(), &inert.index)))
        }
        Some(meant) if audited.policies_reached(meant).is_empty() => match fix::establish_ttl(audited, meant) {
            Ok(commands) => (Severity::Error, fix::script(&at_once(facts, meant), &commands)),
            Err(why) => (Severity::Error, format!("{}. Use a policy with expiry = \"managed\".", capitalised(why))),
        },
        _ => (
            Severity::Error,
            "TTL needs a plain index on the date field alone. With a `ttl` policy for this collection, the fix for \
             ttl-missing has the command, and says how many documents would expire at once."
                .into(),
        ),
    };
    audited.finding(Code::TtlInert, severity, inert.to_string(), fix)
}

fn at_once(facts: &Facts, proposed: &Ttl) -> String {
    let own =
        facts.tallies.iter().find(|(plan, _)| matches!(&plan.reason, CountReason::Proposed(ttl) if ttl == proposed));
    fix::effect_of_ttl(&facts.audited, own.map(|(_, tally)| tally))
}

fn suspect_value(facts: &Facts, ttl: &Ttl) -> Option<Finding> {
    let audited = &facts.audited;
    let specification = match &ttl.index {
        Some(name) => &audited.indexes.iter().find(|index| index.name() == name)?.0,
        None => &audited.collection.options,
    };
    let written = specification.get(OPTION)?.to_string();
    let (name, seconds) = (capitalised(&ttl_name(ttl)), ttl.after.as_secs());
    let finding =
        |severity, message: String, fix: String| Some(audited.finding(Code::TtlSuspectValue, severity, message, fix));
    if written.contains("NaN") || written.starts_with('-') {
        let message = format!(
            "{name} has the value {written}, which can remove a document as soon as its date has passed, or sooner."
        );
        let advice = "This switches it off. Then set the number of seconds that was meant.";
        return finding(Severity::Critical, message, fix::script(advice, &fix::switch_off(audited.namespace(), ttl)));
    }
    // There is no need to guess where a policy says what was meant, or after the fix for gridfs-orphans.
    if !audited.policies_reached(ttl).is_empty() || ttl.is_parked() && audited.collection.is_gridfs {
        return None;
    }
    if let Some(meant) = rescaled(ttl) {
        let (given, likely) = (format_duration(ttl.after), format_duration(meant.after));
        let message = format!("{name} is {seconds} seconds, or {given}. That looks like {likely} in milliseconds.");
        let advice = format!("Only if {likely} was meant. {}", at_once(facts, &meant));
        let command = fix::change_ttl(audited.namespace(), ttl.index.as_deref(), meant.after);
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
    let audited = &facts.audited;
    let native = facts.surveyed().filter(|(plan, _)| plan.is_native());
    // The arrays are then .NET's pairs of ticks and offset, which TTL ignores.
    let native = native.filter(|(_, tally)| !tally.mistyped.formats.contains_key(&TimeFormat::DotnetTicks));
    native.filter(|(_, tally)| tally.has_arrays || tally.is_at_position).map(|(plan, tally)| {
        let (problem, fix) = match tally.is_at_position {
            true => (
                "names a position in an array. TTL removes the whole document when the date at that position expires, \
                 however young the other elements are, and no export can follow it.",
                "Give each document a date field of its own, and put the TTL on that.",
            ),
            false => (
                "is, or lies in, an array. TTL removes the whole document when the earliest date there expires, not \
                 that element.",
                "Move the elements to a collection of their own, or put the TTL on a field with one date. A policy \
                 with expiry = \"managed\" waits for the latest date instead.",
            ),
        };
        audited.finding(Code::TtlArrayPath, Severity::Warning, format!("`{}` {problem}", plan.probe.time.path), fix)
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bson::{Bson, Document, doc};

    use super::*;
    use crate::{
        audit::AuditedCollection,
        model::{Moment, Namespace},
        mongo::{
            catalog::{Collection, Index, Kind},
            connect::{Server, Topology, Version},
        },
    };

    /// Supported servers refuse to create most of these, but list them after an upgrade.
    fn judged(key: Document, option: &str, value: impl Into<Bson>) -> Vec<(Code, Severity)> {
        let server = Server {
            topology: Topology::Standalone,
            version: Version(7, 0),
            now: Moment::from_millis(0),
            skew: Duration::ZERO,
        };
        let namespace = Namespace::new("a", "b");
        let collection = Collection { namespace, kind: Kind::Ordinary, uuid: None, options: doc! {}, is_gridfs: false };
        let indexes = vec![Index(doc! { "name": "old", "key": key, option: value.into() })];
        let audited = AuditedCollection {
            server,
            collection,
            indexes,
            spread: <_>::default(),
            assignment: <_>::default(),
            recorded: <_>::default(),
        };
        findings(&Facts::new(audited)).iter().map(|finding| (finding.code, finding.severity)).collect()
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
