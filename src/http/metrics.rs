//! The Prometheus exposition. It is built anew for each scrape, so series vanish with their collections.

use std::collections::BTreeMap;

use prometheus::{
    TextEncoder,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

use super::{Snapshot, Work};
use crate::{
    audit::{Code, CollectionReport, Report},
    policy::{Moment, Namespace},
};

type Labels<'a> = Vec<(&'static str, &'a str)>;

#[derive(Default)]
struct Exposition(Vec<MetricFamily>);

impl Exposition {
    /// Names that end in `_total` are counters. A family with no series is left out.
    fn family<'a>(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels<'a>, f64)>) {
        let is_counter = name.ends_with("_total");
        let metrics: Vec<Metric> =
            series.into_iter().map(|(labels, value)| metric(labels, value, is_counter)).collect();
        if metrics.is_empty() {
            return;
        }
        let mut family = MetricFamily::default();
        family.set_name(format!("retentiond_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
        family.set_metric(metrics);
        self.0.push(family);
    }

    fn single(&mut self, name: &str, help: &str, value: f64) {
        self.family(name, help, [(Vec::new(), value)]);
    }
}

fn metric(labels: Labels<'_>, value: f64, is_counter: bool) -> Metric {
    let pairs = labels.into_iter().map(|(name, value)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value.to_owned());
        pair
    });
    let mut metric = Metric::from_label(pairs.collect());
    if is_counter {
        let mut counter = Counter::default();
        counter.set_value(value);
        metric.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        metric.set_gauge(gauge);
    }
    metric
}

fn labels(namespace: &Namespace) -> Labels<'_> {
    vec![("database", &namespace.database), ("collection", &namespace.collection)]
}

fn seconds(at: Option<Moment>) -> f64 {
    at.map_or(0.0, |at| at.millis() as f64 / 1000.0)
}

pub fn render(snapshot: &Snapshot) -> prometheus::Result<String> {
    let mut out = Exposition::default();
    out.family("build_info", "The running version.", [(vec![("version", env!("CARGO_PKG_VERSION"))], 1.0)]);
    out.single("mongodb_up", "Whether MongoDB answered the last probe.", snapshot.is_mongodb_up.into());
    out.single(
        "config_last_reload_successful",
        "Whether the policy file loaded at the last attempt.",
        snapshot.was_reload_successful.into(),
    );
    let of_each = snapshot.work.iter().map(|(namespace, work)| (labels(namespace), seconds(work.last_success)));
    out.family(
        "last_success_timestamp_seconds",
        "When a collection's turn last succeeded, or without labels a whole cycle; 0 if never.",
        [(Vec::new(), seconds(snapshot.last_success))].into_iter().chain(of_each),
    );
    let observed_at = snapshot.report.as_ref().map(|report| report.observed_at);
    out.single(
        "last_audit_timestamp_seconds",
        "When the audit's figures were taken; 0 if never.",
        seconds(observed_at),
    );
    if let Some(report) = &snapshot.report {
        audit(&mut out, report);
    }
    work(&mut out, &snapshot.work);
    TextEncoder::new().encode_to_string(&out.0)
}

/// What could not be counted has no series, rather than a zero.
fn audit(out: &mut Exposition, report: &Report) {
    let mut each = |name, help, value: fn(&CollectionReport) -> Option<f64>| {
        out.family(name, help, report.collections.iter().filter_map(|one| Some((labels(&one.namespace), value(one)?))));
    };
    each("overdue_documents", "Documents past expiry that are still there.", |one| Some(one.overdue?.count as f64));
    each("oldest_overdue_age_seconds", "How long ago the oldest of them expired.", |one| {
        one.oldest_overdue_age
            .map(|age| age.as_secs_f64())
            .or(one.overdue.filter(|overdue| overdue.count == 0).map(|_| 0.0))
    });
    each("never_expiring_documents", "Documents whose time is missing or of the wrong type.", |one| {
        Some(one.never_expiring?.count as f64)
    });
    each("counts_exact", "0 if one of the collection's counts stopped at its limit.", |one| {
        [one.overdue, one.never_expiring].into_iter().flatten().map(|count| count.exact).min().map(f64::from)
    });
    let mut findings: BTreeMap<Labels<'_>, f64> = BTreeMap::new();
    for finding in &report.findings {
        // A cluster may have any number of collections that no policy covers.
        let namespace = finding.namespace.as_ref().filter(|_| finding.code != Code::Uncovered);
        let mut key = namespace.map_or_else(|| vec![("database", ""), ("collection", "")], labels);
        key.extend([("code", finding.code.name()), ("severity", finding.severity.name())]);
        *findings.entry(key).or_default() += 1.0;
    }
    // A series that is always there tells "no findings" from "no audit".
    findings
        .entry(vec![("database", ""), ("collection", ""), ("code", "unreadable"), ("severity", "error")])
        .or_default();
    out.family("findings", "Findings of the last audit.", findings);
}

fn work(out: &mut Exposition, work: &BTreeMap<Namespace, Work>) {
    let outlooks = || work.iter().filter_map(|(namespace, work)| Some((labels(namespace), work.outlook?)));
    let margins = outlooks().filter_map(|(labels, outlook)| Some((labels, outlook.margin_seconds?)));
    out.family("export_margin_seconds", "Time until native TTL reaches unexported documents.", margins);
    let brakes = outlooks().map(|(labels, outlook)| (labels, outlook.is_braked.into()));
    out.family("brake_engaged", "Whether the brake holds the collection's TTL back.", brakes);
    let mut each = |name, help, value: fn(&Work) -> f64| {
        out.family(name, help, work.iter().map(|(namespace, work)| (labels(namespace), value(work))));
    };
    each("archived_documents_total", "Documents written to the archive and verified.", |work| {
        work.tally.archived.get() as f64
    });
    each("archived_bytes_total", "Compressed bytes written to the archive.", |work| {
        work.tally.archived_bytes.get() as f64
    });
    each("deleted_documents_total", "Documents that the daemon deleted.", |work| work.tally.deleted.get() as f64);
    each("skipped_documents_total", "Deletes that were left out because the document had changed.", |work| {
        work.tally.skipped.get() as f64
    });
    each("kept_buckets", "Buckets kept whole in the last round, as part of each must stay.", |work| {
        work.tally.kept_buckets.get() as f64
    });
    each("verified_batches_total", "Old batches that the daemon has read back.", |work| {
        work.tally.rechecked_batches.get() as f64
    });
    each("damaged_batches", "Batches that failed when they were last read back.", |work| {
        work.tally.damaged_batches.get() as f64
    });
    each("work_failures_total", "Turns on the collection that ended in an error.", |work| {
        work.tally.failures.get() as f64
    });
    each("work_failing", "Whether the last turn on the collection ended in an error.", |work| {
        work.error.is_some().into()
    });
}
