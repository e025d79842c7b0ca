//! Durations, times and windows.

use std::time::Duration;

use jiff::tz::TimeZone;
use proptest::{collection::vec, sample::select};

use crate::model::{
    BareM, DurationError, Moment, Window, Windows, format_duration,
    generate::{any_magnitude, for_all, for_damaged},
    parse_duration,
};

const DAY_MILLIS: u64 = 86_400_000;

#[test]
fn any_duration_that_is_accepted_loads_again_once_formatted() {
    for_damaged(5000, &["30d", " 4 weeks 2 Days", "1h30m", "0.5s", "1y 6mo", "250ms"], |text| {
        let Ok(duration) = parse_duration(text, BareM::Minutes) else { return false };
        assert_eq!(parse_duration(&format_duration(duration), BareM::Refused), Ok(duration));
        true
    });
}

#[test]
fn a_duration_is_the_sum_of_its_parts_however_it_is_spelled() {
    let units = vec![
        (7 * DAY_MILLIS, ["w", "Week", "weeks"]),
        (DAY_MILLIS, ["d", "D", "DAYS"]),
        (3_600_000, ["h", "hrs", "Hours"]),
        (60_000, ["min", "Mins", "minute"]),
        (1000, ["s", "sec", "seconds"]),
        (1, ["ms", "MS", "milliseconds"]),
    ];
    let space = || select(&["", " ", "\t ", "\u{a0}"]);
    let part = (space(), 0..1000_u64, select(&[0, 1, 1, 10]), space(), select(units), 0..3_usize);
    for_all(2000, vec(part, 1..=4), |parts| {
        let (mut text, mut millis) = (String::new(), 0);
        for (before, count, scale, between, (size, names), spelling) in parts {
            text += &format!("{before}{}{between}{}", count * scale, names[spelling]);
            millis += count * scale * size;
        }
        assert_eq!(parse_duration(&text, BareM::Refused), Ok(Duration::from_millis(millis)), "{text:?}");
    });
}

#[test]
fn the_days_offered_for_years_and_months_are_never_shorter() {
    let length = (0..30_i16, 1..24_i16, select(&["m", "M", " months"]));
    for_all(500, (length, 2020..2030_i16, 1..=12_i8), |((years, months, unit), first_year, first_month)| {
        let text = format!("{years}y {months}{unit}");
        let Err(DurationError::Calendar { days }) = parse_duration(&text, BareM::Minutes) else { panic!("{text}") };
        let start = jiff::civil::date(first_year, first_month, 1);
        let end = start + jiff::Span::new().years(years).months(months);
        assert!(Duration::from_millis(days * DAY_MILLIS) >= start.duration_until(end).unsigned_abs(), "{text}");
    });
}

#[test]
fn any_time_that_is_accepted_loads_again_once_written() {
    let samples = ["2026-01-31", "2026-01-31T12:00:00.123+05:30", "-009999-01-02 01:59:59Z", "9999-12-30", "-17ms"];
    for_damaged(5000, &samples, |text| {
        let Ok(moment) = text.parse::<Moment>() else { return false };
        assert_eq!(moment.to_string().parse::<Moment>().unwrap(), moment);
        true
    });
    for_all(2000, any_magnitude(), |millis| {
        let moment = Moment::from_millis(millis);
        assert_eq!(moment.to_string().parse::<Moment>().unwrap(), moment);
    });
}

#[test]
fn a_time_means_what_it_means_to_the_bson_library() {
    let parts = [1..9999, 1..13, 1..32, 0..24, 0..60, 0..60, 0..1000, -14..15];
    for_all(2000, parts, |[year, month, day, hour, minute, second, millis, offset]: [i32; 8]| {
        let text =
            format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{millis:03}{offset:+03}:30");
        let expected = bson::DateTime::parse_rfc3339_str(&text).ok().map(Moment::from);
        assert_eq!(text.parse::<Moment>().ok(), expected, "{text}");
    });
}

/// Counted from Monday, 5 January 2026.
fn is_open(window: Window, minute_of_week: i64) -> bool {
    let now = Moment::from_millis(1_767_571_200_000 + minute_of_week * 60_000);
    Windows { zone: TimeZone::UTC, windows: vec![window] }.is_open(now)
}

#[test]
fn any_text_is_a_window_or_is_refused() {
    for_damaged(5000, &["22:00-06:00", "Mon,Wed-Fri 01:00–05:30", "sat - Sunday 0:00 - 24:00"], |text| {
        text.parse::<Window>().is_ok()
    });
}

#[test]
fn a_window_is_open_for_its_length_from_each_of_its_days() {
    const DAY: i64 = 24 * 60;
    let names = ["Mon", "tues", "WEDNESDAY", "Thu", "fri", "Sat", "Sunday"];
    let clock = |minute: i64| format!("{}:{:02}", minute / 60, minute % 60);
    for_all(300, (0..7_usize, 0..7_usize, 0..DAY, 1..DAY), |(first, more, opens, length)| {
        let days = format!("{}-{}", names[first], names[(first + more) % 7]);
        let text = format!("{days} {}-{}", clock(opens), clock((opens + length) % DAY));
        let window: Window = text.parse().unwrap();
        for edge in (0..7).flat_map(|day| [-1, 0, length - 1, length].map(|offset| day * DAY + opens + offset)) {
            let expected =
                (first..=first + more).any(|day| (edge - (day as i64 * DAY + opens)).rem_euclid(7 * DAY) < length);
            assert_eq!(is_open(window, edge), expected, "{text} at minute {edge}");
        }
    });
}
