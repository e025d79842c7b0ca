//! When one document goes, or why it never will.

use bson::{Document, RawBsonRef, RawDocument};
use serde::Serialize;

use super::{AuditedCollection, capitalised, is_same_rule, rough_duration, ttl_name, wanted_ttl};
use crate::{
    model::{Dates, Moment, TimeField, TimeFormat, format_duration, type_name, values_at},
    mongo::{
        catalog::{Kind, Ttl},
        read::{
            groups::{Keeping, Stay},
            observe::{Monitor, with_positions_named},
        },
    },
    policy::{Expiry, Policy, RetainBy},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Remover {
    Ttl,
    Daemon,
    Application,
}

#[derive(Debug, Serialize)]
pub struct Forecast {
    /// The soonest that anything removes it. `None` if, as things stand, nothing does.
    pub expires_at: Option<Moment>,
    pub removed_by: Option<Remover>,
    pub overdue: bool,
    pub held: bool,
    pub summary: String,
    pub reasons: Vec<String>,
    /// What keeps its policy from deleting now, as `status` words it.
    pub blocked_by: Vec<String>,
}

/// A document, and what the server said about it.
pub struct Case<'a> {
    pub audited: &'a AuditedCollection,
    pub document: &'a RawDocument,
    /// Those of [`questions`] that it matches.
    pub matched: &'a [Document],
    /// By a collection in its policy's `keep_if_referenced`.
    pub is_referenced: bool,
    /// What keeps its family.
    pub keeper: Option<&'a str>,
    /// Under its policy's `retain_by` and `keep_last`.
    pub stay: Option<Stay>,
    pub monitor: Option<Monitor>,
    pub blockers: &'a [Blocked],
}

/// One reason why a policy that covers the document deletes nothing.
pub struct Blocked {
    pub policy: String,
    pub why: String,
    /// It ends only when someone changes the policy or the collection.
    pub is_lasting: bool,
}

/// The queries that decide a document's fate. The server answers them, since it alone knows its rules and collations.
pub fn questions(audited: &AuditedCollection) -> Vec<Document> {
    let of_policies = audited.assignment.policies.iter().map(|policy| policy.query());
    let of_ttls = audited.ttls().into_iter().map(|ttl| ttl.filter);
    of_policies.chain(of_ttls).chain(audited.recorded.holds.iter().cloned()).collect()
}

/// What one TTL or policy does with the document: when it removes it, if at all, and why.
type Effect = (Option<(Moment, Remover)>, String);

fn kept_by_group(policy: &Policy, keeping: Keeping) -> Option<String> {
    Some(match keeping {
        Keeping::AmongNewest => format!("it is among {} (keep_last)", policy.keep_last.as_ref()?.describe()),
        Keeping::Ungrouped => "it has no value in a field that keep_last groups by".to_owned(),
        Keeping::ForGood => format!("retain_by says \"never\" for its tenant's `{}`", policy.retain_by.as_ref()?.value),
        Keeping::Doubt(doubt) => policy.retain_by.as_ref()?.cause(doubt),
    })
}

impl Case<'_> {
    pub fn fate(&self) -> Forecast {
        let audited = self.audited;
        let mut effects: Vec<Effect> = audited.ttls().iter().map(|ttl| self.under_ttl(ttl)).collect();
        effects.extend(audited.assignment.policies.iter().map(|policy| self.under_policy(policy)));
        let (ends, mut reasons): (Vec<_>, Vec<String>) = effects.into_iter().unzip();
        let end = ends.into_iter().flatten().min();
        reasons.extend(audited.inert_ttls().iter().map(|inert| inert.to_string()));
        if reasons.is_empty() {
            reasons.push("The collection has no TTL, and no policy covers it.".into());
        }
        let blocked_by: Vec<String> = self.blockers.iter().map(|blocked| blocked.why.clone()).collect();
        let is_told = |why: &&String| reasons.iter().any(|reason| reason.contains(*why));
        let untold: Vec<String> =
            blocked_by.iter().filter(|why| !is_told(why)).map(|why| format!("Deletion is blocked: {why}.")).collect();
        reasons.extend(untold);
        reasons.extend(self.caveats(end.map(|(_, remover)| remover)));
        Forecast {
            expires_at: end.map(|(at, _)| at),
            removed_by: end.map(|(_, remover)| remover),
            overdue: end.is_some_and(|(at, _)| at < audited.server.now),
            held: self.is_held(),
            summary: self.summary(end),
            reasons,
            blocked_by,
        }
    }

    fn summary(&self, end: Option<(Moment, Remover)>) -> String {
        let Some((at, remover)) = end else { return "As things stand, it never expires.".into() };
        let now = self.audited.server.now;
        let who = match remover {
            Remover::Ttl => "MongoDB's TTL monitor",
            Remover::Daemon => "the daemon",
            Remover::Application => "the application",
        };
        let (ago, ahead) = (rough_duration(now.since(at)), rough_duration(at.since(now)));
        match at < now {
            true => format!("It is overdue: it expired at {at}, {ago} ago, and waits for {who}."),
            false => format!("It expires at {at}, in {ahead}, for {who} to remove."),
        }
    }

    fn caveats(&self, remover: Option<Remover>) -> Vec<String> {
        let (collection, is_native) = (&self.audited.collection, remover == Some(Remover::Ttl));
        let monitor = self.monitor.filter(|_| is_native);
        let span = collection.bucket_span().filter(|_| is_native).map(format_duration);
        let hold = match remover {
            Some(Remover::Ttl) => "It is under a legal hold, which TTL does not honour.",
            Some(Remover::Application) => "It is under a legal hold, which does not bind the application.",
            _ => "It is under a legal hold.",
        };
        let is_off = monitor.is_some_and(|monitor| !monitor.is_enabled);
        let is_locked = monitor.is_some_and(|monitor| monitor.is_locked);
        let is_capped = collection.kind == Kind::Capped;
        let caveats = [
            self.is_held().then(|| hold.into()),
            is_off.then(|| "The TTL monitor is disabled, and removes nothing until it is enabled.".into()),
            is_locked.then(|| "The server is under fsyncLock, which stops the TTL monitor.".into()),
            span.map(|span| format!("A time series expires by whole buckets, so it can stay up to {span} longer.")),
            is_capped.then(|| "The collection is capped: newer documents can push it out at any time.".into()),
        ];
        caveats.into_iter().flatten().collect()
    }

    fn under_ttl(&self, ttl: &Ttl) -> Effect {
        let name = capitalised(&ttl_name(ttl));
        let spares = |why: &str| (None, format!("{name} does not remove it: {why}."));
        if !self.matched.contains(&ttl.filter) {
            return spares("it is outside the index's partial filter");
        }
        let dates = match self.dates(&TimeField::date(&ttl.field)) {
            Ok(dates) => dates,
            Err(why) => return spares(&why),
        };
        let at = dates.earliest + ttl.after;
        if self.audited.collection.kind == Kind::Clustered && ttl.index.is_none() && dates.earliest.millis() < 0 {
            return spares("the TTL of a clustered collection never reaches a date before 1970");
        }
        let braked = self.audited.recorded.braked.iter().find(|original| original.index == ttl.index);
        // A TTL that is switched off is one of 68 years, and still reaches older dates.
        if ttl.is_parked() && at > self.audited.server.now {
            return spares(&braked.map_or("it is switched off".into(), |original| {
                format!("the brake has parked it; it would have done so at {}", dates.earliest + original.after)
            }));
        }
        let which = if dates.is_single { "" } else { "the earliest date in " };
        let brake = if braked.is_some() { " The brake has lengthened it for now." } else { "" };
        let (after, field) = (format_duration(ttl.after), &ttl.field);
        let reason = format!("{name} removes it {after} after {which}`{field}`, which is {}.{brake}", dates.earliest);
        (Some((at, Remover::Ttl)), reason)
    }

    fn under_policy(&self, policy: &Policy) -> Effect {
        let says = |what: &str| (None, format!("Policy `{}` {what}.", policy.name));
        if !self.matched.contains(&policy.query()) {
            return says("does not apply: it is outside the filter");
        }
        let Some(retain) = policy.retain() else { return says("says that it must never expire") };
        let Some(time) = self.audited.time_of(policy) else {
            return says("has no time_field, and the collection supplies none");
        };
        let dates = match self.dates(&time) {
            Ok(dates) => dates,
            Err(why) => return says(&format!("cannot date it: {why}")),
        };
        if let Some(wanted) = wanted_ttl(self.audited, policy) {
            let ttls = self.audited.unbraked_ttls();
            let earliest = ttls.iter().filter(|ttl| is_same_rule(ttl, &wanted)).map(|ttl| ttl.after).min();
            let drift =
                if earliest == Some(wanted.after) { "" } else { ", but no TTL does that; see `retentiond plan`" };
            return says(&format!("wants TTL to remove it at {}{drift}", retain.end(dates.earliest)));
        }
        if dates.latest == Moment::MAX {
            return says(&format!("keeps it: `{}` also holds a value that is no time", time.path));
        }
        if policy.placeholders.covers(dates) {
            return says(&format!("keeps it: `{}` is a placeholder date, which stands for \"not set\"", time.path));
        }
        if let Some(why) = self.stay.and_then(|stay| kept_by_group(policy, stay.keeping?)) {
            return says(&format!("keeps it, because {why}"));
        }
        let (floor, which) = (retain.end(dates.latest), if dates.is_single { "" } else { "the latest time in " });
        let at = self.stay.map_or(floor, |stay| stay.until);
        let term = match policy.retain_by.as_ref().filter(|_| at > floor) {
            Some(RetainBy { value, collection, .. }) => {
                format!("retains it until {at}, by its tenant's `{value}` in {}", collection.escaped())
            }
            None => format!("retains it until {at}, {} {which}`{}`", retain.after(), time.path),
        };
        let (remover, then) = match (policy.expiry(), self.obstacle(policy), policy.store()) {
            (Expiry::External, ..) => (Some(Remover::Application), "and leaves deletion to the application".into()),
            (_, Some(obstacle), _) => (None, format!("but the daemon does not delete it: {obstacle}")),
            (_, None, Some(archive)) => {
                (Some(Remover::Daemon), format!("then exports it to `{}` and deletes it", archive.name))
            }
            (_, None, None) => (Some(Remover::Daemon), "then deletes it with no copy".into()),
        };
        (remover.map(|remover| (at, remover)), says(&format!("{term}, {then}")).1)
    }

    /// What keeps the daemon from deleting the document, whatever its age.
    fn obstacle(&self, policy: &Policy) -> Option<&str> {
        let claims =
            self.audited.assignment.policies.iter().filter(|policy| self.matched.contains(&policy.query())).count();
        let of_document = [
            (!policy.deletes(), "the policy does not set delete = true"),
            (self.is_held(), "a legal hold keeps it"),
            (self.is_referenced, "a collection in keep_if_referenced still points to it"),
            (claims > 1, "two policies overlap here"),
        ];
        let lasting = self.blockers.iter().find(|blocked| blocked.policy == policy.name && blocked.is_lasting);
        let own = of_document.into_iter().find_map(|(applies, obstacle)| applies.then_some(obstacle));
        own.or(self.keeper).or(lasting.map(|blocked| &*blocked.why))
    }

    fn is_held(&self) -> bool {
        self.audited.recorded.holds.iter().any(|hold| self.matched.contains(hold))
    }

    /// The error names the type of what the field holds, never its value.
    fn dates(&self, time: &TimeField) -> Result<Dates, String> {
        let named = with_positions_named(self.document, &time.path);
        let document = named.as_deref().unwrap_or(self.document);
        time.read(document).ok_or_else(|| {
            let mut values = Vec::new();
            values_at(document, &time.path, &mut |value| values.push(value));
            let path = &time.path;
            let Some(value) = values.iter().find(|value| **value != RawBsonRef::Null) else {
                return format!("`{path}` is {}", if values.is_empty() { "missing" } else { "null" });
            };
            let formats = time.formats.iter().map(TimeFormat::name).collect::<Vec<_>>().join(" or ");
            let wanted = if time.is_date() { "a date".to_owned() } else { format!("a valid {formats} time") };
            let like = TimeFormat::NAMES.iter().find(|(_, format)| format.read(*value).is_some());
            let like = like.map(|(name, _)| format!(" (time_format = \"{name}\" would read it)")).unwrap_or_default();
            format!("`{path}` has the type {}, and is not {wanted}{like}", type_name(value.element_type()))
        })
    }
}
