//! Dates that programs write for "not set". Read as times, they would make live documents look ancient.

use bson::RawBsonRef;

use super::{
    moment::{Moment, TimeRange},
    time_field::Dates,
    time_format::{TimeFormat, TimeFormats, WIDEST_OFFSET_MINUTES, number_in},
};

/// The widest offset of a time zone. A program that stores local midnight is off by up to this much.
const ZONE_MILLIS: i64 = 15 * 3_600_000;

const fn around(midnight_millis: i64) -> TimeRange {
    let (from, to) = (midnight_millis - ZONE_MILLIS, midnight_millis + ZONE_MILLIS);
    TimeRange { from: Moment::from_millis(from), to: Moment::from_millis(to) }
}

/// In order of time.
const RANGES: [TimeRange; 6] = [
    // Up to the year 2: Go's zero time, .NET's `DateTime.MinValue`, MySQL's zero date and the least BSON date.
    TimeRange::before(Moment::from_millis(-62_104_060_800_000)),
    // 1601-01-01, Windows' file time.
    around(-11_644_473_600_000),
    // 1753-01-01, SQL Server's least `datetime`.
    around(-6_847_804_800_000),
    // 1899-12-30, day zero of OLE and of spreadsheets.
    around(-2_209_161_600_000),
    // 1900-01-01, SQL Server's default.
    around(-2_208_988_800_000),
    // The Unix epoch.
    around(0),
];

/// What a policy takes such dates for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placeholders {
    #[default]
    Undated,
    Real,
}

impl Placeholders {
    pub const NAMES: [(&'static str, Self); 2] = [("undated", Self::Undated), ("real", Self::Real)];

    /// Every placeholder is earlier than this.
    pub const END: Moment = RANGES[RANGES.len() - 1].to;

    /// The stretches of time that stand for "not set", in order.
    pub fn ranges(self) -> &'static [TimeRange] {
        if self == Self::Undated { &RANGES } else { &[] }
    }

    pub fn range_of(self, at: Moment) -> Option<TimeRange> {
        self.ranges().iter().copied().find(|range| range.contains(at))
    }

    /// Whether a document with these dates counts as having none.
    pub fn covers(self, dates: Dates) -> bool {
        self.range_of(dates.earliest).or(self.range_of(dates.latest)).is_some()
    }

    /// Whether `value` is a placeholder in one of `formats`. That includes 0 and -1 as numbers and MySQL's zero date as
    /// text, which no format reads as times.
    pub fn is_one(self, formats: impl Into<TimeFormats>, value: RawBsonRef<'_>) -> bool {
        let is_small = |most: f64| number_in(value).is_some_and(|number| number.abs() <= most);
        let time = |format: TimeFormat| match (format, value) {
            (TimeFormat::Iso8601, RawBsonRef::String(text)) if text.starts_with("0000-") => Some(Moment::MIN),
            (TimeFormat::Timestamp, RawBsonRef::Timestamp(stamp)) if stamp.time == 0 => Some(Moment::MIN),
            (TimeFormat::EpochSeconds | TimeFormat::EpochMillis, _) => format.counting()?.time_of(value),
            // In the finer units, a time in a coarser one would pass for the first hours.
            (TimeFormat::EpochMicros | TimeFormat::EpochNanos, _) => is_small(1.0).then_some(Moment::MIN),
            (TimeFormat::DotnetTicks, _) if is_small(WIDEST_OFFSET_MINUTES as f64) => Some(Moment::MIN),
            (TimeFormat::DotnetTicks, _) => format.counting()?.time_of(value).filter(|at| *at >= RANGES[0].to),
            _ => format.read(value).map(|(at, _)| at),
        };
        formats.into().iter().filter_map(time).any(|at| self.range_of(at).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_zero_dates_of_common_platforms_are_placeholders_in_any_zone() {
        let is_placeholder = |text: &str| Placeholders::Undated.range_of(text.parse().unwrap()).is_some();
        for day in ["0001-01-01", "1601-01-01", "1753-01-01", "1899-12-30", "1900-01-01", "1970-01-01"] {
            for zone in ["Z", "+14:00", "-12:00"] {
                assert!(is_placeholder(&format!("{day}T00:00:00{zone}")), "{day} {zone}");
            }
        }
        for real in ["0002-01-01", "1850-01-01", "1969-12-31", "1970-01-02", "2000-01-01"] {
            assert!(!is_placeholder(real), "{real}");
        }
        assert_eq!(Placeholders::Real.range_of(Moment::from_millis(0)), None);
    }
}
