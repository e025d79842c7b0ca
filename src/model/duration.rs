//! Durations as people write them. Libraries guess at months, years and `M`; retention must not.

use std::{fmt, time::Duration};

use itertools::Itertools;
use jiff::civil;

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
/// The calendar repeats after 400 years.
const MONTHS_IN_A_CYCLE: u32 = 400 * 12;
const MOST_MONTHS: u32 = 1_000 * 12;
const LONGEST: Duration = Duration::from_secs(1_000 * 366 * DAY);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("needs a unit")]
    NoUnit(String),
    #[error("is ambiguous: `m` could mean minutes or months")]
    MinutesOrMonths(String),
    #[error("cannot be in months or years here, since they vary in length")]
    Calendar { days: u64 },
    #[error("is ambiguous: it has a fraction of a month")]
    PartOfAMonth,
    #[error("is ambiguous: the separator could mark thousands or a fraction")]
    Separator,
    #[error("is longer than a thousand years")]
    TooLong,
    #[error("is not a duration")]
    Malformed,
}

impl DurationError {
    pub fn fix(&self) -> String {
        match self {
            Self::NoUnit(n) => format!("write \"{n}d\" for days or \"{n}s\" for seconds"),
            Self::MinutesOrMonths(n) => format!("write \"{n}min\" for minutes, or \"{n} months\""),
            Self::PartOfAMonth => "write whole months and days, such as \"1 month 15 days\"".into(),
            Self::Calendar { days } => format!("write it in days: \"{days}d\" is never shorter"),
            Self::Separator => "write a whole number with no separator, such as \"1500s\"".into(),
            Self::TooLong => "to keep data for good, use expiry = \"never\"".into(),
            Self::Malformed => "write a number and one of ms, s, min, h, d, w, mo or y, such as \"30d\"".into(),
        }
    }
}

/// How to read a bare `m`. Where data is destroyed by the value, "6m" meant as months would be a disaster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BareM {
    Minutes,
    Refused,
}

/// Months of the calendar, and then a fixed time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Length {
    pub months: u32,
    pub fixed: Duration,
}

impl Length {
    /// The least and the most that it comes to, in a zone whose clocks never change.
    pub fn extremes(self) -> (Duration, Duration) {
        let first = |month: u32| civil::Date::new((month / 12) as i16, (month % 12 + 1) as i8, 1).ok();
        let span = |from: u32| Some(first(from + self.months)?.duration_since(first(from)?).unsigned_abs());
        let starts = 0..if self.months == 0 { 1 } else { MONTHS_IN_A_CYCLE };
        let (least, most) = starts.filter_map(span).minmax().into_option().unwrap_or((LONGEST, LONGEST));
        (least.saturating_add(self.fixed), most.saturating_add(self.fixed))
    }

    /// `None` if that is no whole number of months, is negative, or is too long to be meant.
    pub fn times(self, amount: f64) -> Option<Self> {
        let (months, millis) = (f64::from(self.months) * amount, self.fixed.as_millis() as f64 * amount);
        let length = Self { months: months as u32, fixed: Duration::from_millis(millis.round() as u64) };
        (amount >= 0.0 && months.fract() == 0.0 && length.is_plausible()).then_some(length)
    }

    fn is_plausible(self) -> bool {
        self.months <= MOST_MONTHS && self.fixed <= LONGEST
    }

    /// What one of this unit comes to. A bare `m` is none.
    pub fn of_unit(name: &str) -> Option<Self> {
        let (months, millis) = match name.to_lowercase().as_str() {
            "ms" | "millisecond" | "milliseconds" => (0, 1),
            "s" | "sec" | "secs" | "second" | "seconds" => (0, 1000),
            "min" | "mins" | "minute" | "minutes" => (0, MINUTE * 1000),
            "h" | "hr" | "hrs" | "hour" | "hours" => (0, HOUR * 1000),
            "d" | "day" | "days" => (0, DAY * 1000),
            "w" | "wk" | "week" | "weeks" => (0, 7 * DAY * 1000),
            "mo" | "mon" | "month" | "months" => (1, 0),
            "y" | "yr" | "yrs" | "year" | "years" => (12, 0),
            _ => return None,
        };
        Some(Self { months, fixed: Duration::from_millis(millis) })
    }

    /// The error gives the days that are never shorter.
    pub fn without_months(self) -> Result<Duration, DurationError> {
        match self.months {
            0 => Ok(self.fixed),
            _ => Err(DurationError::Calendar { days: self.extremes().1.as_secs().div_ceil(DAY) }),
        }
    }
}

/// In a form that the policy file accepts: `7y`, `18mo`, `1mo15d`.
impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.months {
            0 => return f.write_str(&format_duration(self.fixed)),
            months if months % 12 == 0 => write!(f, "{}y", months / 12)?,
            months => write!(f, "{months}mo")?,
        }
        if self.fixed.is_zero() { Ok(()) } else { f.write_str(&format_duration(self.fixed)) }
    }
}

pub fn parse_duration(text: &str, bare_m: BareM) -> Result<Duration, DurationError> {
    parse_length(text, bare_m)?.without_months()
}

pub fn parse_length(text: &str, bare_m: BareM) -> Result<Length, DurationError> {
    let (mut rest, mut total) = (text.trim(), Length::default());
    let (mut last_unit, mut before_bare_m): (Option<Length>, Option<&str>) = (None, None);
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || matches!(c, '.' | ','));
        let (name, after) = split_while(after, char::is_alphabetic);
        if name.is_empty() && !after.is_empty() {
            return Err(DurationError::Malformed);
        }
        let amount = parse_amount(number)?;
        // In "1h30m" and "1y 6m" the company it keeps makes `m` plain.
        let is_alone = last_unit.is_none() && after.is_empty();
        let unit = match name {
            "" => return Err(DurationError::NoUnit(number.to_owned())),
            "m" | "M" if is_alone && (name == "M" || bare_m == BareM::Refused) => {
                return Err(DurationError::MinutesOrMonths(number.to_owned()));
            }
            "m" | "M" if last_unit.is_some_and(|last| last.months == 12) => "mo",
            "m" | "M" => "min",
            _ => name,
        };
        let is_bare_minutes = unit == "min" && name != unit;
        let unit = Length::of_unit(unit).ok_or(DurationError::Malformed)?;
        // "6m 15d" reads like months.
        if let Some(number) = before_bare_m.filter(|_| unit.months > 0 || unit.fixed.as_secs() > MINUTE) {
            return Err(DurationError::MinutesOrMonths(number.to_owned()));
        }
        before_bare_m = is_bare_minutes.then_some(number).or(before_bare_m);
        if (f64::from(unit.months) * amount).fract() > 0.0 {
            return Err(DurationError::PartOfAMonth);
        }
        let part = unit.times(amount).ok_or(DurationError::TooLong)?;
        total = Length { months: total.months + part.months, fixed: total.fixed + part.fixed };
        match after {
            _ if !total.is_plausible() => return Err(DurationError::TooLong),
            "" => return Ok(total),
            _ => (rest, last_unit) = (after, Some(unit)),
        }
    }
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    let (head, tail) = text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()));
    (head, tail.trim_start())
}

fn parse_amount(number: &str) -> Result<f64, DurationError> {
    let looks_like_thousands =
        number.split_once('.').is_some_and(|(whole, fraction)| whole != "0" && fraction.len() == 3);
    if number.contains(',') || looks_like_thousands {
        return Err(DurationError::Separator);
    }
    number.parse().map_err(|_| DurationError::Malformed)
}

/// The exact duration, in a form that the policy file accepts: `90d`, `1h30min`, `0s`.
pub fn format_duration(duration: Duration) -> String {
    let mut millis = duration.as_millis();
    let mut text = String::new();
    for (size, unit) in [(DAY * 1000, "d"), (HOUR * 1000, "h"), (MINUTE * 1000, "min"), (1000, "s"), (1, "ms")] {
        let count = millis / u128::from(size);
        millis %= u128::from(size);
        if count > 0 {
            text.push_str(&format!("{count}{unit}"));
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_thirty_days_agree() {
        for text in
            ["30d", "30D", " 30 days ", "720h", "30\u{a0}Days", "4w 2d", "29.5d12h", "43200min", "0w 30d", "2d 4w"]
        {
            assert_eq!(parse_duration(text, BareM::Refused), Ok(Duration::from_secs(30 * DAY)), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_is_refused() {
        let refused = |text, bare_m| parse_duration(text, bare_m).unwrap_err();
        assert_eq!(refused("90", BareM::Minutes), DurationError::NoUnit("90".into()));
        assert_eq!(refused("6M", BareM::Minutes), DurationError::MinutesOrMonths("6".into()));
        assert_eq!(refused("6m", BareM::Refused), DurationError::MinutesOrMonths("6".into()));
        assert_eq!(refused("7 years", BareM::Minutes), DurationError::Calendar { days: 2557 });
        assert_eq!(refused("1y 6m", BareM::Minutes), DurationError::Calendar { days: 550 });
        assert_eq!(refused("1.5 months", BareM::Minutes), DurationError::PartOfAMonth);
        assert_eq!(refused("6m 15d", BareM::Minutes), DurationError::MinutesOrMonths("6".into()));
        assert_eq!(refused("120m 1h", BareM::Minutes), DurationError::MinutesOrMonths("120".into()));
        assert_eq!(refused("1,000d", BareM::Minutes), DurationError::Separator);
        assert_eq!(refused("1.000d", BareM::Minutes), DurationError::Separator);
        assert_eq!(refused("99999999999999999999999d", BareM::Minutes), DurationError::TooLong);
        for text in ["", "-1d", "d", "1 fortnight", "1 000d"] {
            assert_eq!(refused(text, BareM::Minutes), DurationError::Malformed, "{text}");
        }
    }

    #[test]
    fn spellings_of_a_year_and_a_half_agree() {
        for text in ["18 months", "18mo", "1.5y", "1y 6m", "1Y6M", "1 year 6 Months"] {
            assert_eq!(parse_length(text, BareM::Refused).unwrap().to_string(), "18mo", "{text}");
        }
    }

    #[test]
    fn a_formatted_duration_loads_again() {
        for millis in [0, 1, 60_000, 5_400_000, 90_061_001, 2_147_483_647_000] {
            let duration = Duration::from_millis(millis);
            assert_eq!(parse_duration(&format_duration(duration), BareM::Refused), Ok(duration));
        }
    }
}
