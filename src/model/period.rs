//! How long something is kept: a fixed time, or by the calendar of a time zone. In doubt, it ends later.

use std::{cmp::Ordering, fmt, time::Duration};

use jiff::{SignedDuration, Timestamp, civil, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::{duration::Length, moment::Moment};

const DAY: Duration = Duration::from_secs(86_400);
/// More than any zone's offset has ever changed.
const ZONE_SLACK: Duration = Duration::from_secs(2 * 86_400);
/// Weekdays and leap days repeat after 28 years.
const COMPARED_DAYS: u32 = 28 * 366;
const COMPARED_FROM: civil::Date = civil::date(2016, 1, 1);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Period {
    #[serde(rename = "retain_millis")]
    millis: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    calendar: Option<Calendar>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Calendar {
    months: u32,
    #[serde(with = "jiff::fmt::serde::tz::required")]
    zone: TimeZone,
    from: Option<Division>,
}

/// The months, quarters or years from whose end a period counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Division {
    months: u8,
    /// A month and day on which one begins.
    first: (i8, i8),
}

impl Division {
    pub const NAMES: [(&'static str, Self); 3] =
        [("month_end", Self::of(1)), ("quarter_end", Self::of(3)), ("year_end", Self::of(12))];

    const fn of(months: u8) -> Self {
        Self { months, first: (1, 1) }
    }

    pub fn is_month(self) -> bool {
        self.months == 1
    }

    /// For a year that ends on this day. `None` if no year has one, or if it is unclear when its quarters end.
    pub fn ending(self, month: i8, day: i8) -> Option<Self> {
        if (self.months, month, day) == (3, 2, 28) {
            return None;
        }
        let first = civil::Date::new(2000, month, day).ok()?.tomorrow().ok()?;
        Some(Self { first: (first.month(), first.day()), ..self })
    }

    fn next_after(self, at: civil::DateTime) -> Option<civil::DateTime> {
        let (step, own) = (i32::from(self.months), month_number(at.date()));
        let last = own - (own - i32::from(self.first.0 - 1)).rem_euclid(step);
        let start = |month| day_in(month, self.first.1, civil::Time::midnight());
        start(last).filter(|start| *start > at).or_else(|| start(last + step))
    }
}

fn month_number(date: civil::Date) -> i32 {
    i32::from(date.year()) * 12 + i32::from(date.month() - 1)
}

/// A day that the month lacks is over only when the month is.
fn day_in(month: i32, day: i8, time: civil::Time) -> Option<civil::DateTime> {
    let date = |month: i32, day| {
        civil::Date::new(month.div_euclid(12).try_into().ok()?, month.rem_euclid(12) as i8 + 1, day).ok()
    };
    date(month, day).map(|date| date.to_datetime(time)).or_else(|| Some(date(month + 1, 1)?.into()))
}

impl Calendar {
    /// The end of the stretch that `at` lies in, if the clocks have just gone in this `direction` and by as much.
    /// Waiting for it keeps a later time from ever ending sooner than an earlier one.
    fn past_change(&self, at: Timestamp, direction: Ordering) -> Option<Timestamp> {
        let tick = SignedDuration::from_nanos(1);
        let Some(change) = self.zone.preceding(at.checked_add(tick).ok()?).next() else { return Some(at) };
        let jump = change.offset().duration_since(self.zone.to_offset(change.timestamp().checked_sub(tick).ok()?));
        let is_meant = jump.cmp(&SignedDuration::ZERO) == direction;
        Some(if is_meant { at.max(change.timestamp().checked_add(jump.abs()).ok()?) } else { at })
    }

    fn instant(&self, local: civil::DateTime) -> Option<Moment> {
        let at = self.past_change(self.zone.to_ambiguous_timestamp(local).later().ok()?, Ordering::Greater)?;
        Some(Moment::from_millis(at.as_millisecond()))
    }

    /// `None` outside the years -9999 to 9999.
    fn end(&self, at: Moment, fixed: Duration) -> Option<Moment> {
        let local = self.zone.to_datetime(self.past_change(at.timestamp()?, Ordering::Less)?);
        let start = self.from.map_or(Some(local), |division| division.next_after(local))?;
        let after = day_in(month_number(start.date()).checked_add_unsigned(self.months)?, start.day(), start.time())?;
        // A day can be 24 hours, or a day on the clock.
        Some((self.instant(after)? + fixed).max(self.instant(after.checked_add(fixed).ok()?)?))
    }
}

impl From<Duration> for Period {
    fn from(fixed: Duration) -> Self {
        Self { millis: fixed.as_millis().try_into().unwrap_or(i64::MAX), calendar: None }
    }
}

impl Period {
    pub fn new(length: Length, zone: &TimeZone, from: Option<Division>) -> Self {
        let calendar = Calendar { months: length.months, zone: zone.clone(), from };
        Self { calendar: (length.months > 0 || from.is_some()).then_some(calendar), ..length.fixed.into() }
    }

    pub fn length(&self) -> Length {
        let months = self.calendar.as_ref().map_or(0, |calendar| calendar.months);
        Length { months, fixed: Duration::from_millis(self.millis.unsigned_abs()) }
    }

    /// `None` for an amount that makes no sense.
    pub fn times(&self, amount: f64) -> Option<Self> {
        let Length { months, fixed } = self.length().times(amount)?;
        Some(Self { calendar: self.calendar.clone().map(|own| Calendar { months, ..own }), ..fixed.into() })
    }

    pub fn is_by_calendar(&self) -> bool {
        self.calendar.is_some()
    }

    /// What has this time is past retention once the clock is later.
    pub fn end(&self, at: Moment) -> Moment {
        let fixed = self.length().fixed;
        match &self.calendar {
            None => at + fixed,
            Some(calendar) => calendar.end(at, fixed).unwrap_or(if at.millis() < 0 { at } else { Moment::MAX }),
        }
    }

    /// What is before this time is past retention at `now`, and nothing else is.
    pub fn cutoff(&self, now: Moment) -> Moment {
        let Length { months, fixed } = self.length();
        if !self.is_by_calendar() {
            return now - fixed;
        }
        let (mut over, mut kept) = ((now - fixed - DAY * 31 * (months + 13)).millis(), (now + ZONE_SLACK).millis());
        while kept.abs_diff(over) > 1 {
            let middle = over.midpoint(kept);
            *(if self.end(Moment::from_millis(middle)) < now { &mut over } else { &mut kept }) = middle;
        }
        Moment::from_millis(kept)
    }

    fn slack(&self) -> Duration {
        if self.calendar.as_ref().is_some_and(|one| one.zone != TimeZone::UTC) { ZONE_SLACK } else { Duration::ZERO }
    }

    /// Nothing is kept for less.
    pub fn shortest(&self) -> Duration {
        self.length().extremes().0.saturating_sub(self.slack())
    }

    /// Nothing is kept for more.
    pub fn longest(&self) -> Duration {
        let (length, from) = (self.length(), self.calendar.as_ref().and_then(|calendar| calendar.from));
        let rest = Length { months: from.map_or(0, |division| division.months.into()), fixed: self.slack() };
        length.extremes().1.saturating_add(rest.extremes().1)
    }

    /// Whether there is a time that it keeps for less than `other` does.
    pub fn ever_ends_before(&self, other: &Self) -> bool {
        if self == other || self.shortest() >= other.longest() {
            return false;
        }
        if self.calendar == other.calendar || self.longest() < other.shortest() {
            return self.calendar != other.calendar || self.millis < other.millis;
        }
        // Their difference is greatest just before or after a midnight.
        let zones = [self, other].into_iter().flat_map(|period| &period.calendar).map(|calendar| &calendar.zone);
        let midnights = zones.flat_map(|zone| {
            let days = COMPARED_FROM.series(jiff::Span::new().days(1)).take(COMPARED_DAYS as usize);
            days.filter_map(|day| Some(zone.to_timestamp(day.into()).ok()?.as_millisecond()))
        });
        midnights.flat_map(|at| [at - 1, at]).map(Moment::from_millis).any(|at| self.end(at) < other.end(at))
    }

    /// Whether it keeps everything as long as `other` does, and something longer.
    pub fn outlasts(&self, other: &Self) -> bool {
        !self.ever_ends_before(other) && other.ever_ends_before(self)
    }

    /// `30d after`, or `7y after the end of the year of`, to go before the name of a time.
    pub fn after(&self) -> String {
        match self.start() {
            Some(start) => format!("{} after {start} of", self.length()),
            None => format!("{self} after"),
        }
    }

    fn zone(&self) -> String {
        let name = self.calendar.as_ref().and_then(|calendar| calendar.zone.iana_name());
        name.filter(|name| *name != "UTC").map(|name| format!(" ({name})")).unwrap_or_default()
    }

    fn start(&self) -> Option<String> {
        let Division { months, first: (month, day) } = self.calendar.as_ref()?.from?;
        let last = civil::Date::new(2000, month, day).and_then(civil::Date::yesterday).ok()?;
        let fiscal = ((month, day) != (1, 1)).then(|| format!(", with years ending on {},", last.strftime("%m-%d")));
        let name = [(1, "month"), (3, "quarter")].iter().find(|(each, _)| *each == months).map_or("year", |one| one.1);
        Some(format!("the end of the {name}{}{}", self.zone(), fiscal.unwrap_or_default()))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.start() {
            Some(start) => write!(f, "{} from {}", self.length(), start.trim_end_matches(',')),
            None => write!(f, "{}{}", self.length(), self.zone()),
        }
    }
}
