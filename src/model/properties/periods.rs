//! Calendar retention, against a model that adds months to a zoned time.

use std::time::Duration;

use jiff::{Span, ZonedDateTime, tz::TimeZone};
use proptest::{option, prelude::*, sample::select};

use crate::model::{BareM, Division, Length, Moment, Period, generate::for_all, parse_length};

const HOUR: i64 = 3_600_000;
const ZONES: [&str; 6] =
    ["UTC", "Europe/Berlin", "America/New_York", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia"];

#[derive(Clone, Debug)]
struct CalendarRule {
    months: u32,
    days: u64,
    zone: &'static str,
    /// Which of the divisions, and the month with which the year ends.
    from: Option<(usize, i8)>,
}

impl CalendarRule {
    fn period(&self) -> Period {
        let division = |(which, month): (usize, i8)| {
            let last = jiff::civil::date(2000, month, 1).days_in_month();
            Division::NAMES[which].1.ending(month, last).unwrap()
        };
        let length = Length { months: self.months, fixed: Duration::from_secs(self.days * 86_400) };
        Period::new(length, &TimeZone::get(self.zone).unwrap(), self.from.map(division))
    }

    /// It cuts a day that the month lacks down to the last, which is the earliest reading.
    fn model(&self, at: Moment) -> Moment {
        let mut start: ZonedDateTime = at.timestamp().unwrap().in_tz(self.zone).unwrap();
        if let Some((which, last_month)) = self.from {
            let mut day = start.date().first_of_month() + Span::new().months(1);
            while (day.month() - 1 - last_month) % [1, 3, 12][which] != 0 {
                day += Span::new().months(1);
            }
            start = day.in_tz(self.zone).unwrap();
        }
        let end = start.checked_add(Span::new().months(self.months).days(self.days as i64)).unwrap();
        Moment::from_millis(end.timestamp().as_millisecond())
    }
}

fn rules() -> impl Strategy<Value = CalendarRule> + Clone {
    let parts = (1..100_u32, select(&[0, 0, 1, 45]), select(&ZONES), option::of((0..3_usize, 1..=12_i8)));
    parts.prop_map(|(months, days, zone, from)| CalendarRule { months, days, zone, from })
}

/// From 2005 on, and mostly near the turn of a month or a change of the clocks.
fn times() -> impl Strategy<Value = Moment> + Clone {
    let near = (2005..2035_i16, 1..=12_i8, select(&ZONES), any::<bool>(), -80..80_i64, select(&[-1, 0, 1, 999]));
    near.prop_map(|(year, month, zone, is_at_change, quarters, millis)| {
        let first = jiff::civil::date(year, month, 1).in_tz(zone).unwrap();
        let change = first.time_zone().following(first.timestamp()).next().filter(|_| is_at_change);
        let (at, step) = change.map_or((first.timestamp(), HOUR), |change| (change.timestamp(), HOUR / 16));
        Moment::from_millis(at.as_millisecond() + quarters * step + millis)
    })
}

#[test]
fn nothing_ends_before_the_model_says_or_much_after() {
    for_all(5000, (rules(), times()), |(rule, at)| {
        let (period, model) = (rule.period(), rule.model(at));
        let end = period.end(at);
        assert!(model <= end && end.since(model) <= Duration::from_secs(49 * 3600), "{model} and {end}");
    });
}

#[test]
fn the_cutoff_parts_what_has_ended_from_what_has_not() {
    for_all(3000, (rules(), times(), -3 * HOUR..3 * HOUR), |(rule, at, shift)| {
        let period = rule.period();
        let now = Moment::from_millis(period.end(at).millis() + if shift % 2 == 0 { shift } else { shift % 3 });
        assert_eq!(at < period.cutoff(now), period.end(at) < now, "{at} at {now}");
    });
}

#[test]
fn a_period_that_ends_sooner_somewhere_is_known_to() {
    for_all(30, (rules(), rules(), times()), |(old, other, at)| {
        let new = CalendarRule { months: old.months + other.months % 2, ..other }.period();
        let old = old.period();
        assert!(new.ever_ends_before(&old) || new.end(at) >= old.end(at));
        assert!((old.shortest()..=old.longest()).contains(&old.end(at).since(at)));
    });
}

fn period(text: &str, zone: &str, from: Option<Division>) -> Period {
    Period::new(parse_length(text, BareM::Refused).unwrap(), &TimeZone::get(zone).unwrap(), from)
}

#[test]
fn month_ends_leap_days_and_clock_changes() {
    let [_, quarter, year] = Division::NAMES.map(|(_, division)| division);
    for (text, zone, from, at, end) in [
        ("1mo", "UTC", None, "2025-01-28T10:00Z", "2025-02-28T10:00Z"),
        ("1mo", "UTC", None, "2025-01-31T10:00Z", "2025-03-01T00:00Z"),
        ("1y", "UTC", None, "2024-02-29T10:00Z", "2025-03-01T00:00Z"),
        ("6mo", "Europe/Berlin", None, "2025-07-15T12:00+02:00", "2026-01-15T12:00+01:00"),
        ("1mo", "Europe/Berlin", None, "2025-09-26T02:30+02:00", "2025-10-26T02:30+01:00"),
        ("7y", "UTC", Some(year), "2019-01-01T00:00Z", "2027-01-01T00:00Z"),
        ("7y", "Asia/Tokyo", year.ending(3, 31), "2019-03-31T23:59+09:00", "2026-04-01T00:00+09:00"),
        ("7y", "Asia/Tokyo", year.ending(3, 31), "2019-03-31T15:00Z", "2027-04-01T00:00+09:00"),
        ("0s", "UTC", quarter.ending(4, 5), "2025-07-05T23:00Z", "2025-07-06T00:00Z"),
    ] {
        assert_eq!(period(text, zone, from).end(at.parse().unwrap()), end.parse().unwrap(), "{text} after {at}");
    }
}

#[test]
fn years_compare_with_days_by_the_calendar() {
    let is_shorter = |new, old| period(new, "UTC", None).ever_ends_before(&period(old, "UTC", None));
    assert!(is_shorter("7y", "2557d") && is_shorter("365d", "1y") && is_shorter("1mo", "30d"));
    assert!(!is_shorter("2557d", "7y") && !is_shorter("1y", "365d") && !is_shorter("12mo", "1y"));
    let from_year_end = period("7y", "UTC", Some(Division::NAMES[2].1));
    assert!(from_year_end.outlasts(&period("7y", "UTC", None)) && period("8y", "UTC", None).outlasts(&from_year_end));
}
