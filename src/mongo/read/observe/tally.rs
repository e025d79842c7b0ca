//! Sorts documents by their time value, with the reader that deletion uses.

use std::collections::{BTreeMap, BTreeSet};

use bson::{RawBsonRef, RawDocument, spec::ElementType};

use super::{count::Group, mistyped::Mistyped, position::with_positions_named, probe::Probe, recount::Recounted};
use crate::{
    model::{Moment, may_name_position, type_name, values_at},
    mongo::read::groups::GroupFlaw,
    policy::TenantDoubt,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TimeTally {
    pub overdue: Group,
    /// The time of the oldest overdue document.
    pub oldest: Option<Moment>,
    /// The field is absent, null or an empty array.
    pub missing: Group,
    pub mistyped: Mistyped,
    /// Dates that stand for "not set". Under TTL these are overdue as well.
    pub placeholder: Group,
    /// Times before [`Probe::floor`].
    pub too_early: Group,
    /// Times from [`Probe::horizon`] on.
    pub too_late: Group,
    /// The field is, or lies in, an array.
    pub has_arrays: bool,
    /// A number in the path is a position in an array.
    pub is_at_position: bool,
    /// In a capped collection, the time of the first dated document.
    pub next_dropped: Option<Moment>,
    /// Where the examples of `missing` do hold a time.
    pub other_time_paths: BTreeSet<String>,
    /// Not one document has the field.
    pub is_unused: bool,
    /// Under `retain_by` or `keep_last`, since when the longest has been overdue.
    pub due_since: Option<Moment>,
    /// Old documents whose tenant has no retention.
    pub tenant_doubts: BTreeMap<TenantDoubt, Group>,
    /// What keeps those two rules from working.
    pub group_flaw: Option<GroupFlaw>,
    /// The edit of the lookup that waits for approval.
    pub lookup_change: Option<String>,
    /// A query ran out of time.
    pub is_cut_short: bool,
    /// The search for overdue documents stopped at the limit, in an order that says nothing about the rest.
    pub is_sample: bool,
}

/// The groups that one query can count in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TallyPart {
    Overdue,
    Missing,
    Mistyped,
    Placeholder,
    TooEarly,
    TooLate,
}

impl TimeTally {
    pub fn replace_overdue(&mut self, Recounted { overdue, oldest, due_since, doubts }: Recounted) {
        self.is_sample = !overdue.size.exact;
        (self.overdue, self.oldest, self.due_since, self.tenant_doubts) = (overdue, oldest, due_since, doubts);
    }

    pub(super) fn add(&mut self, probe: &Probe, document: &RawDocument) {
        let path = &probe.time.path;
        let named = may_name_position(path).then(|| with_positions_named(document, path)).flatten();
        self.is_at_position |= named.is_some();
        let document = named.as_deref().unwrap_or(document);
        let (mut stray_value, mut is_unset) = (None, false);
        let mut visit = |value| {
            let is_absent = matches!(value, RawBsonRef::Null | RawBsonRef::Undefined);
            if stray_value.is_none() && !is_absent && probe.time.formats.read(value).is_none() {
                match probe.placeholders.is_one(probe.time.formats, value) {
                    true => is_unset = true,
                    false => stray_value = Some(value),
                }
            }
        };
        let pair = probe.time.pair_in(document).inspect(|pair| visit(*pair));
        let is_whole = pair.is_some() || values_at(document, path, &mut visit);
        let is_in_array = || pair.is_none() && is_or_lies_in_array(document, path);
        let stray = stray_value.map(|value| value.element_type()).or((!is_whole).then_some(ElementType::Array));
        let dates = probe.time.read(document);
        self.has_arrays |= dates.is_some() && is_in_array();
        let is_placeholder = match dates {
            Some(dates) if !probe.goes_by_latest => {
                (probe.floor..probe.cutoff).contains(&dates.earliest)
                    && probe.placeholders.range_of(dates.earliest).is_some()
            }
            _ => stray.is_none() && (is_unset || dates.is_some_and(|dates| probe.placeholders.covers(dates))),
        };
        if is_placeholder {
            self.placeholder.add(document);
            if probe.goes_by_latest {
                return;
            }
        }
        // TTL overlooks a stray value beside a date, while the daemon keeps such a document.
        match (dates, stray.filter(|_| dates.is_none() || probe.goes_by_latest)) {
            (_, Some(kind)) => {
                self.mistyped.group.add(document);
                *self.mistyped.types.entry(type_name(kind)).or_default() += 1;
                if let Some(value) = stray_value {
                    self.mistyped.classify(probe, value, is_in_array());
                }
            }
            (None, None) => self.missing.add(document),
            (Some(dates), None) => match if probe.goes_by_latest { dates.latest } else { dates.earliest } {
                at if at < probe.floor => self.too_early.add(document),
                at if at < probe.cutoff => {
                    self.overdue.add(document);
                    self.oldest = Some(self.oldest.map_or(at, |oldest| oldest.min(at)));
                }
                at if at >= probe.horizon => self.too_late.add(document),
                _ => {}
            },
        }
    }

    /// Takes over some parts of what one query found.
    pub(super) fn merge(&mut self, mut found: Self, parts: &[TallyPart], is_exact: bool) {
        self.has_arrays |= found.has_arrays;
        self.is_at_position |= found.is_at_position;
        self.is_cut_short |= found.is_cut_short;
        for part in parts {
            let mut group = std::mem::take(found.group(*part));
            group.size.exact = is_exact;
            self.group(*part).merge(group);
        }
        if parts.contains(&TallyPart::Overdue) {
            self.oldest = self.oldest.into_iter().chain(found.oldest).min();
        }
        if parts.contains(&TallyPart::Mistyped) {
            self.mistyped.merge(found.mistyped);
        }
    }

    fn group(&mut self, part: TallyPart) -> &mut Group {
        match part {
            TallyPart::Overdue => &mut self.overdue,
            TallyPart::Missing => &mut self.missing,
            TallyPart::Mistyped => &mut self.mistyped.group,
            TallyPart::Placeholder => &mut self.placeholder,
            TallyPart::TooEarly => &mut self.too_early,
            TallyPart::TooLate => &mut self.too_late,
        }
    }
}

fn is_or_lies_in_array(document: &RawDocument, path: &str) -> bool {
    let (key, rest) = path.split_once('.').unwrap_or((path, ""));
    match document.get(key) {
        Ok(Some(RawBsonRef::Array(_))) => true,
        Ok(Some(RawBsonRef::Document(inner))) if !rest.is_empty() => is_or_lies_in_array(inner, rest),
        _ => false,
    }
}
