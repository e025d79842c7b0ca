//! Sorts documents by their time value, with the reader that deletion uses.

use std::{collections::BTreeSet, fmt, iter::Sum, ops::Add};

use bson::{Bson, RawBsonRef, RawDocument, spec::ElementType};
use serde::{Deserialize, Serialize};

use super::{mistyped::Mistyped, position::with_positions_named, probe::Probe};
use crate::model::{Moment, may_name_position, values_at};

const EXAMPLES: usize = 3;
/// A document whose `_id` and time are larger than this makes no readable example.
const LARGEST_EXAMPLE_BYTES: usize = 512;

/// A number of documents. One that is not exact is a lower bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub count: u64,
    pub exact: bool,
}

impl Count {
    pub fn exactly(count: u64) -> Self {
        Self { count, exact: true }
    }
}

impl Default for Count {
    fn default() -> Self {
        Self::exactly(0)
    }
}

impl Add for Count {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { count: self.count + other.count, exact: self.exact && other.exact }
    }
}

impl Sum for Count {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), Add::add)
    }
}

/// `1,200`, or `1,200+` for a lower bound.
impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self.count.to_string();
        let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
        write!(f, "{}{}", groups.join(","), if self.exact { "" } else { "+" })
    }
}

/// Documents of one kind, with the `_id`s of a few.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub size: Count,
    pub examples: Vec<Bson>,
}

impl Group {
    pub fn is_empty(&self) -> bool {
        self.size.count == 0
    }

    fn add(&mut self, document: &RawDocument) {
        self.size.count += 1;
        if self.examples.len() < EXAMPLES && document.as_bytes().len() <= LARGEST_EXAMPLE_BYTES {
            self.examples.extend(document.get("_id").ok().flatten().and_then(|id| Bson::try_from(id).ok()));
        }
    }

    fn merge(&mut self, other: Self) {
        self.size = self.size + other.size;
        self.examples.extend(other.examples);
        self.examples.truncate(EXAMPLES);
    }
}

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
    pub(super) fn add(&mut self, probe: &Probe, document: &RawDocument) {
        let path = &probe.time.path;
        let named = may_name_position(path).then(|| with_positions_named(document, path)).flatten();
        self.is_at_position |= named.is_some();
        let document = named.as_deref().unwrap_or(document);
        let (mut stray_value, mut is_unset) = (None, false);
        let is_whole = values_at(document, &probe.time.path, &mut |value| {
            let is_absent = matches!(value, RawBsonRef::Null | RawBsonRef::Undefined);
            if stray_value.is_none() && !is_absent && probe.time.format.read(value).is_none() {
                if probe.placeholders.is_one(probe.time.format, value) {
                    is_unset = true;
                    return;
                }
                stray_value = Some(value);
            }
        });
        let stray = stray_value.map(|value| value.element_type()).or((!is_whole).then_some(ElementType::Array));
        let dates = probe.time.read(document);
        self.has_arrays |= dates.is_some() && is_or_lies_in_array(document, &probe.time.path);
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
                let mistyped = &mut self.mistyped;
                mistyped.group.add(document);
                *mistyped.types.entry(type_name(kind)).or_default() += 1;
                if let Some(value) = stray_value {
                    mistyped.classify(probe, value, is_or_lies_in_array(document, path));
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

pub fn type_name(kind: ElementType) -> &'static str {
    match kind {
        ElementType::Double => "double",
        ElementType::String => "string",
        ElementType::EmbeddedDocument => "object",
        ElementType::Array => "array",
        ElementType::Binary => "binData",
        ElementType::Undefined => "undefined",
        ElementType::ObjectId => "objectId",
        ElementType::Boolean => "bool",
        ElementType::DateTime => "date",
        ElementType::Null => "null",
        ElementType::RegularExpression => "regex",
        ElementType::DbPointer => "dbPointer",
        ElementType::JavaScriptCode => "javascript",
        ElementType::Symbol => "symbol",
        ElementType::JavaScriptCodeWithScope => "javascriptWithScope",
        ElementType::Int32 => "int",
        ElementType::Timestamp => "timestamp",
        ElementType::Int64 => "long",
        ElementType::Decimal128 => "decimal",
        ElementType::MaxKey => "maxKey",
        ElementType::MinKey => "minKey",
    }
}
