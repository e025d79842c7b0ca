//! Validates the keys of a policy that time its export and restrain its deletion.

use std::{ops::Range, time::Duration};

use jiff::tz::TimeZone;

use super::{file, values::span_of};
use crate::{
    model::{BadNamespace, BadWindow, BareM, Windows},
    policy::{
        config::Config,
        error::{Checked, SourceFile},
        rule::{Expiry, Load, Policy, Reference},
        timing::{ExportAt, Timing},
    },
};

pub fn timing(source: &SourceFile, written: &file::PolicyTable, config: &Config) -> Checked<Timing> {
    let second = Duration::from_secs(1);
    let age = source.duration("export_after", &written.export_after, BareM::Minutes)?;
    let export_at = match (age, source.at_least("export_before", &written.export_before, second)?) {
        (Some(_), Some(_)) => {
            return Err(source.error(
                span_of(&written.export_before),
                "`export_after` and `export_before` say the same thing twice",
                "keep one of them",
            ));
        }
        (Some(age), None) => ExportAt::Age(age),
        (None, lead) => lead.map_or(ExportAt::Default, ExportAt::Lead),
    };
    Ok(Timing {
        export_at,
        reconcile_before: source.at_least("reconcile_before", &written.reconcile_before, second)?,
        interval: config.daemon.interval,
    })
}

pub fn load(source: &SourceFile, written: &file::PolicyTable) -> Checked<Load> {
    let windows = match (&written.delete_windows, &written.time_zone) {
        (None, None) => None,
        (Some(windows), Some(zone)) if !windows.get_ref().is_empty() => Some(Windows {
            zone: TimeZone::get(zone.get_ref().trim()).map_err(|_| {
                source.error(
                    zone.span(),
                    "`time_zone` is not a zone that this host knows",
                    "write a name such as \"Europe/Berlin\" or \"UTC\"",
                )
            })?,
            windows: windows
                .get_ref()
                .iter()
                .map(|text| {
                    text.get_ref().parse().map_err(|error: BadWindow| {
                        source.error(text.span(), "this is not a time window", &error.to_string())
                    })
                })
                .collect::<Checked<_>>()?,
        }),
        (Some(windows), _) => {
            return Err(source.error(
                windows.span(),
                "`delete_windows` needs at least one window, and a `time_zone`",
                "add time_zone = \"UTC\", or the zone of these hours",
            ));
        }
        (None, Some(zone)) => {
            return Err(source.error(
                zone.span(),
                "`time_zone` has no effect without `delete_windows`",
                "add the windows, or remove it",
            ));
        }
    };
    Ok(Load {
        max_rate: source.count("max_rate", &written.max_rate, 1..=1_000_000_000)?,
        max_per_cycle: source.count("max_per_cycle", &written.max_per_cycle, 1..=i64::MAX)?,
        windows,
    })
}

pub fn fields(source: &SourceFile, written: &file::PolicyTable) -> Checked<Option<Vec<String>>> {
    let Some(list) = &written.fields else { return Ok(None) };
    if list.get_ref().is_empty() {
        return Err(source.error(
            list.span(),
            "`fields` is empty",
            "list the fields to archive, or remove it to archive whole documents",
        ));
    }
    let field = |written: &toml::Spanned<String>| {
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
        let name = &written.collection;
        Ok(Reference {
            collection: name.get_ref().trim().parse().map_err(|error: BadNamespace| {
                source.error(name.span(), "this is not a collection's full name", &error.to_string())
            })?,
            field: source.field_path("field", &written.field)?,
            key: written.key.as_ref().map_or(Ok("_id".to_owned()), |key| source.field_path("key", key))?,
        })
    };
    written.keep_if_referenced.iter().flat_map(|list| list.get_ref()).map(reference).collect()
}

/// The first of these keys that the rest of the policy leaves without meaning: where, what is wrong, and the mend.
pub fn contradiction(policy: &Policy, written: &file::PolicyTable) -> Option<(Range<usize>, String, &'static str)> {
    let given = |key: &'static str, span: Range<usize>| (!span.is_empty()).then_some((key, span));
    let is_archived = policy.store().is_some();
    let for_export = [
        given("export_after", span_of(&written.export_after)),
        given("export_before", span_of(&written.export_before)),
        given("fields", span_of(&written.fields)),
    ];
    let for_ttl = [
        given("reconcile_before", span_of(&written.reconcile_before)),
        given("brake_step", span_of(&written.brake_step)),
    ];
    let for_managed = [
        given("keep_if_referenced", span_of(&written.keep_if_referenced)),
        given("max_rate", span_of(&written.max_rate)),
        given("max_per_cycle", span_of(&written.max_per_cycle)),
        given("delete_windows", span_of(&written.delete_windows)),
    ];
    let unmet = |keys: &[Option<(&str, Range<usize>)>], is_met: bool, needs: &str| {
        let (key, span) = keys.iter().flatten().next().filter(|_| !is_met)?;
        Some((span.clone(), format!("`{key}` needs {needs}"), "remove it, or change the policy to match"))
    };
    let groups = [
        unmet(&for_export, is_archived, "an archive"),
        unmet(&for_ttl, is_archived && policy.expiry == Expiry::Ttl, "expiry = \"ttl\" and an archive"),
        unmet(&[given("rollup", span_of(&written.rollup))], policy.has_work(), "an archive, or delete = true"),
        unmet(&for_managed, policy.expiry == Expiry::Managed, "expiry = \"managed\""),
    ];
    let is_too_late = matches!((policy.timing.export_at, policy.retain), (ExportAt::Age(age), Some(retain)) if age > retain || (age == retain && policy.expiry == Expiry::Ttl));
    groups.into_iter().flatten().next().or_else(|| {
        is_too_late.then(|| {
            (
                span_of(&written.export_after),
                "`export_after` is not before `retain` ends".to_owned(),
                "shorten it; with retain = \"0s\", use `export_before`",
            )
        })
    })
}
