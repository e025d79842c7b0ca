//! The hours in which a policy may delete.

use std::{str::FromStr, time::Duration};

use jiff::tz::TimeZone;

use super::moment::Moment;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MINUTES_A_DAY: u32 = 24 * 60;

#[derive(Clone, Debug)]
pub struct Windows {
    pub zone: TimeZone,
    pub windows: Vec<Window>,
}

/// One that runs past midnight belongs to the day on which it opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    days: [bool; 7],
    opens: u32,
    closes: u32,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "write it as \"22:00-06:00\" or \"Mon-Fri 01:00-05:30\", with different start and end; a whole day is \"00:00-24:00\""
)]
pub struct BadWindow;

impl Windows {
    /// By the zone's wall clock, so that a window keeps its hours when the clocks change.
    pub fn is_open(&self, now: Moment) -> bool {
        let Some(local) = now.timestamp().map(|now| self.zone.to_datetime(now)) else { return false };
        let day = usize::from(local.weekday().to_monday_zero_offset().unsigned_abs());
        let minute = u32::from(local.hour().unsigned_abs()) * 60 + u32::from(local.minute().unsigned_abs());
        self.is_open_at(day, minute)
    }

    /// The longest stretch of a week without a window, and an hour for a change of the clocks.
    pub fn longest_wait(&self) -> Duration {
        let (mut longest, mut closed_for) = (0, 0);
        // Two weeks, for a stretch that runs from one into the next.
        for day in (0..7).chain(0..7) {
            for minute in 0..MINUTES_A_DAY {
                closed_for = if self.is_open_at(day, minute) { 0 } else { closed_for + 1 };
                longest = longest.max(closed_for);
            }
        }
        Duration::from_mins(if longest == 0 { 0 } else { longest + 60 })
    }

    fn is_open_at(&self, day: usize, minute: u32) -> bool {
        self.windows.iter().any(|&Window { days, opens, closes }| match opens < closes {
            true => days[day] && (opens..closes).contains(&minute),
            false => (days[day] && minute >= opens) || (days[(day + 6) % 7] && minute < closes),
        })
    }
}

impl FromStr for Window {
    type Err = BadWindow;
    fn from_str(text: &str) -> Result<Self, BadWindow> {
        let text = text.to_lowercase().replace('–', "-");
        let (days, hours) = text.split_at(text.find(|c: char| c.is_ascii_digit()).ok_or(BadWindow)?);
        let (opens, closes) = hours.split_once('-').ok_or(BadWindow)?;
        let window = Self { days: parse_days(days.trim())?, opens: parse_time(opens)?, closes: parse_time(closes)? };
        if window.opens == window.closes || window.opens == MINUTES_A_DAY { Err(BadWindow) } else { Ok(window) }
    }
}

fn parse_time(text: &str) -> Result<u32, BadWindow> {
    let (hour, minute) = text.trim().split_once(':').filter(|(_, minute)| minute.len() == 2).ok_or(BadWindow)?;
    let number = |text: &str| text.parse::<u8>().map(u32::from).map_err(|_| BadWindow);
    let (hour, minute) = (number(hour)?, number(minute)?);
    Some(hour * 60 + minute).filter(|time| minute < 60 && *time <= MINUTES_A_DAY).ok_or(BadWindow)
}

fn parse_days(text: &str) -> Result<[bool; 7], BadWindow> {
    let day = |name: &str| {
        DAYS.iter().position(|day| name.trim().len() >= 3 && day.starts_with(name.trim())).ok_or(BadWindow)
    };
    let mut days = [text.is_empty(); 7];
    for part in text.split_terminator(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (day(first)?, day(last)?);
        (0..=(last + 7 - first) % 7).for_each(|offset| days[(first + offset) % 7] = true);
    }
    Ok(days)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_open(window: &str, at: &str) -> bool {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        Windows { zone, windows: vec![window.parse().unwrap()] }.is_open(at.parse().unwrap())
    }

    #[test]
    fn a_night_belongs_to_the_day_on_which_it_starts() {
        // 2 January 2026 is a Friday.
        assert!(is_open("Mon-Fri 22:00-06:00", "2026-01-03T05:59+01:00"));
        assert!(!is_open("Mon-Fri 22:00-06:00", "2026-01-03T22:00+01:00"));
        assert!(!is_open("Mon-Fri 22:00-06:00", "2026-01-05T05:00+01:00"));
        assert!(is_open("sat, Sunday 00:00 - 24:00", "2026-01-04T23:59+01:00"));
    }

    #[test]
    fn hours_follow_summer_time() {
        assert!(is_open("02:00-03:00", "2026-01-10T01:30Z"));
        assert!(!is_open("02:00-03:00", "2026-07-10T01:30Z"));
    }

    #[test]
    fn the_longest_wait_can_span_the_end_of_a_week() {
        let hours = |texts: &[&str]| {
            let windows = texts.iter().map(|text| text.parse().unwrap()).collect();
            Windows { zone: TimeZone::UTC, windows }.longest_wait().as_secs() / 3600
        };
        assert_eq!(hours(&["22:00-06:00", "Sat-Sun 00:00-24:00"]), 16 + 1);
        assert_eq!(hours(&["Tue-Fri 22:00-06:00"]), 3 * 24 + 16 + 1);
        assert_eq!(hours(&["00:00-24:00"]), 0);
    }

    #[test]
    fn unclear_windows_are_refused() {
        for text in
            ["", "22-06", "10:00-10:00", "9:60-10:00", "9:3-10:00", "25:00-26:00", "T 01:00-02:00", "1:00pm-2:00pm"]
        {
            assert!(text.parse::<Window>().is_err(), "{text}");
        }
    }
}
