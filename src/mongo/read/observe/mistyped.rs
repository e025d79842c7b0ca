//! What the values of a wrong type look like, and whether the server converts samples of them rightly.

use std::{collections::BTreeMap, time::Duration};

use bson::{Bson, Document, RawBsonRef, doc};

use super::{
    conversion::{Conversion, ConversionDoubt, has_digits_of_a_date},
    count::Group,
    encoding::Encoding,
    probe::{Probe, ProbeTarget},
};
use crate::{
    model::{Moment, Placeholders, TimeFormat, type_name},
    mongo::connect::Mongo,
};

/// Where more than one value in so many is in doubt, the others may look like times by chance.
const MOST_DOUBTFUL_SHARE: u64 = 10;
/// The names in subdocuments can be data, and have no end.
const MOST_ENCODINGS: usize = 12;
const LONGEST_SAMPLE_BYTES: usize = 128;
/// A fraction of a millisecond can round either way.
const ROUNDING_MILLIS: u64 = 1;

/// Documents whose time field holds something other than a time in the expected format.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mistyped {
    pub group: Group,
    /// By the name that `$type` gives.
    pub types: BTreeMap<&'static str, u64>,
    /// How many would be valid in each other format, and are not implausible in it.
    pub formats: BTreeMap<TimeFormat, u64>,
    /// Those whose time is certain, by their format and how they are written.
    pub convertible: BTreeMap<TimeFormat, BTreeMap<String, Alike>>,
    /// Those that are times in none of the formats.
    pub encodings: BTreeMap<Encoding, u64>,
    pub doubts: BTreeMap<ConversionDoubt, u64>,
    /// No update of many documents can change the field.
    pub is_in_shard_key: bool,
    /// How many would be valid in each other format, and are implausible in it.
    implausible: BTreeMap<TimeFormat, u64>,
}

/// Values that are written in the same way.
#[derive(Clone, Debug, PartialEq)]
pub struct Alike {
    pub count: u64,
    /// How many would be past the cutoff as dates.
    pub due: u64,
    pub earliest: (Moment, Bson),
    pub latest: (Moment, Bson),
}

impl Mistyped {
    pub(super) fn classify(&mut self, probe: &Probe, value: RawBsonRef<'_>, is_in_array: bool) {
        let read = |(_, format): &(&str, TimeFormat)| Some((*format, Conversion::new(*format, probe.now).read(value)?));
        let Some((format, reading)) = TimeFormat::NAMES.iter().find_map(read) else {
            if has_digits_of_a_date(value) {
                self.doubt(ConversionDoubt::DigitsOfADate, 1);
            }
            for encoding in Encoding::of(value, probe.now) {
                if self.encodings.len() < MOST_ENCODINGS || self.encodings.contains_key(&encoding) {
                    *self.encodings.entry(encoding).or_default() += 1;
                }
            }
            return;
        };
        // No fix converts a placeholder, which TTL would then remove.
        if Placeholders::Undated.is_one(format, value) {
            return;
        }
        let is_implausible = matches!(reading, Err(ConversionDoubt::Implausible | ConversionDoubt::DigitsOfADate));
        *(if is_implausible { &mut self.implausible } else { &mut self.formats }).entry(format).or_default() += 1;
        let sample = Bson::try_from(value).ok().filter(|_| value.as_str().map_or(0, str::len) <= LONGEST_SAMPLE_BYTES);
        match (reading, sample) {
            (Err(doubt), _) => self.doubt(doubt, 1),
            _ if format == TimeFormat::Date => {}
            _ if is_in_array => self.doubt(ConversionDoubt::InArray, 1),
            (Ok(_), None) => self.doubt(ConversionDoubt::NotRead, 1),
            (Ok(at), Some(sample)) => {
                let (due, sample) = (u64::from(at < probe.cutoff), (at, sample));
                self.join(format, notation(value), Alike { count: 1, due, earliest: sample.clone(), latest: sample });
            }
        }
    }

    /// Takes over all but the group.
    pub(super) fn merge(&mut self, found: Self) {
        fn add<K: Ord>(to: &mut BTreeMap<K, u64>, counts: BTreeMap<K, u64>) {
            counts.into_iter().for_each(|(key, count)| *to.entry(key).or_default() += count);
        }
        add(&mut self.types, found.types);
        add(&mut self.formats, found.formats);
        add(&mut self.encodings, found.encodings);
        add(&mut self.doubts, found.doubts);
        add(&mut self.implausible, found.implausible);
        for (format, notations) in found.convertible {
            notations.into_iter().for_each(|(notation, alike)| self.join(format, notation, alike));
        }
    }

    fn doubt(&mut self, doubt: ConversionDoubt, count: u64) {
        *self.doubts.entry(doubt).or_default() += count;
    }

    fn join(&mut self, format: TimeFormat, notation: String, more: Alike) {
        let empty = || Alike { count: 0, due: 0, ..more.clone() };
        let alike = self.convertible.entry(format).or_default().entry(notation).or_insert_with(empty);
        alike.count += more.count;
        alike.due += more.due;
        if more.earliest.0 < alike.earliest.0 {
            alike.earliest = more.earliest;
        }
        if more.latest.0 > alike.latest.0 {
            alike.latest = more.latest;
        }
    }

    fn withhold(&mut self, format: TimeFormat, doubt: ConversionDoubt) {
        for alike in self.convertible.remove(&format).unwrap_or_default().values() {
            self.doubt(doubt, alike.count);
        }
    }

    /// Leaves as convertible only what the server's own run of the update turns into the right times.
    pub(super) async fn try_conversions(&mut self, mongo: &Mongo, on: ProbeTarget<'_>, probe: &Probe, limit: Duration) {
        for (format, implausible) in self.implausible.clone() {
            let all = implausible + self.formats.get(&format).unwrap_or(&0);
            if format != TimeFormat::Iso8601 && implausible * MOST_DOUBTFUL_SHARE > all {
                self.formats.remove(&format);
                self.withhold(format, ConversionDoubt::AmongDoubtful);
            }
        }
        if !probe.time.is_date() || self.convertible.is_empty() {
            return;
        }
        let namespace = &on.collection.namespace;
        // If the key is unknown, the worst is that the server refuses the update.
        self.is_in_shard_key =
            on.is_sharded && mongo.shard_key(namespace).await.is_ok_and(|key| key.contains(&probe.time.path));
        for (format, notations) in self.convertible.clone() {
            match mongo.aggregate(namespace, &trial(Conversion::new(format, probe.now), &notations), limit).await {
                Ok(dates) => self.settle(format, &dates),
                Err(_) => self.withhold(format, ConversionDoubt::NotTried),
            }
        }
    }

    /// `dates` is what the server made of the samples, by notation. It lacks those that it left as they were.
    fn settle(&mut self, format: TimeFormat, dates: &[Document]) {
        let Some(notations) = self.convertible.get_mut(&format) else { return };
        let is_right = |row: &Document| match (row.get_datetime("value"), row.get_datetime("meant")) {
            (Ok(read), Ok(meant)) => read.timestamp_millis().abs_diff(meant.timestamp_millis()) <= ROUNDING_MILLIS,
            _ => false,
        };
        let is_read = |notation: &str| dates.iter().any(|row| row.get_str("notation").is_ok_and(|its| its == notation));
        if dates.is_empty() || !dates.iter().all(is_right) {
            return self.withhold(format, ConversionDoubt::NotRead);
        }
        let unread: Vec<_> = notations.extract_if(.., |notation, _| !is_read(notation)).collect();
        unread.iter().for_each(|(_, alike)| self.doubt(ConversionDoubt::NotRead, alike.count));
    }
}

/// The same for values that differ only in their digits, their sign or the name of their zone.
fn notation(value: RawBsonRef<'_>) -> String {
    let Some(text) = value.as_str() else { return type_name(value.element_type()).into() };
    let up_to_zone = text.split_inclusive('[').next().unwrap_or_default();
    up_to_zone.replace(|c: char| c.is_ascii_digit(), "0").replace('+', "-")
}

/// A pipeline that runs the update on the samples. They travel as a literal, so it reads one document and writes none.
fn trial(conversion: Conversion, notations: &BTreeMap<String, Alike>) -> [Document; 7] {
    let mut samples = Vec::new();
    for (notation, alike) in notations {
        let ends = [&alike.earliest, &alike.latest];
        samples.extend(ends.map(|(at, value)| doc! { "notation": notation, "meant": *at, "value": value }));
    }
    let (filter, set) = conversion.update("value");
    [
        doc! { "$limit": 1 },
        doc! { "$project": { "samples": { "$literal": samples } } },
        doc! { "$unwind": "$samples" },
        doc! { "$replaceWith": "$samples" },
        doc! { "$match": filter },
        set,
        doc! { "$match": { "value": { "$type": "date" } } },
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_sample_that_the_server_misreads_withholds_its_whole_format() {
        let (at, format) = (Moment::from_millis(1_700_000_000_000), TimeFormat::Iso8601);
        let settled = |other: Moment| {
            let mut mistyped = Mistyped::default();
            for notation in ["a", "b", "left"] {
                let alike = Alike { count: 2, due: 0, earliest: (at, Bson::Null), latest: (at, Bson::Null) };
                mistyped.join(format, notation.into(), alike);
            }
            let row = |notation, value: Moment| doc! { "notation": notation, "meant": at, "value": value };
            mistyped.settle(format, &[row("a", at), row("b", other)]);
            (mistyped.convertible.get(&format).map(BTreeMap::len), mistyped.doubts[&ConversionDoubt::NotRead])
        };
        assert_eq!(settled(at), (Some(2), 2));
        assert_eq!(settled(at - Duration::from_secs(3600)), (None, 6));
    }
}
