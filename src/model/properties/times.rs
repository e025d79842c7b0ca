//! Durations, times and windows.

use std::time::Duration;

use jiff::tz::TimeZone;
use rand::RngExt;

use crate::{
    model::{BareM, DurationError, Moment, Window, Windows, format_duration, parse_duration},
    policy::seeded::{for_cases, for_damaged, pick},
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
    let units = [
        (7 * DAY_MILLIS, ["w", "Week", "weeks"]),
        (DAY_MILLIS, ["d", "D", "DAYS"]),
        (3_600_000, ["h", "hrs", "Hours"]),
        (60_000, ["min", "Mins", "minute"]),
        (1000, ["s", "sec", "seconds"]),
        (1, ["ms", "MS", "milliseconds"]),
    ];
    for_cases(2000, |random| {
        let (mut text, mut millis) = (String::new(), 0);
        for _ in 0..random.random_range(1..=4) {
            let (size, names) = pick(random, &units);
            let count: u64 = pick(random, &[0, 1, 1, 10]) * random.random_range(0..1000_u64);
            let [before, between] = [(); 2].map(|()| pick(random, &["", " ", "\t ", "\u{a0}"]));
            text += &format!("{before}{count}{between}{}", pick(random, &names));
            millis += count * size;
        }
        assert_eq!(parse_duration(&text, BareM::Refused), Ok(Duration::from_millis(millis)), "{text:?}");
    });
}

#[test]
fn the_days_offered_for_years_and_months_are_never_shorter() {
    for_cases(500, |random| {
        let (years, months) = (random.random_range(0..30_i16), random.random_range(0..24_i16));
        let text = format!("{years}y {months}{}", pick(random, &["m", "M", " months"]));
        let Err(DurationError::Calendar { days }) = parse_duration(&text, BareM::Minutes) else { panic!("{text}") };
        let start = jiff::civil::date(random.random_range(2020..2030), random.random_range(1..=12), 1);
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
    for_cases(2000, |random| {
        let moment = Moment::from_millis(random.random::<i64>() >> random.random_range(0..64_u32));
        assert_eq!(moment.to_string().parse::<Moment>().unwrap(), moment);
    });
}

#[test]
fn a_time_means_what_it_means_to_the_bson_library() {
    for_cases(2000, |random| {
        let [year, month, day, hour, minute, second, millis, offset] =
            [1..9999, 1..13, 1..32, 0..24, 0..60, 0..60, 0..1000, -14..15]
                .map(|range| random.random_range::<i32, _>(range));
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
    for_cases(300, |random| {
        let (first, more) = (random.random_range(0..7_usize), random.random_range(0..7_usize));
        let (opens, length) = (random.random_range(0..DAY), random.random_range(1..DAY));
        let text = format!(
            "{}-{} {}-{}",
            names[first],
            names[(first + more) % 7],
            clock(opens),
            clock((opens + length) % DAY)
        );
        let window: Window = text.parse().unwrap();
        for edge in (0..7).flat_map(|day| [-1, 0, length - 1, length].map(|offset| day * DAY + opens + offset)) {
            let expected =
                (first..=first + more).any(|day| (edge - (day as i64 * DAY + opens)).rem_euclid(7 * DAY) < length);
            assert_eq!(is_open(window, edge), expected, "{text} at minute {edge}");
        }
    });
}
