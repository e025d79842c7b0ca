//! The names of folders and files. A batch's name holds its order and bounds, so that a listing can stand in for
//! reading manifests.

use std::fmt;

use jiff::{Timestamp, tz::Offset};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::Digest;
use crate::model::{Moment, Namespace, TimeRange};

/// The time under which documents without one are filed.
pub const UNDATED: Moment = Moment::from_millis(i64::MAX - 1);
/// It follows the suffix of a data file that is encrypted.
pub const AGE_SUFFIX: &str = ".age";
pub const DATA_SUFFIXES: [&str; 2] = [".bson.zst", ".parquet"];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
/// File systems allow 255 bytes in a name.
const LONGEST_FOLDER: usize = 200;

pub fn collection_folder(namespace: &Namespace) -> String {
    format!("{}/{}", escape(&namespace.database), escape(&namespace.collection))
}

fn escape(name: &str) -> String {
    let mut escaped = utf8_percent_encode(name, ESCAPED).to_string();
    if escaped.starts_with('.') {
        escaped.replace_range(..1, "%2E");
    }
    if escaped.len() > LONGEST_FOLDER {
        escaped.truncate(LONGEST_FOLDER - 33);
        escaped = format!("{escaped}+{:032x}", Digest::of(name.as_bytes()).short());
    }
    escaped
}

/// A time folder. No batch crosses one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Partition {
    Month { year: i16, month: i8 },
    Undated,
}

impl Partition {
    pub fn of(time: Moment) -> Self {
        if time >= UNDATED {
            return Self::Undated;
        }
        let extreme = if time.millis() < 0 { Timestamp::MIN } else { Timestamp::MAX };
        let date = Offset::UTC.to_datetime(time.timestamp().unwrap_or(extreme));
        Self::Month { year: date.year(), month: date.month() }
    }

    pub fn folder(self) -> String {
        match self {
            Self::Month { year, month } => format!("year={year:04}/month={month:02}"),
            Self::Undated => "undated".into(),
        }
    }
}

/// A batch's place in the order that defines "newest".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BatchId {
    pub epoch: u64,
    pub sequence: u64,
}

impl BatchId {
    /// It comes after the batches of every lease that began before `time`.
    pub fn at(time: Moment) -> Self {
        Self { epoch: time.millis().try_into().unwrap_or(0), sequence: 0 }
    }

    pub fn leased_at(self) -> Moment {
        Moment::from_millis(self.epoch.try_into().unwrap_or(i64::MAX))
    }

    pub(in crate::archive) fn parse(text: &str) -> Option<Self> {
        let (epoch, sequence) = text.split_once('-')?;
        Some(Self { epoch: epoch.parse().ok()?, sequence: sequence.parse().ok()? })
    }
}

impl fmt::Display for BatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:013}-{:06}", self.epoch, self.sequence)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BatchName {
    pub id: BatchId,
    /// Zero until an erase rewrites the batch. The highest that has a manifest counts.
    pub revision: u64,
    pub range: TimeRange,
}

impl BatchName {
    pub fn partition(&self) -> Partition {
        Partition::of(self.range.from)
    }

    pub(in crate::archive) fn stem(&self) -> String {
        format!("{}_{}_{}_{}", self.id, self.revision, self.range.from.millis(), self.range.to.millis())
    }

    pub(in crate::archive) fn from_stem(stem: &str) -> Option<Self> {
        let [id, revision, from, to] = *stem.split('_').collect::<Vec<_>>() else { return None };
        let moment = |millis: &str| millis.parse().ok().map(Moment::from_millis);
        let range = TimeRange { from: moment(from)?, to: moment(to)? };
        let name = Self { id: BatchId::parse(id)?, revision: revision.parse().ok()?, range };
        (name.stem() == stem).then_some(name)
    }

    /// Query engines skip files that start with an underscore.
    pub(in crate::archive) fn manifest_file(&self) -> String {
        format!("_{}.json", self.stem())
    }

    pub(in crate::archive) fn from_manifest_file(file: &str) -> Option<Self> {
        Self::from_stem(file.strip_prefix('_')?.strip_suffix(".json")?)
    }

    pub(in crate::archive) fn data_file(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.stem())
    }

    pub(in crate::archive) fn from_data_file(file: &str) -> Option<Self> {
        let file = file.strip_suffix(AGE_SUFFIX).unwrap_or(file);
        Self::from_stem(DATA_SUFFIXES.iter().find_map(|suffix| file.strip_suffix(suffix))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_from_the_database_stay_in_their_folder() {
        let folder = |name: &str| collection_folder(&Namespace::new("db", name));
        assert_eq!(folder("audit_events.2020"), "db/audit_events.2020");
        assert_eq!(folder("../a/b"), "db/%2E.%2Fa%2Fb");
        assert_ne!(folder("a/b"), folder("a%2Fb"));
        let (long, longer) = (folder(&"ü".repeat(100)), folder(&"ü".repeat(101)));
        assert!(long != longer && long.len() <= 3 + LONGEST_FOLDER);
    }

    #[test]
    fn a_name_tells_order_and_bounds() {
        let range = TimeRange { from: Moment::MIN, to: Moment::from_millis(-5) };
        let name = BatchName { id: BatchId { epoch: 7, sequence: 1_234_567 }, revision: 0, range };
        assert_eq!(BatchName::from_manifest_file(&name.manifest_file()), Some(name));
        assert_eq!(name.partition().folder(), "year=-9999/month=01");
        assert_eq!(BatchName::from_manifest_file("_notes.json"), None);
    }
}
