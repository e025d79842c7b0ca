//! Validates the keys of a policy that time its export and restrain its deletion.

use std::time::Duration;

use jiff::tz::TimeZone;
use toml::Spanned;

use super::{SourceFile, file, span_of};
use crate::{
    model::{BareM, Period, Windows},
    policy::{Checked, Expiry, ExportAt, Load, Policy, Reference},
};

pub const LONGEST_TTL: Duration = Duration::from_secs(i32::MAX as u64 - 1);

pub fn export_at(source: &SourceFile, written: &file::PolicyTable) -> Checked<ExportAt> {
    let age = source.duration("export_after", &written.export_after, BareM::Minutes)?;
    let lead = source.at_least("export_before", &written.export_before, Duration::from_secs(1))?;
    let twice = "`export_after` and `export_before` say the same thing twice";
    source.refuse_if(age.is_some() && lead.is_some(), span_of(&written.export_before), twice, "keep one of them")?;
    Ok(age.map(ExportAt::Age).or(lead.map(ExportAt::Lead)).unwrap_or(ExportAt::Default))
}

pub fn time_zone(source: &SourceFile, written: &Spanned<String>) -> Checked<TimeZone> {
    source.parsed(written, "`time_zone` is not a zone that this host knows", |name| {
        let zone = TimeZone::get(name.trim()).ok().filter(|zone| zone.iana_name().is_some());
        zone.ok_or("write a name such as \"Europe/Berlin\" or \"UTC\"")
    })
}

pub fn load(source: &SourceFile, written: &file::PolicyTable) -> Checked<Load> {
    let window = |text| source.parsed(text, "this is not a time window", str::parse);
    let windows = match (&written.delete_windows, &written.time_zone) {
        (None, _) => None,
        (Some(windows), Some(zone)) if !windows.get_ref().is_empty() => Some(Windows {
            zone: time_zone(source, zone)?,
            windows: windows.get_ref().iter().map(window).collect::<Checked<_>>()?,
        }),
        (Some(windows), _) => {
            let problem = "`delete_windows` needs at least one window, and a `time_zone`";
            return Err(source.error(windows.span(), problem, "add time_zone = \"UTC\", or the zone of these hours"));
        }
    };
    Ok(Load {
        max_rate: source.count("max_rate", &written.max_rate, 1_000_000_000)?,
        max_per_cycle: source.count("max_per_cycle", &written.max_per_cycle, i64::MAX)?,
        windows,
    })
}

pub fn fields(source: &SourceFile, written: &file::PolicyTable) -> Checked<Option<Vec<String>>> {
    let Some(list) = &written.fields else { return Ok(None) };
    let fix = "list the fields to archive, or remove it to archive whole documents";
    source.refuse_if(list.get_ref().is_empty(), list.span(), "`fields` is empty", fix)?;
    let field = |written: &Spanned<String>| {
        let path = source.field_path("fields", written)?;
        // Taken as a name it would match nothing, and what was meant would be lost with the document.
        if path.contains(['*', '[', ',']) || path.starts_with(['-', '!']) || path.split('.').any(|part| part == "$") {
            let fix = "name each field to keep in its own quotes, such as \"customer\" or \"items.sku\"";
            return Err(source.error(written.span(), "`fields` takes no patterns, lists or exclusions", fix));
        }
        Ok(path)
    };
    list.get_ref().iter().map(field).collect::<Checked<_>>().map(Some)
}

pub fn references(source: &SourceFile, written: &file::PolicyTable) -> Checked<Vec<Reference>> {
    let reference = |written: &file::ReferenceTable| {
        let problem = "this is not a collection's full name";
        Ok(Reference {
            collection: source.parsed(&written.collection, problem, |name| name.trim().parse())?,
            field: source.field_path("field", &written.field)?,
            key: written.key.as_ref().map_or(Ok("_id".to_owned()), |key| source.field_path("key", key))?,
            is_link: false,
        })
    };
    written.keep_if_referenced.iter().flat_map(|list| list.get_ref()).map(reference).collect()
}

/// Refuses the first key that the rest of the policy leaves without meaning.
pub fn check_all_used(source: &SourceFile, policy: &Policy, written: &file::PolicyTable) -> Checked<()> {
    let archive = (policy.archive().is_some(), "an archive");
    let ttl_export = (policy.exports_ahead_of_ttl(), "expiry = \"ttl\" and an archive");
    let managed = (policy.expiry() == Expiry::Managed, "expiry = \"managed\"");
    let uses_zone = written.delete_windows.is_some()
        || policy.retain_by.is_some()
        || !policy.rollups.is_empty()
        || policy.retain().into_iter().chain(policy.archive_retain()).any(Period::is_by_calendar);
    let keys = [
        ("export_after", span_of(&written.export_after), archive),
        ("export_before", span_of(&written.export_before), archive),
        ("fields", span_of(&written.fields), archive),
        ("reconcile_before", span_of(&written.reconcile_before), ttl_export),
        ("brake_step", span_of(&written.brake_step), ttl_export),
        ("rollup", span_of(&written.rollup), (policy.has_work(), "an archive, or delete = true")),
        ("keep_if_referenced", span_of(&written.keep_if_referenced), managed),
        ("children", span_of(&written.children), managed),
        ("retain_by", span_of(&written.retain_by), managed),
        ("keep_last", span_of(&written.keep_last), managed),
        ("retain_from", span_of(&written.retain_from), (policy.retain().is_some(), "`retain`")),
        ("time_zone", span_of(&written.time_zone), (uses_zone, "`delete_windows`, `retain_from`, months or years")),
        ("max_rate", span_of(&written.max_rate), managed),
        ("max_per_cycle", span_of(&written.max_per_cycle), managed),
        ("delete_windows", span_of(&written.delete_windows), managed),
    ];
    match keys.into_iter().find(|(_, span, (is_met, _))| !span.is_empty() && !is_met) {
        Some((key, span, (_, needs))) => {
            Err(source.error(span, &format!("`{key}` needs {needs}"), "remove it, or change the policy to match"))
        }
        None => Ok(()),
    }
}
