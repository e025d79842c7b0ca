//! The ways in which drivers store a time. No value is a time in two of them.

use std::{fmt, ops::Range, time::Duration};

use bson::{Bson, RawBsonRef, Timestamp, oid::ObjectId};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::moment::{Moment, TimeRange};

/// A time without an offset may be as late as UTC-12 makes it; a bare date lasts a day more.
const UNZONED_DOUBT: Duration = Duration::from_secs(36 * 3600);
/// A fraction can round to either side of a bound.
const ROUNDING: Duration = Duration::from_millis(1);
const REST_OF_A_SECOND: Duration = Duration::from_millis(999);
/// More than any offset, by which the order of ISO strings can differ from the order of their times.
const OFFSET_SLACK: Duration = Duration::from_secs(48 * 3600);
/// That of .NET's `DateTimeOffset`, whose ticks are those of the local clock.
pub const WIDEST_OFFSET_MINUTES: i64 = 14 * 60;
const WIDEST_OFFSET: Duration = Duration::from_secs(WIDEST_OFFSET_MINUTES as u64 * 60);

/// It stands for "never". In seconds and in milliseconds, it would pass for January 1978 in the next finer unit,
/// and in ticks for nanoseconds.
pub(super) const YEAR_9999: [Range<f64>; 3] =
    [2.533_707e11..2.534_024e11, 2.533_707e14..2.534_024e14, 3.155_37e18..3.155_38e18];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeFormat {
    #[default]
    Date,
    Iso8601,
    EpochSeconds,
    EpochMillis,
    EpochMicros,
    DotnetTicks,
    EpochNanos,
    #[serde(rename = "objectid")]
    ObjectId,
    Timestamp,
}

/// How a number counts time.
pub struct Counting {
    /// No two formats share a value, so a number in the wrong unit is never taken for a time.
    valid: Range<f64>,
    pub nanos_each: i64,
    /// The time at which it is 0.
    pub zero: Moment,
}

impl Counting {
    /// Whether the number is valid or not.
    pub(super) fn time_of(&self, value: RawBsonRef<'_>) -> Option<Moment> {
        let millis = match value.as_i64() {
            Some(whole) => (i128::from(whole) * i128::from(self.nanos_each)).div_euclid(1_000_000).try_into().ok()?,
            None => (number_in(value).filter(|n| n.is_finite())? * (self.nanos_each as f64 / 1e6)).floor() as i64,
        };
        Some(Moment::from_millis(millis.saturating_add(self.zero.millis())))
    }

    fn read(&self, value: RawBsonRef<'_>) -> Option<Moment> {
        let is_time = |number| self.valid.contains(&number) && !YEAR_9999.iter().any(|year| year.contains(&number));
        self.time_of(value).filter(|_| number_in(value).is_some_and(is_time))
    }

    /// The nearest valid number.
    pub fn number_at(&self, at: Moment) -> f64 {
        let millis = at.millis() as f64 - self.zero.millis() as f64;
        (millis / (self.nanos_each as f64 / 1e6)).clamp(self.valid.start, self.valid.end)
    }
}

pub fn number_in(value: RawBsonRef<'_>) -> Option<f64> {
    match value {
        RawBsonRef::Int32(number) => Some(number.into()),
        RawBsonRef::Int64(number) => Some(number as f64),
        RawBsonRef::Double(number) => Some(number),
        RawBsonRef::Decimal128(number) => number.to_string().parse().ok(),
        _ => None,
    }
}

impl TimeFormat {
    /// The numbers are in the order of their values.
    pub const NAMES: [(&'static str, Self); 9] = [
        ("date", Self::Date),
        ("iso8601", Self::Iso8601),
        ("epoch_seconds", Self::EpochSeconds),
        ("epoch_millis", Self::EpochMillis),
        ("epoch_micros", Self::EpochMicros),
        ("dotnet_ticks", Self::DotnetTicks),
        ("epoch_nanos", Self::EpochNanos),
        ("objectid", Self::ObjectId),
        ("timestamp", Self::Timestamp),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    /// The name that `$type` has for its values.
    pub fn type_name(self) -> &'static str {
        match self {
            Self::Date => "date",
            Self::Iso8601 => "string",
            Self::ObjectId => "objectId",
            Self::Timestamp => "timestamp",
            _ => "number",
        }
    }

    /// The least value of that type. A comparison with it matches that type and no other.
    pub fn least_value(self) -> Bson {
        match self {
            Self::Date => Moment::MIN.into(),
            Self::Iso8601 => "".into(),
            Self::ObjectId => ObjectId::from_bytes([0; 12]).into(),
            Self::Timestamp => Timestamp { time: 0, increment: 0 }.into(),
            _ => f64::NEG_INFINITY.into(),
        }
    }

    /// All begin in 1973 but nanoseconds, which before September 2001 would look like ticks.
    pub fn counting(self) -> Option<Counting> {
        let (valid, nanos_each, zero) = match self {
            Self::EpochSeconds => (1e8..1e11, 1_000_000_000, 0),
            Self::EpochMillis => (1e11..1e14, 1_000_000, 0),
            Self::EpochMicros => (1e14..1e17, 1_000, 0),
            Self::DotnetTicks => (6.223_559_68e17..1e18, 100, -62_135_596_800_000),
            Self::EpochNanos => (1e18..9.2e18, 1, 0),
            _ => return None,
        };
        Some(Counting { valid, nanos_each, zero: Moment::from_millis(zero) })
    }

    /// The earliest and latest instant that `value` can stand for.
    pub fn read(self, value: RawBsonRef<'_>) -> Option<(Moment, Moment)> {
        let (exactly, in_second) = (|at: Moment| (at, at), |at: Moment| (at, at + REST_OF_A_SECOND));
        match (self, value) {
            (Self::Date, RawBsonRef::DateTime(date)) => Some(exactly(date.into())),
            (Self::Iso8601, RawBsonRef::String(text)) => {
                // Only the extended form sorts by time, and only what sorts can be found.
                text.as_bytes().get(4).filter(|byte| **byte == b'-')?;
                let (at, is_zoned) = Moment::parse_iso(text)?;
                Some((at, if is_zoned { at } else { at + UNZONED_DOUBT }))
            }
            (Self::ObjectId, RawBsonRef::ObjectId(id)) => Some(in_second(id.timestamp().into())),
            // Milliseconds that were cast to this type leave only a few hundred seconds in its upper half.
            (Self::Timestamp, RawBsonRef::Timestamp(stamp)) => {
                Self::EpochSeconds.read(RawBsonRef::Int64(stamp.time.into())).map(|(at, _)| in_second(at))
            }
            (Self::DotnetTicks, RawBsonRef::Array(pair)) => {
                let (ticks, offset) = pair.into_iter().map(Result::ok).collect_tuple()?;
                let minutes = number_in(offset?).filter(|minutes| minutes.abs() <= WIDEST_OFFSET_MINUTES as f64)?;
                let local = self.counting()?.read(ticks?)?;
                Some(exactly(Moment::from_millis(local.millis() - (minutes * 60_000.0) as i64)))
            }
            _ => self.counting()?.read(value).map(exactly),
        }
    }

    /// Stored values from the first up to the second include every time in the range, and may include a few more.
    pub fn bounds(self, TimeRange { from, to }: TimeRange) -> (Bson, Bson) {
        let day = |at: Moment| {
            let at = at.clamp(Moment::from_millis(-62_167_219_200_000), Moment::from_millis(253_402_000_000_000));
            Bson::String(at.to_string().chars().take("0000-00-00".len()).collect())
        };
        let seconds = |at: Moment| u32::try_from(at.millis().div_euclid(1000).max(0)).unwrap_or(u32::MAX);
        let object_id = |at| Bson::ObjectId(ObjectId::from_parts(seconds(at), [0; 5], [0; 3]));
        let stamp = |at| Bson::Timestamp(Timestamp { time: seconds(at).max(100_000_000), increment: 0 });
        match (self, self.counting()) {
            (_, Some(counting)) => {
                let slack = ROUNDING + self.disorder() / 2;
                (counting.number_at(from - slack).into(), counting.number_at(to + slack).into())
            }
            (Self::Iso8601, _) => (day(from - OFFSET_SLACK), day(to + OFFSET_SLACK)),
            (Self::ObjectId, _) => (object_id(from), object_id(to + REST_OF_A_SECOND)),
            (Self::Timestamp, _) => (stamp(from), stamp(to + REST_OF_A_SECOND)),
            _ => (from.into(), to.into()),
        }
    }

    /// How far a later index entry's time can lie before an earlier one's.
    pub fn disorder(self) -> Duration {
        match self {
            Self::Iso8601 => OFFSET_SLACK,
            Self::DotnetTicks => 2 * WIDEST_OFFSET,
            _ => Duration::ZERO,
        }
    }
}

/// The formats that one field has. There is at least one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "StoredFormats", try_from = "StoredFormats")]
pub struct TimeFormats(u16);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredFormats {
    One(TimeFormat),
    Several(Vec<TimeFormat>),
}

impl From<TimeFormats> for StoredFormats {
    fn from(formats: TimeFormats) -> Self {
        formats.only().map_or_else(|| Self::Several(formats.iter().collect()), Self::One)
    }
}

impl TryFrom<StoredFormats> for TimeFormats {
    type Error = &'static str;
    fn try_from(stored: StoredFormats) -> Result<Self, Self::Error> {
        match stored {
            StoredFormats::One(format) => Ok(format.into()),
            StoredFormats::Several(formats) => Self::of(formats).ok_or("an empty list of time formats"),
        }
    }
}

impl From<TimeFormat> for TimeFormats {
    fn from(format: TimeFormat) -> Self {
        Self(1 << format as u16)
    }
}

impl TimeFormats {
    pub const DATE: Self = Self(1 << TimeFormat::Date as u16);
    pub const ALL: Self = Self((1 << TimeFormat::NAMES.len()) - 1);

    pub fn of(formats: impl IntoIterator<Item = TimeFormat>) -> Option<Self> {
        formats.into_iter().map(Self::from).reduce(|a, b| Self(a.0 | b.0))
    }

    pub fn iter(self) -> impl Iterator<Item = TimeFormat> + Clone {
        TimeFormat::NAMES.into_iter().map(|(_, format)| format).filter(move |format| self.includes(*format))
    }

    pub fn includes(self, others: impl Into<Self>) -> bool {
        others.into().0 & !self.0 == 0
    }

    /// `None` if there are several.
    pub fn only(self) -> Option<TimeFormat> {
        self.0.is_power_of_two().then(|| TimeFormat::NAMES[self.0.trailing_zeros() as usize].1)
    }

    pub fn read(self, value: RawBsonRef<'_>) -> Option<(Moment, Moment)> {
        self.only().map_or_else(|| self.iter().find_map(|format| format.read(value)), |format| format.read(value))
    }

    pub fn disorder(self) -> Duration {
        self.only()
            .map_or_else(|| self.iter().map(TimeFormat::disorder).max().unwrap_or_default(), TimeFormat::disorder)
    }
}

/// As the value of `time_format`.
impl fmt::Display for TimeFormats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.iter().map(|format| format!("\"{}\"", format.name())).join(", ");
        if self.only().is_some() { f.write_str(&names) } else { write!(f, "[{names}]") }
    }
}
