//! Where a document keeps its time, and how to read it from raw BSON.

use std::{ops::Range, time::Duration};

use bson::{Bson, Document, RawBsonRef, RawDocument, doc, oid::ObjectId};
use serde::{Deserialize, Serialize};

use super::moment::{Moment, TimeRange};

/// Both cover 1973 to 5138 and share no value, so a number in the wrong unit is never taken for a time.
const EPOCH_SECONDS: Range<f64> = 1e8..1e11;
const EPOCH_MILLIS: Range<f64> = 1e11..1e14;
/// A time without an offset may be as late as UTC-12 makes it; a bare date lasts a day more.
const UNZONED_DOUBT: Duration = Duration::from_secs(36 * 3600);
/// A fraction can round to either side of a bound.
const ROUNDING: Duration = Duration::from_millis(1);
/// More than any offset, by which the order of ISO strings can differ from the order of their times.
const OFFSET_SLACK: Duration = Duration::from_secs(48 * 3600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeFormat {
    #[default]
    Date,
    Iso8601,
    EpochSeconds,
    EpochMillis,
    #[serde(rename = "objectid")]
    ObjectId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeField {
    pub path: String,
    pub format: TimeFormat,
}

/// The times that one document holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dates {
    /// What TTL goes by, and what the archive files the document under.
    pub earliest: Moment,
    /// What deletion goes by. [`Moment::MAX`] when a value beside the dates cannot be read.
    pub latest: Moment,
    /// One value only, so the document's place in the index is known.
    pub is_single: bool,
}

impl TimeFormat {
    pub const NAMES: [(&'static str, Self); 5] = [
        ("date", Self::Date),
        ("iso8601", Self::Iso8601),
        ("epoch_seconds", Self::EpochSeconds),
        ("epoch_millis", Self::EpochMillis),
        ("objectid", Self::ObjectId),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, format)| *format == self).map_or("", |(name, _)| name)
    }

    /// The earliest and latest instant that `value` can stand for.
    pub fn read(self, value: RawBsonRef<'_>) -> Option<(Moment, Moment)> {
        let exactly = |at: Moment| (at, at);
        match (self, value) {
            (Self::Date, RawBsonRef::DateTime(date)) => Some(exactly(date.into())),
            (Self::Iso8601, RawBsonRef::String(text)) => {
                // Only the extended form sorts by time, and only what sorts can be found.
                text.as_bytes().get(4).filter(|byte| **byte == b'-')?;
                let (at, is_zoned) = Moment::parse_iso(text)?;
                Some((at, if is_zoned { at } else { at + UNZONED_DOUBT }))
            }
            (Self::EpochSeconds, _) => epoch(value, EPOCH_SECONDS, 1000.0).map(exactly),
            (Self::EpochMillis, _) => epoch(value, EPOCH_MILLIS, 1.0).map(exactly),
            (Self::ObjectId, RawBsonRef::ObjectId(id)) => {
                let at = Moment::from(id.timestamp());
                Some((at, at + Duration::from_millis(999)))
            }
            _ => None,
        }
    }

    /// Stored values from the first up to the second include every time in the range, and may include a few more.
    pub fn bounds(self, TimeRange { from, to }: TimeRange) -> (Bson, Bson) {
        let numbers = |valid: Range<f64>, millis_each: f64| {
            let number = |at: Moment| Bson::Double((at.millis() as f64 / millis_each).clamp(valid.start, valid.end));
            (number(from - ROUNDING), number(to + ROUNDING))
        };
        let day = |at: Moment| {
            let at = at.clamp(Moment::from_millis(-62_167_219_200_000), Moment::from_millis(253_402_000_000_000));
            Bson::String(at.to_string().chars().take("0000-00-00".len()).collect())
        };
        let object_id = |at: Moment| {
            let seconds = u32::try_from(at.millis().div_euclid(1000).max(0)).unwrap_or(u32::MAX);
            Bson::ObjectId(ObjectId::from_parts(seconds, [0; 5], [0; 3]))
        };
        match self {
            Self::Date => (from.into(), to.into()),
            Self::Iso8601 => (day(from - OFFSET_SLACK), day(to + OFFSET_SLACK)),
            Self::EpochSeconds => numbers(EPOCH_SECONDS, 1000.0),
            Self::EpochMillis => numbers(EPOCH_MILLIS, 1.0),
            Self::ObjectId => (object_id(from), object_id(to + Duration::from_millis(999))),
        }
    }

    /// How far a later index entry's time can lie before an earlier one's.
    pub fn disorder(self) -> Duration {
        if self == Self::Iso8601 { OFFSET_SLACK } else { Duration::ZERO }
    }
}

/// The time that a number stands for, if it is `valid`.
pub(super) fn epoch(value: RawBsonRef<'_>, valid: Range<f64>, millis_each: f64) -> Option<Moment> {
    let number = match value {
        RawBsonRef::Int32(number) => f64::from(number),
        RawBsonRef::Int64(number) => number as f64,
        RawBsonRef::Double(number) => number,
        RawBsonRef::Decimal128(number) => number.to_string().parse().ok()?,
        _ => return None,
    };
    valid.contains(&number).then(|| Moment::from_millis((number * millis_each) as i64))
}

impl TimeField {
    pub fn date(path: &str) -> Self {
        Self { path: path.to_owned(), format: TimeFormat::Date }
    }

    /// `None` when the document holds no time in this format.
    pub fn read(&self, document: &RawDocument) -> Option<Dates> {
        let mut found: Option<(Moment, Moment)> = None;
        let (mut values, mut has_unreadable) = (0_usize, false);
        let is_whole = values_at(document, &self.path, &mut |value| {
            values += 1;
            match self.format.read(value) {
                Some((low, high)) => found = Some(found.map_or((low, high), |(a, b)| (a.min(low), b.max(high)))),
                None => has_unreadable |= value != RawBsonRef::Null,
            }
        });
        let (earliest, latest) = found?;
        let latest = if has_unreadable || !is_whole { Moment::MAX } else { latest };
        Some(Dates { earliest, latest, is_single: values == 1 && !lies_in_array(document, &self.path) })
    }

    /// A query for the documents that [`Self::read`] finds no time in, and possibly a few more.
    pub fn undated(&self) -> Document {
        // Strings in the right range can still be nonsense.
        const PLAUSIBLE_ISO: &str = r"^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])[T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-][01]\d:[0-5]\d)?$";
        let (low, high) = self.format.bounds(TimeRange::ALL);
        match self.format {
            TimeFormat::Iso8601 => doc! { &self.path: { "$not": { "$regex": PLAUSIBLE_ISO } } },
            TimeFormat::Date | TimeFormat::ObjectId => doc! { &self.path: { "$not": { "$gte": low } } },
            _ => doc! { "$or": [{ &self.path: { "$not": { "$gte": low } } }, { &self.path: { "$gte": high } }] },
        }
    }

    /// A query for every document with a time in `range`. It may match a few more: see [`TimeFormat::bounds`].
    pub fn within(&self, range: TimeRange) -> Document {
        let (low, high) = self.format.bounds(range);
        doc! { &self.path: { "$gte": low, "$lt": high } }
    }
}

/// It runs for each document, and on a short path a plain loop is cheaper than `split_once`.
pub fn first_key(path: &str) -> (&str, Option<&str>) {
    path.bytes().position(|byte| byte == b'.').map_or((path, None), |dot| (&path[..dot], Some(&path[dot + 1..])))
}

fn lies_in_array(document: &RawDocument, path: &str) -> bool {
    let (key, Some(rest)) = first_key(path) else { return false };
    document.get_document(key).ok().is_none_or(|inner| lies_in_array(inner, rest))
}

/// The server can take the `0` of `codes.0` as a position. [`values_at`], projections and pipelines take it as a name,
/// and find nothing.
pub fn may_name_position(path: &str) -> bool {
    path.split('.').skip(1).any(|part| part.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Visits what an index on the dotted `path` would hold: arrays are entered one level deep.
/// Returns false if part of the document could not be followed.
pub fn values_at<'a>(document: &'a RawDocument, path: &str, visit: &mut dyn FnMut(RawBsonRef<'a>)) -> bool {
    let (key, rest) = first_key(path);
    let mut step = |value: RawBsonRef<'a>| match (rest, value) {
        (None, value) => {
            visit(value);
            true
        }
        (Some(rest), RawBsonRef::Document(inner)) => values_at(inner, rest, visit),
        (Some(_), other) => other.as_array().is_none(),
    };
    match document.get(key) {
        Ok(Some(RawBsonRef::Array(array))) => {
            array.into_iter().filter(|element| !element.as_ref().is_ok_and(|element| step(*element))).count() == 0
        }
        Ok(Some(value)) => step(value),
        Ok(None) => true,
        Err(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use bson::{RawDocumentBuf, bson};

    use super::*;

    fn at(millis: i64) -> Moment {
        Moment::from_millis(millis)
    }

    fn read(path: &str, format: TimeFormat, value: Bson) -> Option<(Moment, Moment)> {
        let document = RawDocumentBuf::try_from(&doc! { "a": value }).unwrap();
        TimeField { path: path.into(), format }.read(&document).map(|dates| (dates.earliest, dates.latest))
    }

    #[test]
    fn arrays_give_their_earliest_and_latest() {
        let date = |path, value| read(path, TimeFormat::Date, value);
        assert_eq!(date("a", bson!([at(9), at(2), null])), Some((at(2), at(9))));
        assert_eq!(date("a.t", bson!([{ "t": [at(5)] }, { "x": 1 }, { "t": at(7) }])), Some((at(5), at(7))));
        assert_eq!(date("a", bson!([[at(1)]])), None);
        assert_eq!(date("a", bson!("2020-01-01T00:00:00Z")), None);
    }

    #[test]
    fn an_unreadable_value_beside_a_date_keeps_the_document() {
        let date = |path, value| read(path, TimeFormat::Date, value);
        assert_eq!(date("a", bson!([at(2), "2090-01-01"])), Some((at(2), Moment::MAX)));
        assert_eq!(date("a", bson!([at(2), [at(99)]])), Some((at(2), Moment::MAX)));
        assert_eq!(date("a.t", bson!([[{ "t": at(99) }], { "t": at(2) }])), Some((at(2), Moment::MAX)));
    }

    #[test]
    fn a_number_in_another_unit_is_no_time() {
        let new_year = at(1_577_836_800_000);
        assert_eq!(read("a", TimeFormat::EpochSeconds, bson!(1_577_836_800)), Some((new_year, new_year)));
        assert_eq!(read("a", TimeFormat::EpochMillis, bson!(1_577_836_800_000.0)), Some((new_year, new_year)));
        assert_eq!(read("a", TimeFormat::EpochMillis, bson!(1_577_836_800)), None);
        assert_eq!(read("a", TimeFormat::EpochSeconds, bson!(1_577_836_800_000_i64)), None);
        assert_eq!(read("a", TimeFormat::EpochSeconds, bson!(0)), None);
        assert_eq!(read("a", TimeFormat::EpochSeconds, bson!(f64::NAN)), None);
    }

    #[test]
    fn a_string_without_an_offset_is_deleted_by_its_latest_reading() {
        let new_year = at(1_577_836_800_000);
        let iso = |text: &str| read("a", TimeFormat::Iso8601, bson!(text));
        assert_eq!(iso("2019-12-31T19:00:00-05:00"), Some((new_year, new_year)));
        assert_eq!(iso("2020-01-01 00:00:00"), Some((new_year, new_year + UNZONED_DOUBT)));
        assert_eq!(iso("2020-13-01T00:00:00Z"), None);
        assert_eq!(iso("20200101"), None);
    }
}
