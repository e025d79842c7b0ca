//! The audit report for a terminal of 100 columns.

use std::time::Duration;

use bytesize::ByteSize;
use itertools::Itertools;

use super::{printable, table, wrap};
use crate::{
    audit::{
        CollectionReport, Finding, Report, SAVINGS_DAYS, Savings, Severity, ShardReport, Uncovered, Unestimated,
        Waived, rough_duration,
    },
    mongo::read::observe::{Count, Storage},
    policy::Code,
};

/// What the figures leave of a line.
const NAME_WIDTH: usize = 28;
/// Beyond this many rows, collections that have no finding are only counted.
const MOST_ROWS: usize = 40;
const LARGEST_UNCOVERED: usize = 15;
const FIELD_WIDTH: usize = 16;
const INDENT: &str = "  ";

pub fn render(report: &Report) -> String {
    let mut sections = Vec::new();
    sections.extend((!report.collections.is_empty()).then(|| collections(report)));
    sections.extend((!report.shards.is_empty()).then(|| shards(&report.shards)));
    sections.extend(listed(report).map(finding));
    sections.extend(report.waived.iter().filter(|waived| waived.finding.code != Code::Uncovered).map(waived));
    sections.extend((!report.uncovered.is_empty()).then(|| uncovered(&report.uncovered)));
    sections.extend((!report.savings.is_empty()).then(|| savings(&report.savings)));
    let unestimated = |one: &Unestimated| format!("{} has no estimate of savings: {}.", one.namespace, one.reason);
    sections.extend(report.unestimated.iter().map(|one| wrap(&printable(&unestimated(one)), "", INDENT)));
    sections.push(verdict(report));
    sections.join("\n")
}

/// Uncovered collections have a table instead.
fn listed(report: &Report) -> impl Iterator<Item = &Finding> {
    report.findings.iter().filter(|finding| finding.code != Code::Uncovered)
}

fn shards(shards: &[ShardReport]) -> String {
    let row = |shard: &ShardReport| {
        let monitor = shard.monitor.map_or("unknown", |monitor| if monitor.is_enabled { "on" } else { "off" });
        [shard.name.clone(), monitor.into(), shard.lag.map_or("unknown".into(), rough_duration)]
    };
    named_table(["SHARD", "TTL MONITOR", "REPLICATION LAG"], shards.iter().map(row), NAME_WIDTH)
}

fn uncovered(uncovered: &[Uncovered]) -> String {
    let row = |collection: &Uncovered| {
        let documents = collection.storage.and_then(|storage| storage.documents);
        let documents = documents.map_or("-".into(), |count| Count::exactly(count).to_string());
        let [live, allocated, reusable] = sizes(collection.storage);
        [collection.namespace.to_string(), documents, live, allocated, reusable]
    };
    let header = ["NO POLICY AND NO TTL", "DOCUMENTS", "LIVE", "ON DISK", "REUSABLE"];
    named_table(header, uncovered.iter().take(LARGEST_UNCOVERED).map(row), 2 * NAME_WIDTH)
        + &rest(uncovered.len().saturating_sub(LARGEST_UNCOVERED), "that are smaller")
}

fn savings(all: &[Savings]) -> String {
    let size = |bytes: u64| ByteSize(bytes).display().iec_short().to_string();
    let row = |one: &Savings| {
        let share = |bytes: u64| format!("{} ({}%)", size(bytes), bytes.saturating_mul(100) / one.live_bytes.max(1));
        let [month, quarter, year] = one.estimates.map(|freed| share(freed.bytes));
        let field = one.time_field.chars().take(FIELD_WIDTH).collect();
        [one.namespace.to_string(), field, size(one.live_bytes), month, quarter, year]
    };
    let [month, quarter, year] = SAVINGS_DAYS.map(|days| format!("OVER {days}d"));
    "Data by age, and so what each retention would free. Estimated from a sample, before compression:\n".to_owned()
        + &named_table(["LARGEST", "TIME FIELD", "LIVE", &month, &quarter, &year], all.iter().map(row), NAME_WIDTH)
}

fn waived(waived: &Waived) -> String {
    heading("waived", &waived.finding) + &wrap(&format!("Until {}: {}", waived.until, waived.reason), INDENT, INDENT)
}

fn heading(label: &str, finding: &Finding) -> String {
    let place = finding.namespace.as_ref().map_or("(server)".into(), ToString::to_string);
    format!("{}  {}  {}\n", label.to_uppercase(), finding.code.name(), printable(&place))
}

/// Worst first.
fn collections(report: &Report) -> String {
    let worst = report.worst_findings();
    let mut shown = report.worst_first();
    shown.truncate(MOST_ROWS.max(shown.partition_point(|collection| worst.contains_key(&collection.namespace))));
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    let count = |count: Option<Count>| or_dash(count.map(|count| count.to_string()));
    let row = |collection: &CollectionReport| {
        let [live, allocated, reusable] = sizes(collection.storage);
        let retention = match &collection.retention[..] {
            [] => "-".into(),
            [only] => only.clone(),
            [first, others @ ..] => format!("{first} +{}", others.len()),
        };
        let late = or_dash(collection.oldest_overdue_age.filter(|age| *age > Duration::ZERO).map(rough_duration));
        let (overdue, never) = (count(collection.overdue), count(collection.never_expiring));
        [collection.namespace.to_string(), retention, overdue, late, never, live, allocated, reusable]
    };
    let header = ["COLLECTION", "RETENTION", "OVERDUE", "LATE", "NO EXPIRY", "LIVE", "ON DISK", "REUSABLE"];
    named_table(header, shown.iter().copied().map(row), NAME_WIDTH)
        + &rest(report.collections.len() - shown.len(), "with no finding")
}

/// A table in which a name that is longer than `width` has a line to itself, above its figures.
fn named_table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>, width: usize) -> String {
    let (mut rows, mut long_names) = (rows.collect_vec(), vec![None]);
    for row in &mut rows {
        let is_long = textwrap::core::display_width(&printable(&row[0])) > width;
        long_names.push(is_long.then(|| printable(&std::mem::take(&mut row[0])) + "\n"));
    }
    table(header, rows).lines().zip(long_names).map(|(line, name)| name.unwrap_or_default() + line + "\n").collect()
}

fn rest(count: usize, which: &str) -> String {
    if count == 0 { String::new() } else { format!("... and {count} more {which}; --format json lists them all\n") }
}

fn sizes(storage: Option<Storage>) -> [String; 3] {
    let Some(storage) = storage else { return ["-"; 3].map(String::from) };
    [storage.live_bytes, storage.allocated_bytes, storage.reusable_bytes]
        .map(|size| ByteSize(size).display().iec_short().to_string())
}

fn finding(finding: &Finding) -> String {
    let mut text = heading(finding.severity.name(), finding);
    text += &wrap(&finding.message, INDENT, INDENT);
    if let Some(evidence) = finding.evidence.as_ref().filter(|evidence| !evidence.example_ids.is_empty()) {
        text += &wrap(&evidence.example_ids.iter().join(", "), "  Example _ids: ", "    ");
    }
    if !finding.has_script() {
        return text + &wrap(&finding.fix, "  Fix: ", "       ");
    }
    text += "  Fix, in mongosh:\n";
    // A command is never wrapped, so that it can be pasted, also where it is commented out.
    text.extend(finding.fix.lines().map(
        |line| match line.strip_prefix("// ").filter(|text| !text.starts_with("db.")) {
            Some(comment) => wrap(comment, "    // ", "    // "),
            None => format!("    {line}\n"),
        },
    ));
    text
}

fn verdict(report: &Report) -> String {
    let tally = |severity: &Severity| {
        let count = listed(report).filter(|finding| finding.severity == *severity).count();
        let is_plural = count > 1 && matches!(severity, Severity::Warning | Severity::Error);
        (count > 0).then(|| format!("{count} {}{}", severity.name(), if is_plural { "s" } else { "" }))
    };
    let tallies = Severity::ALL.iter().rev().filter_map(tally).join(", ");
    let tallies = if tallies.is_empty() { "no findings" } else { &tallies };
    let audited = report.collections.len();
    format!("Audited {audited} collection{} with a policy or a TTL: {tallies}.\n", if audited == 1 { "" } else { "s" })
}
