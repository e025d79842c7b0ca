//! Validates one `[[policy]]`: its values, then whether they agree with each other.

use std::{ops::RangeInclusive, time::Duration};

use bytesize::ByteSize;
use toml::Spanned;

use super::{
    SourceFile, children, columns,
    controls::{self, LONGEST_TTL},
    file::{self, Quantity},
    groups,
    periods::PeriodReader,
    rollup, span_of,
};
use crate::{
    model::{BareM, Filter, Namespace, Pattern, Period, Placeholders, TimeFormats},
    policy::{
        ArchiveFormat, Archiving, Checked, Config, Expiry, ExportAt, Policy, Retention, Scale, TtlExport, Undated,
    },
};

const DEFAULT_BATCH_BYTES: usize = 3 << 20;
const BATCH_SIZES: RangeInclusive<ByteSize> = ByteSize::kb(1)..=ByteSize::mib(128);
const DEFAULT_SWEEP_DOCUMENTS: u64 = 50_000;
/// MongoDB's longest name, with a backslash before each character.
const MAX_PATTERN_BYTES: usize = 512;

pub fn validate(source: &SourceFile, written: &file::PolicyTable, config: &Config) -> Checked<Policy> {
    let collections = patterns(source, &written.collections, config)?;
    let periods = PeriodReader::new(source, written)?;
    let retention = retention(source, written, &periods, config)?;
    let file::PolicyTable { filter, placeholder_dates, sweep_documents, .. } = written;
    let filter = filter.as_ref().map(|text| source.parsed(text, "`filter` is not a valid query", Filter::parse));
    let mut policy = Policy {
        name: written.name.get_ref().trim().to_owned(),
        collections,
        filter: filter.transpose()?.filter(|filter| !filter.query().is_empty()),
        time_field: written.time_field.as_ref().map(|path| source.field_path("time_field", path)).transpose()?,
        time_formats: source.time_formats(&written.time_format)?,
        undated: source.choice_or_default("undated", &written.undated, &Undated::NAMES)?,
        placeholders: source.choice_or_default("placeholder_dates", placeholder_dates, &Placeholders::NAMES)?,
        retention,
        rollups: Vec::new(),
        children: <_>::default(),
        retain_by: groups::retain_by(source, written, &periods)?,
        keep_last: groups::keep_last(source, written)?,
        brake: written.brake.unwrap_or(true),
        batch_size: batch_size(source, &written.batch_size)?,
        batch_age: Duration::ZERO,
        sweep_documents: source.count("sweep_documents", sweep_documents, i64::MAX)?.unwrap_or(DEFAULT_SWEEP_DOCUMENTS),
        allow_untested_server: written.allow_untested_server,
        interval: config.daemon.interval,
    };
    let batch_age = source.duration("batch_age", &written.batch_age, BareM::Minutes)?;
    policy.batch_age = batch_age.unwrap_or_else(|| default_batch_age(&policy));
    for rollup in written.rollup.iter().flat_map(Spanned::get_ref) {
        policy.rollups.push(rollup::validate(source, rollup, policy.retain(), &periods.zone, config)?);
    }
    check_agreement(source, &policy, written)?;
    controls::check_all_used(source, &policy, written)?;
    policy.children.links = children::validate(source, written, &policy, config)?;
    Ok(policy)
}

/// Keys that have no place in the result are refused afterwards, by `check_all_used`.
fn retention(
    source: &SourceFile,
    written: &file::PolicyTable,
    periods: &PeriodReader<'_>,
    config: &Config,
) -> Checked<Retention> {
    let expiry = source.choice("expiry", &written.expiry, &Expiry::NAMES)?;
    let bare_m = if expiry == Expiry::Managed { BareM::Refused } else { BareM::Minutes };
    let retain = periods.optional("retain", &written.retain, bare_m)?;
    let archive = archiving(source, written, periods, config)?;
    let delete = written.delete.as_ref().is_some_and(|delete| *delete.get_ref());
    if expiry == Expiry::Never {
        let (problem, fix) = ("`retain` contradicts expiry = \"never\"", "remove it, or choose another expiry");
        source.refuse_if(retain.is_some(), span_of(&written.retain), problem, fix)?;
    } else {
        let problem = "`retain` is missing, and there is no default retention";
        source.refuse_if(retain.is_none(), written.expiry.span(), problem, "add it, such as retain = \"90d\"")?;
    }
    if let (Expiry::Managed, Some(retain)) = (expiry, retain.clone()) {
        let problem = "expiry = \"managed\" needs `archive`";
        let fix = "name an archive, or write archive = \"none\" to delete with no copy";
        source.refuse_if(written.archive.is_none(), written.expiry.span(), problem, fix)?;
        let (references, load) = (controls::references(source, written)?, controls::load(source, written)?);
        return Ok(Retention::Managed { retain, archive, delete, references, load });
    }
    let (problem, fix) = ("`delete` needs expiry = \"managed\"", "remove it, or let the daemon do the deleting");
    source.refuse_if(delete, span_of(&written.delete), problem, fix)?;
    if let (Expiry::Ttl, Some(retain)) = (expiry, retain.clone()) {
        periods.require_fixed(written, &retain)?;
        let reconcile_before =
            source.at_least("reconcile_before", &written.reconcile_before, Duration::from_secs(1))?;
        let brake_step = source.count("brake_step", &written.brake_step, 10_000_000)?;
        let export = archive.map(|archive| TtlExport { archive, reconcile_before, brake_step });
        return Ok(Retention::Ttl { retain, export });
    }
    let (problem, fix) = ("`archive` needs expiry = \"managed\" or \"ttl\"", "remove it, or choose one of those");
    source.refuse_if(archive.is_some(), span_of(&written.archive), problem, fix)?;
    Ok(retain.map_or(Retention::Never, |retain| Retention::External { retain }))
}

fn archiving(
    source: &SourceFile,
    written: &file::PolicyTable,
    periods: &PeriodReader<'_>,
    config: &Config,
) -> Checked<Option<Archiving>> {
    let find = |name: &str| {
        config.archives.get(name).cloned().ok_or_else(|| {
            let others: String = config.archives.keys().map(|other| format!(", or write \"{other}\"")).collect();
            let fix = format!("add [archives.{name}]{others}");
            source.error(span_of(&written.archive), &format!("there is no archive named `{name}`"), &fix)
        })
    };
    let name = written.archive.as_ref().map(|name| name.get_ref().trim());
    let store = name.filter(|name| !name.eq_ignore_ascii_case("none")).map(find).transpose()?;
    let export_at = controls::export_at(source, written)?;
    let retain = periods.optional("archive_retain", &written.archive_retain, BareM::Refused)?;
    let fields = controls::fields(source, written)?;
    let is_parquet = store.as_ref().is_some_and(|store| store.format == ArchiveFormat::Parquet);
    let columns = columns::validate(source, written, is_parquet)?;
    Ok(store.map(|store| Archiving { store, fields, columns, retain, export_at }))
}

fn default_batch_age(policy: &Policy) -> Duration {
    let (by_interval, retain) = (policy.interval * 10, policy.shortest_life().unwrap_or_default());
    match policy.expiry() {
        Expiry::Ttl => by_interval.min(policy.leads(retain).export / 8),
        _ if retain.is_zero() => by_interval,
        _ => by_interval.min(retain / 4),
    }
}

/// Refuses the first value that disagrees with another.
fn check_agreement(source: &SourceFile, policy: &Policy, written: &file::PolicyTable) -> Checked<()> {
    let (is_ttl, floor) = (policy.expiry() == Expiry::Ttl, policy.retain().cloned().unwrap_or_default());
    let (retain, outlasts) =
        (floor.longest(), |live: &Period| policy.archive_retain().is_some_and(|own| own.outlasts(live)));
    let of_tenants = match policy.retain_by.as_ref().map(|by| &by.scale) {
        Some(Scale::Values(values)) => &values[..],
        _ => &[],
    };
    let (key, problem, fix) = if written.archive_retain.is_some() && !outlasts(&floor) {
        let problem = "`archive_retain` needs an archive, and must be longer than `retain`";
        (span_of(&written.archive_retain), problem, "both count from a document's own time")
    } else if written.archive_retain.is_some() && !of_tenants.iter().flat_map(|(_, live)| live).all(outlasts) {
        let problem = "`archive_retain` must be longer than each of the `values` of `retain_by`";
        (span_of(&written.archive_retain), problem, "all count from a document's own time")
    } else if policy.undated == Undated::Quarantine && policy.archive().is_none() {
        let problem = "undated = \"quarantine\" needs an archive to copy to";
        (span_of(&written.undated), problem, "name one in `archive`, or write \"report\" or \"keep\"")
    } else if is_ttl && policy.time_formats != TimeFormats::DATE {
        let problem = "TTL only acts on dates, so `time_format` contradicts it";
        (span_of(&written.time_format), problem, "use expiry = \"managed\" for this format")
    } else if is_ttl && retain > LONGEST_TTL {
        let problem = "`retain` is longer than a TTL can be";
        (span_of(&written.retain), problem, "write \"24855d\" or less, or use expiry = \"managed\"")
    } else if is_ttl && retain.subsec_millis() > 0 {
        (span_of(&written.retain), "`retain` is finer than a TTL can be", "write whole seconds")
    } else if matches!(policy.export_at(), ExportAt::Age(age) if age > retain || (age == retain && is_ttl)) {
        let problem = "`export_after` is not before `retain` ends";
        (span_of(&written.export_after), problem, "shorten it; with retain = \"0s\", use `export_before`")
    } else {
        return Ok(());
    };
    Err(source.error(key, problem, fix))
}

pub fn patterns(source: &SourceFile, list: &Spanned<Vec<Spanned<String>>>, config: &Config) -> Checked<Vec<Pattern>> {
    let fix = "list at least one, such as \"shop.orders\"";
    source.refuse_if(list.get_ref().is_empty(), list.span(), "`collections` is empty", fix)?;
    let pattern = |text: &Spanned<String>| {
        let refuse_if = |is_wrong, problem: &str, fix: &str| source.refuse_if(is_wrong, text.span(), problem, fix);
        let problem = format!("this name or pattern is longer than {MAX_PATTERN_BYTES} bytes");
        let fix = "give each its own quotes, with commas between them";
        refuse_if(text.get_ref().len() > MAX_PATTERN_BYTES, &problem, fix)?;
        let problem = "`collections` takes no exclusions or regular expressions";
        let fix = "list the collections to cover; if the database's name starts so, put a backslash first";
        refuse_if(text.get_ref().trim_start().starts_with(['!', '^']), problem, fix)?;
        let pattern: Pattern = source.parsed(text, "this is not a collection's full name", str::parse)?;
        let (database, whole) = (pattern.literal_database().unwrap_or(""), pattern.to_string());
        let named = Namespace::new(database, whole.split_once('.').map_or("", |(_, collection)| collection));
        let problem = "a policy cannot cover admin, config, local, system.* or the control database";
        refuse_if(named.is_reserved(&config.daemon.control_database), problem, "remove this entry")?;
        Ok(pattern)
    };
    list.get_ref().iter().map(pattern).collect()
}

fn batch_size(source: &SourceFile, written: &Quantity) -> Checked<usize> {
    let Some(written) = written else { return Ok(DEFAULT_BATCH_BYTES) };
    let text = written.get_ref().as_str().map(str::trim).filter(|text| text.ends_with(char::is_alphabetic));
    let size = text.and_then(|text| text.parse::<ByteSize>().ok()).filter(|size| BATCH_SIZES.contains(size));
    let (problem, fix) = ("`batch_size` is not a size from 1KiB to 128MiB", "write it with a unit, such as \"8MiB\"");
    size.map(|size| size.as_u64() as usize).ok_or_else(|| source.error(written.span(), problem, fix))
}
