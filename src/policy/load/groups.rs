//! Validates `retain_by` and `keep_last`.

use itertools::Itertools;

use super::{SourceFile, file, periods::PeriodReader};
use crate::{
    model::BareM,
    policy::{Checked, KeepLast, RetainBy, Scale},
};

/// The times of a group's newest documents must fit in one document.
const MOST_KEPT: i64 = 100_000;
const FOR_GOOD: [&str; 2] = ["never", "forever"];

pub fn retain_by(
    source: &SourceFile,
    written: &file::PolicyTable,
    periods: &PeriodReader<'_>,
) -> Checked<Option<RetainBy>> {
    let Some(written) = &written.retain_by else { return Ok(None) };
    let table = written.get_ref();
    let scale = match (&table.values, &table.unit) {
        (None, Some(unit)) => Scale::Unit(periods.unit(unit)?),
        (Some(values), None) if !values.is_empty() => {
            let entry = |(name, value): (&String, &toml::Spanned<toml::Value>)| {
                let text = value.get_ref().as_str().unwrap_or_default().trim();
                let is_for_good = FOR_GOOD.iter().any(|word| word.eq_ignore_ascii_case(text));
                let period = (!is_for_good).then(|| periods.read("values", value, BareM::Refused));
                Ok((name.clone(), period.transpose()?))
            };
            Scale::Values(values.iter().map(entry).collect::<Checked<_>>()?)
        }
        _ => {
            let fix =
                "write values = { free = \"30d\", pro = \"1y\" }, or unit = \"d\" if the value is a number of days";
            return Err(source.error(written.span(), "`retain_by` needs either `values` or `unit`", fix));
        }
    };
    let problem = "this is not a collection's full name";
    Ok(Some(RetainBy {
        field: source.field_path("field", &table.field)?,
        collection: source.parsed(&table.collection, problem, |name| name.trim().parse())?,
        key: table.key.as_ref().map_or(Ok("_id".to_owned()), |key| source.field_path("key", key))?,
        value: source.field_path("value", &table.value)?,
        scale,
    }))
}

pub fn keep_last(source: &SourceFile, written: &file::PolicyTable) -> Checked<Option<KeepLast>> {
    let Some(table) = written.keep_last.as_ref().map(toml::Spanned::get_ref) else { return Ok(None) };
    let per: Vec<String> = table.per.iter().map(|path| source.field_path("per", path)).collect::<Checked<_>>()?;
    let count = source.count("count", &Some(table.count.clone()), MOST_KEPT)?;
    Ok(count.map(|count| KeepLast { count, per: per.into_iter().unique().collect() }))
}
