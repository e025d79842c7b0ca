//! Where a document keeps its time, and how to read it from raw BSON.

use bson::{Document, RawBsonRef, RawDocument, doc};
use serde::{Deserialize, Serialize};

use super::{
    moment::{Moment, TimeRange},
    time_format::{TimeFormat, TimeFormats, WIDEST_OFFSET_MINUTES, YEAR_9999},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeField {
    pub path: String,
    #[serde(rename = "format")]
    pub formats: TimeFormats,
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

impl TimeField {
    pub fn date(path: &str) -> Self {
        Self { path: path.to_owned(), formats: TimeFormats::DATE }
    }

    pub fn is_date(&self) -> bool {
        self.formats == TimeFormats::DATE
    }

    /// The same field, for the values that have one of its formats.
    pub fn narrowed(&self, format: TimeFormat) -> Self {
        Self { path: self.path.clone(), formats: format.into() }
    }

    /// .NET's `[ticks, offset]`, if that is what the field holds.
    pub fn pair_in<'a>(&self, document: &'a RawDocument) -> Option<RawBsonRef<'a>> {
        let mut keys = self.path.split('.');
        let pair = keys.try_fold(RawBsonRef::Document(document), |above, key| above.as_document()?.get(key).ok()?)?;
        pair.as_array().and(TimeFormat::DotnetTicks.read(pair)).map(|_| pair)
    }

    /// `None` when the document holds no time in these formats.
    pub fn read(&self, document: &RawDocument) -> Option<Dates> {
        if self.formats.includes(TimeFormat::DotnetTicks)
            && let Some((earliest, latest)) = self.pair_in(document).and_then(|pair| self.formats.read(pair))
        {
            return Some(Dates { earliest, latest, is_single: false });
        }
        let mut found: Option<(Moment, Moment)> = None;
        let (mut values, mut has_unreadable) = (0_usize, false);
        let is_whole = values_at(document, &self.path, &mut |value| {
            values += 1;
            // An index does not enter an array in an array.
            match self.formats.read(value).filter(|_| value.as_array().is_none()) {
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
        self.each("$and", |format| match (format, format.bounds(TimeRange::ALL)) {
            (TimeFormat::Iso8601, _) => doc! { &self.path: { "$not": { "$regex": PLAUSIBLE_ISO } } },
            (_, (low, _)) if format.counting().is_none() => doc! { &self.path: { "$not": { "$gte": low } } },
            (_, (low, high)) => {
                let never = YEAR_9999.map(|year| doc! { &self.path: { "$gte": year.start, "$lt": year.end } });
                let outside = [doc! { &self.path: { "$not": { "$gte": low } } }, doc! { &self.path: { "$gte": high } }];
                doc! { "$or": outside.into_iter().chain(never).collect::<Vec<_>>() }
            }
        })
    }

    /// A query for every document with a time in `range`. It may match a few more: see [`TimeFormat::bounds`].
    pub fn within(&self, range: TimeRange) -> Document {
        self.each("$or", |format| {
            let (low, high) = format.bounds(range);
            // On a time series the server adds a bucket's span to each bound, which overflows at the ends of time.
            let bounds = match (low == Moment::MIN.into(), high == Moment::MAX.into()) {
                (true, true) => doc! { "$type": "date" },
                (true, false) => doc! { "$lt": &high },
                (false, true) => doc! { "$gte": low },
                (false, false) => doc! { "$gte": low, "$lt": &high },
            };
            let mut query = doc! { &self.path: bounds };
            // The offset in `[ticks, offset]` is below any upper bound.
            if format.counting().is_some() {
                let [ticks, offset] = [0, 1].map(|position| format!("{}.{position}", self.path));
                query.insert("$nor", vec![doc! { ticks: { "$gte": high }, offset: { "$lte": WIDEST_OFFSET_MINUTES } }]);
            }
            query
        })
    }

    fn each(&self, operator: &str, query: impl Fn(TimeFormat) -> Document) -> Document {
        match self.formats.only() {
            Some(format) => query(format),
            None => doc! { operator: self.formats.iter().map(query).collect::<Vec<_>>() },
        }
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
    use std::time::Duration;

    use bson::{Bson, RawDocumentBuf, bson};

    use super::*;

    fn at(millis: i64) -> Moment {
        Moment::from_millis(millis)
    }

    fn read(path: &str, format: TimeFormat, value: Bson) -> Option<(Moment, Moment)> {
        let document = RawDocumentBuf::try_from(&doc! { "a": value }).unwrap();
        TimeField { path: path.into(), formats: format.into() }
            .read(&document)
            .map(|dates| (dates.earliest, dates.latest))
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
    fn ticks_are_those_of_the_local_clock_where_an_offset_is_given() {
        let (new_year, ticks) = (at(1_577_836_800_000), 637_134_336_000_000_000_i64);
        let read = |value| read("a", TimeFormat::DotnetTicks, value);
        assert_eq!(read(bson!(ticks)), Some((new_year, new_year)));
        assert_eq!(read(bson!([ticks - 180_000_000_000, -300])), Some((new_year, new_year)));
        assert_eq!(read(bson!([ticks, 900])), Some((new_year, Moment::MAX)));
        assert_eq!(read(bson!([[ticks, 0]])), None);
    }

    #[test]
    fn a_string_without_an_offset_is_deleted_by_its_latest_reading() {
        let new_year = at(1_577_836_800_000);
        let iso = |text: &str| read("a", TimeFormat::Iso8601, bson!(text));
        assert_eq!(iso("2019-12-31T19:00:00-05:00"), Some((new_year, new_year)));
        assert_eq!(iso("2020-01-01 00:00:00"), Some((new_year, new_year + Duration::from_hours(36))));
        assert_eq!(iso("2020-13-01T00:00:00Z"), None);
        assert_eq!(iso("20200101"), None);
    }
}
