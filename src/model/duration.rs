//! Durations as people write them. Libraries guess at months, years and `M`; retention must not.

use std::time::Duration;

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
const LONGEST_MONTH: f64 = (31 * DAY) as f64;
const LONGEST: Duration = Duration::from_secs(1_000 * 366 * DAY);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("needs a unit")]
    NoUnit(String),
    #[error("is ambiguous: `m` could mean minutes or months")]
    MinutesOrMonths(String),
    #[error("is ambiguous: months and years vary in length")]
    Calendar { days: u64 },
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
            Self::MinutesOrMonths(n) => format!("write \"{n}min\" for minutes; give months in days, such as \"180d\""),
            Self::Calendar { days } => format!("write it in days: \"{days}d\" is never shorter"),
            Self::Separator => "write a whole number with no separator, such as \"1500s\"".into(),
            Self::TooLong => "to keep data for good, use expiry = \"never\"".into(),
            Self::Malformed => "write a number and one of ms, s, min, h, d or w, such as \"30d\"".into(),
        }
    }
}

/// How to read a bare `m`. Where data is destroyed by the value, "6m" meant as months would be a disaster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BareM {
    Minutes,
    Refused,
}

pub fn parse_duration(text: &str, bare_m: BareM) -> Result<Duration, DurationError> {
    let mut rest = text.trim();
    let mut total = Duration::ZERO;
    let (mut is_first, mut is_calendar) = (true, false);
    let mut before_bare_m: Option<&str> = None;
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || matches!(c, '.' | ','));
        let (unit, after) = split_while(after, char::is_alphabetic);
        if unit.is_empty() && !after.is_empty() {
            return Err(DurationError::Malformed);
        }
        let amount = parse_amount(number)?;
        // In "1h30m" the company it keeps makes `m` plain.
        let is_alone = is_first && after.is_empty();
        let unit_seconds = match unit.to_lowercase().as_str() {
            "" => return Err(DurationError::NoUnit(number.to_owned())),
            "m" if is_alone && (unit == "M" || bare_m == BareM::Refused) => {
                return Err(DurationError::MinutesOrMonths(number.to_owned()));
            }
            "ms" | "millisecond" | "milliseconds" => 0.001,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" if is_calendar => LONGEST_MONTH,
            "m" | "min" | "mins" | "minute" | "minutes" => MINUTE as f64,
            "h" | "hr" | "hrs" | "hour" | "hours" => HOUR as f64,
            "d" | "day" | "days" => DAY as f64,
            "w" | "wk" | "week" | "weeks" => (7 * DAY) as f64,
            "mo" | "mon" | "month" | "months" => LONGEST_MONTH,
            "y" | "yr" | "yrs" | "year" | "years" => 365.25 * DAY as f64,
            _ => return Err(DurationError::Malformed),
        };
        // "6m 15d" reads like months.
        if let Some(number) = before_bare_m.filter(|_| unit_seconds > MINUTE as f64 && !is_calendar) {
            return Err(DurationError::MinutesOrMonths(number.to_owned()));
        }
        before_bare_m = unit.eq_ignore_ascii_case("m").then_some(number).or(before_bare_m);
        is_calendar |= unit_seconds >= LONGEST_MONTH;
        total = total.saturating_add(Duration::from_millis((amount * unit_seconds * 1000.0).round() as u64));
        if total > LONGEST {
            return Err(DurationError::TooLong);
        }
        match after {
            "" if is_calendar => return Err(DurationError::Calendar { days: total.as_secs().div_ceil(DAY) }),
            "" => return Ok(total),
            _ => (rest, is_first) = (after, false),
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
        assert_eq!(refused("1y 6m", BareM::Minutes), DurationError::Calendar { days: 552 });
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
    fn a_formatted_duration_loads_again() {
        for millis in [0, 1, 60_000, 5_400_000, 90_061_001, 2_147_483_647_000] {
            let duration = Duration::from_millis(millis);
            assert_eq!(parse_duration(&format_duration(duration), BareM::Refused), Ok(duration));
        }
    }
}
