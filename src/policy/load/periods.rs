//! Validates how long things are kept: `retain_from`, `year_ends`, and the periods that count by them.

use jiff::tz::TimeZone;
use toml::{Spanned, Value};

use super::{SourceFile, controls, file, span_of};
use crate::{
    model::{BareM, Division, Length, Period},
    policy::Checked,
};

/// The calendar of one policy.
pub struct PeriodReader<'a> {
    source: &'a SourceFile,
    pub zone: TimeZone,
    from: Option<Division>,
}

impl<'a> PeriodReader<'a> {
    pub fn new(source: &'a SourceFile, written: &file::PolicyTable) -> Checked<Self> {
        let zone = written.time_zone.as_ref().map_or(Ok(TimeZone::UTC), |name| controls::time_zone(source, name))?;
        let from = written.retain_from.as_ref().map(|text| source.choice("retain_from", text, &Division::NAMES));
        let mut from = from.transpose()?;
        if let Some(day) = &written.year_ends {
            let problem = "`year_ends` needs retain_from = \"year_end\" or \"quarter_end\"";
            let missing = || source.error(day.span(), problem, "add that, or remove it");
            let division = from.filter(|division| !division.is_month()).ok_or_else(missing)?;
            from = Some(source.parsed(day, "`year_ends` is not a month and a day", |text| {
                let numbers = text.trim().split_once('-').map(|(month, day)| (month.parse(), day.parse()));
                let ending = numbers.and_then(|(month, day)| division.ending(month.ok()?, day.ok()?));
                ending.ok_or("write the month first, such as \"03-31\"; for quarters that end with February, \"02-29\"")
            })?);
        }
        Ok(Self { source, zone, from })
    }

    pub fn read(&self, key: &str, written: &Spanned<Value>, bare_m: BareM) -> Checked<Period> {
        Ok(Period::new(self.source.length(key, written, bare_m)?, &self.zone, self.from))
    }

    pub fn optional(&self, key: &str, written: &file::Quantity, bare_m: BareM) -> Checked<Option<Period>> {
        written.as_ref().map(|written| self.read(key, written, bare_m)).transpose()
    }

    pub fn unit(&self, written: &Spanned<String>) -> Checked<Period> {
        let length = self.source.parsed(written, "`unit` is not a unit of time", |name| {
            Length::of_unit(name.trim()).ok_or("write one of s, min, h, d, w, mo or y")
        })?;
        Ok(Period::new(length, &self.zone, self.from))
    }

    /// A TTL knows only seconds.
    pub fn require_fixed(&self, written: &file::PolicyTable, retain: &Period) -> Checked<()> {
        let days = retain.longest().as_secs().div_ceil(86_400);
        let (key, span) = match &written.retain_from {
            Some(from) => ("`retain_from`", from.span()),
            None => ("months or years", span_of(&written.retain)),
        };
        let problem = format!("a TTL knows only seconds, so expiry = \"ttl\" cannot have {key}");
        let fix = format!("write retain = \"{days}d\" alone, which is never shorter, or use expiry = \"managed\"");
        self.source.refuse_if(retain.is_by_calendar(), span, &problem, &fix)
    }
}
