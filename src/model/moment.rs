//! Points and ranges in time, over the whole range of a BSON date.

use std::{fmt, ops, str::FromStr, time::Duration};

use jiff::{Timestamp, civil, fmt::temporal::Pieces, tz::Offset};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Milliseconds since 1970. Arithmetic saturates, since documents hold the extremes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(i64);

#[derive(Debug, thiserror::Error)]
#[error("not a time; write a date such as 2026-01-31 or a time such as 2026-01-31T12:00:00Z")]
pub struct BadMoment;

impl Moment {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    pub const fn millis(self) -> i64 {
        self.0
    }

    /// The host's clock. Cutoffs come from the server's.
    pub fn host_now() -> Self {
        bson::DateTime::now().into()
    }

    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }

    /// The next millisecond, which turns an inclusive bound into an exclusive one.
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// `None` outside the years -9999 to 9999.
    pub fn timestamp(self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.0).ok()
    }

    /// Reads ISO 8601, and says whether the text named its offset. Without one it is read as UTC.
    pub fn parse_iso(text: &str) -> Option<(Self, bool)> {
        let pieces = Pieces::parse(text).ok()?;
        let time = pieces.time().unwrap_or(civil::Time::midnight());
        let offset = pieces.to_numeric_offset();
        let local = civil::DateTime::from_parts(pieces.date(), time);
        let instant = offset.unwrap_or(Offset::UTC).to_timestamp(local).ok()?;
        Some((Self(instant.as_millisecond()), offset.is_some()))
    }
}

fn whole_millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

impl ops::Add<Duration> for Moment {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(whole_millis(duration)))
    }
}

impl ops::Sub<Duration> for Moment {
    type Output = Self;
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(whole_millis(duration)))
    }
}

impl From<bson::DateTime> for Moment {
    fn from(date: bson::DateTime) -> Self {
        Self(date.timestamp_millis())
    }
}

impl From<Moment> for bson::Bson {
    fn from(moment: Moment) -> Self {
        Self::DateTime(bson::DateTime::from_millis(moment.0))
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.timestamp() {
            Some(timestamp) => write!(f, "{timestamp}"),
            None => write!(f, "{}ms", self.0),
        }
    }
}

impl FromStr for Moment {
    type Err = BadMoment;
    fn from_str(text: &str) -> Result<Self, BadMoment> {
        let text = text.trim();
        match text.strip_suffix("ms") {
            Some(millis) => millis.parse().map(Self).map_err(|_| BadMoment),
            None => match Self::parse_iso(text) {
                // A zone's name in brackets is not looked up, and the time must not pass for UTC.
                Some((at, has_offset)) if has_offset || !text.contains('[') => Ok(at),
                _ => Err(BadMoment),
            },
        }
    }
}

/// Stored as its display form, which reads well and round-trips every value.
impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(serde::de::Error::custom)
    }
}

/// From `from` up to, but not including, `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TimeRange {
    pub from: Moment,
    pub to: Moment,
}

impl TimeRange {
    pub const ALL: Self = Self::before(Moment::MAX);

    pub const fn before(to: Moment) -> Self {
        Self { from: Moment::MIN, to }
    }

    /// The smallest range that holds every one of `moments`.
    pub fn spanning(moments: impl IntoIterator<Item = Moment>) -> Option<Self> {
        moments.into_iter().map(|at| Self { from: at, to: at.next() }).reduce(Self::joined)
    }

    pub fn joined(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    pub fn is_empty(self) -> bool {
        self.from >= self.to
    }

    pub fn contains(self, at: Moment) -> bool {
        self.from <= at && at < self.to
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from < other.to && other.from < self.to
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_moment_survives_being_written() {
        for millis in [i64::MIN, -377_705_023_201_000, -70_000_000_000_001, -1, 0, 1_700_000_000_123, i64::MAX] {
            let moment = Moment::from_millis(millis);
            assert_eq!(moment.to_string().parse::<Moment>().unwrap(), moment);
        }
    }

    #[test]
    fn offsets_are_honoured_and_a_bare_date_is_utc() {
        let midnight: Moment = "2020-01-01".parse().unwrap();
        assert_eq!(midnight.millis(), 1_577_836_800_000);
        assert_eq!("2020-01-01T05:30:00+05:30".parse::<Moment>().unwrap(), midnight);
        assert!("01/02/2020".parse::<Moment>().is_err());
        assert!("2020-01-01T01:00[Europe/Berlin]".parse::<Moment>().is_err());
    }
}
