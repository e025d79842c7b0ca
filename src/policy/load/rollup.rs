//! Validates one `[[policy.rollup]]`.

use std::collections::HashSet;

use jiff::tz::TimeZone;
use toml::Spanned;

use super::{
    SourceFile,
    controls::{self, LONGEST_TTL},
    file::{List, RollupTable},
    span_of,
};
use crate::{
    model::{BareM, Namespace, Period},
    policy::{Checked, Config, Rollup},
};

const UNITS: [&str; 8] = ["second", "minute", "hour", "day", "week", "month", "quarter", "year"];

pub fn validate(
    source: &SourceFile,
    table: &RollupTable,
    raw: Option<&Period>,
    own_zone: &TimeZone,
    config: &Config,
) -> Checked<Rollup> {
    let into = source.parsed(&table.into, "`into` is not a collection that a rollup can use", |name| {
        let into = name.trim().parse::<Namespace>().ok();
        let usable = into.filter(|into| !into.is_reserved(&config.daemon.control_database));
        usable.ok_or("write a full name, such as \"metrics.hourly\"")
    })?;
    let zone = table.time_zone.as_ref().map(|name| controls::time_zone(source, name)).transpose()?;
    let length = table.retain.as_ref().map(|written| source.length("retain", written, BareM::Refused)).transpose()?;
    // Its rows are removed by a TTL, which gets the most that the calendar can make of them.
    let retain = length.map(|length| Period::new(length, zone.as_ref().unwrap_or(own_zone), None).longest());
    let problem = "a rollup must outlive its raw data, and be within a TTL's range";
    let fix = "write more than the policy's `retain` and at most \"24855d\", or leave it out";
    let is_wrong = retain.is_some_and(|retain| Some(retain) <= raw.map(Period::longest) || retain > LONGEST_TTL);
    source.refuse_if(is_wrong, span_of(&table.retain), problem, fix)?;
    Ok(Rollup {
        into,
        unit: source.choice("unit", &table.unit, &UNITS.map(|unit| (unit, unit)))?,
        bin_size: source.count("bin_size", &table.bin_size, 100_000)?.unwrap_or(1),
        time_zone: zone.as_ref().and_then(|zone| zone.iana_name()).unwrap_or("UTC").to_owned(),
        by: paths(source, "by", &table.by)?,
        fields: paths(source, "fields", &table.fields)?.unwrap_or_default(),
        retain,
    })
}

fn paths(source: &SourceFile, key: &str, written: &List) -> Checked<Option<Vec<String>>> {
    let Some(written) = written else { return Ok(None) };
    let mut columns = HashSet::new();
    let twice = format!("two entries of `{key}` get the same name once dots become underscores");
    let path = |text: &Spanned<String>| match source.field_path(key, text)? {
        path if columns.insert(Rollup::column(&path)) => Ok(path),
        _ => Err(source.error(text.span(), &twice, "remove one")),
    };
    written.get_ref().iter().map(path).collect::<Checked<_>>().map(Some)
}
