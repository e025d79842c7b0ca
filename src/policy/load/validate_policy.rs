//! Validates one `[[policy]]`: its values, then whether they agree with each other.

use std::{ops::Range, time::Duration};

use bytesize::ByteSize;
use toml::Spanned;

use super::{
    file::{self, Quantity, Text},
    validate_controls,
    values::span_of,
};
use crate::{
    model::{BareM, Filter, Namespace, Pattern, Placeholders, TimeFormat},
    policy::{
        columns,
        config::{ArchiveFormat, Config},
        error::{Checked, SourceFile},
        rollup,
        rule::{ArchiveChoice, Expiry, Policy, Undated},
        timing::Timing,
    },
};

const DEFAULT_BATCH_BYTES: usize = 3 << 20;
const DEFAULT_SWEEP_DOCUMENTS: u64 = 50_000;
/// What the TTL monitor removes from one index before it turns to the next.
const DEFAULT_BRAKE_STEP: u64 = 50_000;
/// MongoDB's longest name, with a backslash before each character.
const MAX_PATTERN_BYTES: usize = 512;
pub const LONGEST_TTL: Duration = Duration::from_secs(i32::MAX as u64 - 1);

pub fn validate(source: &SourceFile, written: &file::PolicyTable, config: &Config) -> Checked<Policy> {
    let expiry = source.choice("expiry", &written.expiry, &Expiry::NAMES)?;
    let bare_m = if expiry == Expiry::Managed { BareM::Refused } else { BareM::Minutes };
    let retain = source.duration("retain", &written.retain, bare_m)?;
    let batch_age = source.duration("batch_age", &written.batch_age, BareM::Minutes)?;
    let timing = validate_controls::timing(source, written, config)?;
    let archive = archive(source, &written.archive, config)?;
    let is_parquet = matches!(&archive, ArchiveChoice::Store(store) if store.format == ArchiveFormat::Parquet);
    let policy = Policy {
        name: written.name.get_ref().trim().to_owned(),
        collections: patterns(source, &written.collections, config)?,
        expiry,
        time_field: written.time_field.as_ref().map(|path| source.field_path("time_field", path)).transpose()?,
        time_format: source
            .optional_choice("time_format", &written.time_format, &TimeFormat::NAMES)?
            .unwrap_or_default(),
        undated: source.optional_choice("undated", &written.undated, &Undated::NAMES)?.unwrap_or_default(),
        placeholders: source
            .optional_choice("placeholder_dates", &written.placeholder_dates, &Placeholders::NAMES)?
            .unwrap_or_default(),
        retain,
        archive,
        delete: written.delete.as_ref().is_some_and(|delete| *delete.get_ref()),
        filter: filter(source, &written.filter)?,
        batch_size: batch_size(source, &written.batch_size)?,
        batch_age: batch_age.unwrap_or_else(|| default_batch_age(expiry, &timing, retain.unwrap_or_default())),
        sweep_documents: source
            .count("sweep_documents", &written.sweep_documents, 1..=i64::MAX)?
            .unwrap_or(DEFAULT_SWEEP_DOCUMENTS),
        archive_retain: source.duration("archive_retain", &written.archive_retain, BareM::Refused)?,
        timing,
        brake: written.brake.as_ref().is_none_or(|brake| *brake.get_ref()),
        brake_step: source.count("brake_step", &written.brake_step, 1..=10_000_000)?.unwrap_or(DEFAULT_BRAKE_STEP),
        fields: validate_controls::fields(source, written)?,
        columns: columns::validate(source, written, is_parquet)?,
        references: validate_controls::references(source, written)?,
        load: validate_controls::load(source, written)?,
        rollups: written
            .rollup
            .iter()
            .flat_map(Spanned::get_ref)
            .map(|written| rollup::validate(source, written, retain, config))
            .collect::<Checked<_>>()?,
        allow_untested_server: written.allow_untested_server.as_ref().is_some_and(|allow| *allow.get_ref()),
    };
    let basic = contradiction(&policy, written).map(|(span, problem, fix)| (span, problem.to_owned(), fix));
    match basic.or_else(|| validate_controls::contradiction(&policy, written)) {
        Some((span, problem, fix)) => Err(source.error(span, &problem, fix)),
        None => Ok(policy),
    }
}

fn default_batch_age(expiry: Expiry, timing: &Timing, retain: Duration) -> Duration {
    let by_interval = timing.interval * 10;
    match expiry {
        Expiry::Ttl => by_interval.min(timing.leads(retain).export / 8),
        _ if retain.is_zero() => by_interval,
        _ => by_interval.min(retain / 4),
    }
}

/// The first setting that disagrees with another: where, what is wrong, and the mend.
fn contradiction(policy: &Policy, written: &file::PolicyTable) -> Option<(Range<usize>, &'static str, &'static str)> {
    let is = |expiry| policy.expiry == expiry;
    let retain = policy.retain.unwrap_or_default();
    [
        (
            !is(Expiry::Never) && policy.retain.is_none(),
            written.expiry.span(),
            "`retain` is missing, and there is no default retention",
            "add it, such as retain = \"90d\"",
        ),
        (
            is(Expiry::Never) && policy.retain.is_some(),
            span_of(&written.retain),
            "`retain` contradicts expiry = \"never\"",
            "remove it, or choose another expiry",
        ),
        (
            policy.delete && !is(Expiry::Managed),
            span_of(&written.delete),
            "`delete` needs expiry = \"managed\"",
            "remove it, or let the daemon do the deleting",
        ),
        (
            is(Expiry::Managed) && written.archive.is_none(),
            written.expiry.span(),
            "expiry = \"managed\" needs `archive`",
            "name an archive, or write archive = \"none\" to delete with no copy",
        ),
        (
            !is(Expiry::Managed) && !is(Expiry::Ttl) && policy.store().is_some(),
            span_of(&written.archive),
            "`archive` needs expiry = \"managed\" or \"ttl\"",
            "remove it, or choose one of those",
        ),
        (
            policy.archive_retain.is_some_and(|archive_retain| archive_retain <= retain || policy.store().is_none()),
            span_of(&written.archive_retain),
            "`archive_retain` needs an archive, and must be longer than `retain`",
            "both count from a document's own time",
        ),
        (
            policy.undated == Undated::Quarantine && policy.store().is_none(),
            span_of(&written.undated),
            "undated = \"quarantine\" needs an archive to copy to",
            "name one in `archive`, or write \"report\" or \"keep\"",
        ),
        (
            is(Expiry::Ttl) && policy.time_format != TimeFormat::Date,
            span_of(&written.time_format),
            "TTL only acts on dates, so `time_format` contradicts it",
            "use expiry = \"managed\" for this format",
        ),
        (
            is(Expiry::Ttl) && retain > LONGEST_TTL,
            span_of(&written.retain),
            "`retain` is longer than a TTL can be",
            "write \"24855d\" or less, or use expiry = \"managed\"",
        ),
        (
            is(Expiry::Ttl) && retain.subsec_millis() > 0,
            span_of(&written.retain),
            "`retain` is finer than a TTL can be",
            "write whole seconds",
        ),
    ]
    .into_iter()
    .find_map(|(applies, span, problem, fix)| applies.then_some((span, problem, fix)))
}

pub fn patterns(
    source: &SourceFile,
    written: &Spanned<Vec<Spanned<String>>>,
    config: &Config,
) -> Checked<Vec<Pattern>> {
    if written.get_ref().is_empty() {
        return Err(source.error(
            written.span(),
            "`collections` is empty",
            "list at least one, such as \"shop.orders\"",
        ));
    }
    let pattern = |text: &Spanned<String>| {
        if text.get_ref().len() > MAX_PATTERN_BYTES {
            let problem = format!("this name or pattern is longer than {MAX_PATTERN_BYTES} bytes");
            return Err(source.error(text.span(), &problem, "give each its own quotes, with commas between them"));
        }
        if text.get_ref().trim_start().starts_with(['!', '^']) {
            let fix = "list the collections to cover; if the database's name starts so, put a backslash first";
            return Err(source.error(text.span(), "`collections` takes no exclusions or regular expressions", fix));
        }
        let pattern = text
            .get_ref()
            .parse::<Pattern>()
            .map_err(|error| source.error(text.span(), "this is not a collection's full name", &error.to_string()))?;
        let named = Namespace::new(
            pattern.literal_database().unwrap_or(""),
            pattern.to_string().split_once('.').map_or("", |(_, collection)| collection),
        );
        if named.is_reserved(&config.daemon.control_database) {
            return Err(source.error(
                text.span(),
                "a policy cannot cover admin, config, local, system.* or the control database",
                "remove this entry",
            ));
        }
        Ok(pattern)
    };
    written.get_ref().iter().map(pattern).collect()
}

fn archive(source: &SourceFile, written: &Text, config: &Config) -> Checked<ArchiveChoice> {
    let Some(written) = written else { return Ok(ArchiveChoice::None) };
    let name = written.get_ref().trim();
    match config.archives.get(name) {
        Some(archive) => Ok(ArchiveChoice::Store(archive.clone())),
        None if name.eq_ignore_ascii_case("none") => Ok(ArchiveChoice::None),
        None => {
            let known: String = config.archives.keys().map(|known| format!(", or write \"{known}\"")).collect();
            Err(source.error(
                written.span(),
                &format!("there is no archive named `{name}`"),
                &format!("add [archives.{name}]{known}"),
            ))
        }
    }
}

fn filter(source: &SourceFile, written: &Text) -> Checked<Option<Filter>> {
    let Some(written) = written else { return Ok(None) };
    let filter = Filter::parse(written.get_ref())
        .map_err(|error| source.error(written.span(), "`filter` is not a valid query", &error.to_string()))?;
    Ok(Some(filter).filter(|filter| !filter.query().is_empty()))
}

fn batch_size(source: &SourceFile, written: &Quantity) -> Checked<usize> {
    let Some(written) = written else { return Ok(DEFAULT_BATCH_BYTES) };
    let text = written.get_ref().as_str().map(str::trim).filter(|text| text.ends_with(char::is_alphabetic));
    let size = text
        .and_then(|text| text.parse::<ByteSize>().ok())
        .filter(|size| (ByteSize::kb(1)..=ByteSize::mib(128)).contains(size));
    size.map(|size| size.as_u64() as usize).ok_or_else(|| {
        source.error(
            written.span(),
            "`batch_size` is not a size from 1KiB to 128MiB",
            "write it with a unit, such as \"8MiB\"",
        )
    })
}
