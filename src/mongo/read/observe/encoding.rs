//! Times that no `time_format` reads: what they are, and the updates that make dates of them.

use std::sync::LazyLock;

use bson::{Bson, Document, RawBsonRef, RawDocument, bson, doc};
use regex_lite::Regex;

use super::conversion::{Conversion, only_if_single};
use crate::model::{Moment, TimeFormat, is_field_path};

const DEEPEST: usize = 3;
/// No zone reads a clock later than this one does, so nothing expires early.
const LAST_ZONE: &str = "-12:00";
const CLOCK: &str = "(?:,? ([0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?(?: ?[AP]M)?))?$";
const OVER_TWELVE: &str = "(1[3-9]|2[0-9]|3[01])";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Encoding {
    /// A subdocument with a time at this path.
    Inside(String, TimeFormat),
    /// A subdocument with the field `$date`.
    ExtendedJson,
    Text(TextNotation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TextNotation {
    Seconds,
    Millis,
    AspNet,
    JavaScript,
    Rfc2822,
    YearFirst,
    DayFirst,
    MonthFirst,
    /// Its day and month could be swapped.
    EitherOrder,
}

impl TextNotation {
    /// The last three share a pattern.
    const DISTINCT: [Self; 7] = [
        Self::Seconds,
        Self::Millis,
        Self::AspNet,
        Self::JavaScript,
        Self::Rfc2822,
        Self::YearFirst,
        Self::EitherOrder,
    ];

    /// The server reads these as we do. Years before 2000 are left alone, since placeholders lie there.
    fn pattern(self) -> String {
        match self {
            Self::Seconds => "^(1[0-9]{9})$".into(),
            Self::Millis => "^(1[0-9]{12})$".into(),
            Self::AspNet => r"^/Date\((1[0-9]{12})(?:[+-][0-9]{4})?\)/$".into(),
            Self::JavaScript => "^[A-Z][a-z]{2} ([A-Z][a-z]{2} [0-9]{2} 20[0-9]{2} [0-9:]{8}) GMT([+-][0-9]{4})".into(),
            Self::Rfc2822 => {
                "^(?:[A-Z][a-z]{2}, )?([0-9]{1,2} [A-Z][a-z]{2} 20[0-9]{2} [0-9:]{8}) (GMT|[+-][0-9]{4})$".into()
            }
            Self::YearFirst => format!("^(20[0-9]{{2}})[/.]([0-9]{{1,2}})[/.]([0-9]{{1,2}}){CLOCK}"),
            _ => format!("^([0-9]{{1,2}})[/.-]([0-9]{{1,2}})[/.-](20[0-9]{{2}}){CLOCK}"),
        }
    }

    fn of(text: &str) -> Option<Self> {
        static PATTERNS: LazyLock<Vec<(TextNotation, Regex)>> = LazyLock::new(|| {
            let compiled = |one: TextNotation| Some((one, Regex::new(&one.pattern()).ok()?));
            TextNotation::DISTINCT.into_iter().filter_map(compiled).collect()
        });
        let (notation, parts) = PATTERNS.iter().find_map(|(one, pattern)| Some((*one, pattern.captures(text)?)))?;
        if notation != Self::EitherOrder {
            return Some(notation);
        }
        match [1, 2].map(|part| parts[part].parse::<u8>().unwrap_or(0)) {
            [13..=31, 1..=12] => Some(Self::DayFirst),
            [1..=12, 13..=31] => Some(Self::MonthFirst),
            [1..=12, 1..=12] => Some(notation),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Seconds => "epoch seconds as text",
            Self::Millis => "epoch milliseconds as text",
            Self::AspNet => "ASP.NET's /Date(milliseconds)/",
            Self::JavaScript => "the text of JavaScript's Date.toString()",
            Self::Rfc2822 => "RFC 2822 text, as in e-mail and HTTP",
            Self::YearFirst => "year/month/day text",
            Self::DayFirst => "day/month/year text",
            Self::MonthFirst => "month/day/year text",
            Self::EitherOrder => "text whose day and month could be swapped",
        }
    }

    pub fn has_zone(self) -> bool {
        self < Self::YearFirst
    }

    /// The filter and the pipeline of the update. Unless `is_told`, it leaves alone what the other order would read too.
    pub fn update(self, path: &str, is_told: bool) -> (Document, Document) {
        let part = |position: i32| bson!({ "$ifNull": [{ "$arrayElemAt": ["$$found.captures", position] }, ""] });
        let value = Bson::from(format!("${path}"));
        let number = |millis_each: i32| bson!({ "$toDate": { "$multiply": [{ "$toLong": part(0) }, millis_each] } });
        let day = |[year, month, day]: [i32; 3]| {
            let text = doc! { "$concat": [part(year), "-", part(month), "-", part(day), " ", part(3)] };
            bson!({ "$dateFromString": { "dateString": text, "timezone": LAST_ZONE, "onError": &value } })
        };
        let date = match self {
            Self::Seconds => number(1000),
            Self::Millis | Self::AspNet => number(1),
            Self::JavaScript | Self::Rfc2822 => {
                bson!({ "$dateFromString": { "dateString": { "$concat": [part(0), " ", part(1)] }, "onError": &value } })
            }
            Self::YearFirst => day([0, 1, 2]),
            Self::DayFirst => day([2, 1, 0]),
            Self::MonthFirst => day([2, 0, 1]),
            Self::EitherOrder => value.clone(),
        };
        let ahead = match self {
            Self::DayFirst if !is_told => format!("^(?={OVER_TWELVE}[/.-])"),
            Self::MonthFirst if !is_told => format!("^(?=[0-9]+[/.-]{OVER_TWELVE}[/.-])"),
            _ => String::new(),
        };
        let found = doc! { "$regexFind": { "input": &value, "regex": self.pattern() } };
        let filter = only_if_single(path, doc! { "$type": "string", "$regex": ahead + &self.pattern() });
        (filter, doc! { "$set": { path: { "$let": { "vars": { "found": found }, "in": date } } } })
    }
}

impl Encoding {
    /// A subdocument can have several times. Where one is a date, only the dates count.
    pub(super) fn of(value: RawBsonRef<'_>, now: Moment) -> Vec<Self> {
        match value {
            RawBsonRef::String(text) => TextNotation::of(text).map(Self::Text).into_iter().collect(),
            RawBsonRef::Document(inner) if matches!(inner.get("$date"), Ok(Some(_))) => vec![Self::ExtendedJson],
            RawBsonRef::Document(inner) => {
                let mut found = times_in(inner, now, DEEPEST);
                let best = found.iter().map(|(_, format)| *format).min();
                found.retain(|(path, format)| Some(*format) == best && is_field_path(path));
                found.into_iter().map(|(path, format)| Self::Inside(path, format)).collect()
            }
            _ => Vec::new(),
        }
    }
}

fn times_in(document: &RawDocument, now: Moment, depth: usize) -> Vec<(String, TimeFormat)> {
    let is_plausible = |format: TimeFormat, value| match format.counting() {
        Some(_) => Conversion::new(format, now).read(value).is_some_and(|read| read.is_ok()),
        None => format != TimeFormat::ObjectId && format.read(value).is_some(),
    };
    let mut found = Vec::new();
    for (name, value) in document.iter().map_while(Result::ok) {
        let inner = value.as_document().filter(|_| depth > 1).map(|inner| times_in(inner, now, depth - 1));
        found.extend(inner.into_iter().flatten().map(|(path, format)| (format!("{name}.{path}"), format)));
        let format = TimeFormat::NAMES.into_iter().map(|(_, format)| format).find(|one| is_plausible(*one, value));
        found.extend(format.map(|format| (name.to_string(), format)));
    }
    found
}
