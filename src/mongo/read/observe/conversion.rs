//! The update that turns times of another format into dates, and which values it must leave alone.

use bson::{Bson, Document, RawBsonRef, bson, doc};
use jiff::{civil, tz::Offset};

use crate::model::{Moment, TimeFormat, TimeRange, WIDEST_OFFSET_MINUTES, all_of};

/// 2001-09-09. Smaller numbers more often count from another year than 1970, or are no times at all.
const FIRST_COUNTED: Moment = Moment::from_millis(1_000_000_000_000);
const TICKS_PER_MINUTE: i64 = 600_000_000;
/// How many whole years ahead a number may lie, as that of an expiry does.
const YEARS_AHEAD: i16 = 10;
/// Only what every supported server reads rightly, once a comma is a point and a zone's name is cut off.
const ZONED_TEXT: &str = concat!(
    r"^[2-9][0-9]{3}-[0-9]{2}-[0-9]{2}[T ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.,][0-9]{1,9})?)?",
    r"(Z|[+-](0[0-9]|1[0-4])(:?[0-5][0-9])?)(\[[!-~]{1,64}\])?$",
);
/// Such as 2026122913, the only digits of a date that are also plausible as a count since 1970.
const DIGITS_OF_AN_HOUR: &str = "^20[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])([01][0-9]|2[0-3])$";

/// Why a value that may be a time is not converted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConversionDoubt {
    NoZone,
    /// Such as 20261229 or 202612291321.
    DigitsOfADate,
    Implausible,
    /// Too many other values of its format are in doubt.
    AmongDoubtful,
    InArray,
    /// The server does not read it, or reads samples as other times than we do.
    NotRead,
    /// The server could not be asked.
    NotTried,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conversion {
    pub format: TimeFormat,
    /// What a number or an ObjectId must come to. Text says for itself that it is a time.
    plausible: TimeRange,
}

impl Conversion {
    /// The bounds move once a year, so that a fix stays the same from one audit to the next.
    pub fn new(format: TimeFormat, now: Moment) -> Self {
        let ahead = if format == TimeFormat::ObjectId { 1 } else { YEARS_AHEAD };
        let end = now.timestamp().and_then(|now| {
            let new_year = civil::Date::new(Offset::UTC.to_datetime(now).year() + ahead + 1, 1, 1).ok()?;
            Offset::UTC.to_timestamp(new_year.into()).ok()
        });
        let to = end.map_or(now, |end| Moment::from_millis(end.as_millisecond()));
        Self { format, plausible: TimeRange { from: FIRST_COUNTED, to } }
    }

    /// The time that `value` certainly stands for. `None` if it is not of this format.
    pub(super) fn read(self, value: RawBsonRef<'_>) -> Option<Result<Moment, ConversionDoubt>> {
        let (earliest, latest) = self.format.read(value)?;
        Some(match value.as_str() {
            Some(text) if text < "2" => Err(ConversionDoubt::Implausible),
            Some(_) if earliest != latest => Err(ConversionDoubt::NoZone),
            None if has_digits_of_a_date(value) => Err(ConversionDoubt::DigitsOfADate),
            None if !self.plausible.contains(earliest) => Err(ConversionDoubt::Implausible),
            _ => Ok(earliest),
        })
    }

    /// The filter and the pipeline of the update. Each document is judged by itself, since the audit may not have seen it.
    pub fn update(self, path: &str) -> (Document, Document) {
        let value = Bson::from(format!("${path}"));
        let TimeRange { from, to } = self.plausible;
        let between =
            self.format.counting().map(|each| doc! { "$gte": each.number_at(from), "$lt": each.number_at(to) });
        let between = between.unwrap_or_default();
        let in_millis =
            |number: Bson, per_milli: i32| bson!({ "$toLong": { "$floor": { "$divide": [number, per_milli] } } });
        let (condition, date) = match self.format {
            TimeFormat::Date => (doc! { "$type": "date" }, value.clone()),
            TimeFormat::Iso8601 => {
                let bare = doc! { "$first": { "$split": [&value, "["] } };
                let input = doc! { "$replaceOne": { "input": bare, "find": ",", "replacement": "." } };
                let date = bson!({ "$convert": { "input": input, "to": "date", "onError": &value } });
                (doc! { "$type": "string", "$regex": ZONED_TEXT }, date)
            }
            TimeFormat::EpochSeconds => {
                let digits = doc! { "$toString": { "$toLong": &value } };
                let is_doubtful = doc! { "$regexMatch": { "input": digits, "regex": DIGITS_OF_AN_HOUR } };
                let date = doc! { "$toDate": { "$toLong": { "$multiply": [&value, 1000] } } };
                (between.clone(), bson!({ "$cond": [is_doubtful, &value, date] }))
            }
            TimeFormat::EpochMillis => (between.clone(), bson!({ "$toDate": { "$toLong": &value } })),
            TimeFormat::EpochMicros => (between.clone(), bson!({ "$toDate": in_millis(value.clone(), 1000) })),
            TimeFormat::EpochNanos => (between.clone(), bson!({ "$toDate": in_millis(value.clone(), 1_000_000) })),
            TimeFormat::DotnetTicks => {
                let utc = doc! { "$subtract": [{ "$first": &value }, { "$multiply": [{ "$last": &value }, TICKS_PER_MINUTE] }] };
                let ticks = bson!({ "$cond": [{ "$isArray": &value }, utc, &value] });
                let zero = self.format.counting().map(|each| each.zero.millis());
                (between.clone(), bson!({ "$toDate": { "$add": [in_millis(ticks, 10_000), zero] } }))
            }
            TimeFormat::ObjectId | TimeFormat::Timestamp => {
                let (low, high) = self.format.bounds(self.plausible);
                (doc! { "$gte": low, "$lt": high }, bson!({ "$toDate": &value }))
            }
        };
        let mut filter = only_if_single(path, condition);
        if self.format == TimeFormat::DotnetTicks {
            let offsets = doc! { "$gte": -WIDEST_OFFSET_MINUTES, "$lte": WIDEST_OFFSET_MINUTES };
            let pair = doc! { path: { "$size": 2 }, format!("{path}.0"): between, format!("{path}.1"): offsets };
            let is_plain =
                doc! { "$expr": { "$isNumber": { "$first": { "$cond": [{ "$isArray": &value }, &value, []] } } } };
            filter = doc! { "$or": [filter, all_of([pair, is_plain])] };
        }
        (filter, doc! { "$set": { path: date } })
    }
}

/// Matches a value that meets `condition`, and neither is an array nor lies in one.
pub(super) fn only_if_single(path: &str, mut condition: Document) -> Document {
    let mut filter = Document::new();
    if path.contains('.') {
        filter.insert("$expr", doc! { "$not": { "$isArray": format!("${path}") } });
    } else {
        condition.insert("$not", doc! { "$type": "array" });
    }
    filter.insert(path, condition);
    filter
}

/// Whether a number spells a day, with or without an hour, minutes, seconds and milliseconds.
pub(super) fn has_digits_of_a_date(value: RawBsonRef<'_>) -> bool {
    let digits = match value {
        RawBsonRef::Int32(number) => number.to_string(),
        RawBsonRef::Int64(number) => number.to_string(),
        RawBsonRef::Double(number) => number.to_string(),
        RawBsonRef::Decimal128(number) => number.to_string(),
        _ => return false,
    };
    let whole = digits.split('.').next().unwrap_or_default();
    let pairs = [20..=20, 0..=99, 1..=12, 1..=31, 0..=23, 0..=59, 0..=59];
    let fits = |(position, range): (usize, &std::ops::RangeInclusive<u8>)| {
        whole.get(2 * position..2 * position + 2).is_none_or(|pair| pair.parse().is_ok_and(|n| range.contains(&n)))
    };
    [8, 10, 12, 14, 17].contains(&whole.len()) && pairs.iter().enumerate().all(fits)
}
