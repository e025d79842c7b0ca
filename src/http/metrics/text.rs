//! Figures in Prometheus' text format.

use prometheus::{
    TextEncoder,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

use super::{
    families::{COUNTERS, GAUGES, LAST_SUCCESS, seconds},
    figures::{Figures, Findings},
};
use crate::model::Namespace;

type Labels<'a> = Vec<(&'static str, &'a str)>;

pub fn encode(figures: &Figures) -> prometheus::Result<String> {
    let mut out = String::new();
    family(&mut out, "build_info", "The running version.", [(vec![("version", env!("CARGO_PKG_VERSION"))], 1.0)])?;
    let mut single = |name, help, value| family(&mut out, name, help, [(Vec::new(), value)]);
    let (was_loaded, last_audit) = (f64::from(figures.was_reload_successful), seconds(figures.last_audit));
    single("mongodb_up", "Whether MongoDB answered the last probe.", f64::from(figures.is_mongodb_up))?;
    single("config_last_reload_successful", "Whether the policy file loaded at the last attempt.", was_loaded)?;
    single("interval_seconds", "The configured time between cycles.", figures.interval_seconds)?;
    single("pace_ratio", "The speed of the work: 1 at full speed, and less as it yields.", figures.pace_ratio)?;
    single("last_audit_timestamp_seconds", "When the audit's figures were taken; 0 if never.", last_audit)?;
    single("audit_stale", "1 if the audit's figures are missing or out of date.", figures.is_audit_stale.into())?;
    single("folded_collections", "Collections past the cap, which share one set of series.", figures.folded as f64)?;
    let rows = || figures.collections.iter();
    for (index, gauge) in GAUGES.iter().enumerate() {
        let of_cycle = (gauge.name == LAST_SUCCESS).then(|| (Vec::new(), seconds(figures.last_success)));
        let of_each = rows().filter_map(|(namespace, row)| Some((labels(namespace), row.gauges[index]?)));
        family(&mut out, gauge.name, gauge.help, of_cycle.into_iter().chain(of_each))?;
    }
    for (index, (name, help, _)) in COUNTERS.iter().enumerate() {
        let of_each = rows().filter_map(|(namespace, row)| Some((labels(namespace), row.totals?[index] as f64)));
        family(&mut out, name, help, of_each)?;
    }
    let server = Namespace::new("", "");
    let of_each = rows().flat_map(|(namespace, row)| findings(namespace, &row.findings));
    family(&mut out, "findings", "Findings of the last audit.", findings(&server, &figures.findings).chain(of_each))?;
    Ok(out)
}

fn labels(namespace: &Namespace) -> Labels<'_> {
    vec![("database", &namespace.database), ("collection", &namespace.collection)]
}

fn findings<'a>(namespace: &'a Namespace, counts: &'a Findings) -> impl Iterator<Item = (Labels<'a>, f64)> {
    counts.iter().map(|((code, severity), count)| {
        let mut labels = labels(namespace);
        labels.extend([("code", code.name()), ("severity", severity.name())]);
        (labels, *count as f64)
    })
}

/// Names that end in `_total` are counters. A family with no series is left out.
fn family<'a>(
    out: &mut String,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (Labels<'a>, f64)>,
) -> prometheus::Result<()> {
    let is_counter = name.ends_with("_total");
    let metrics: Vec<Metric> = series.into_iter().map(|(labels, value)| metric(labels, value, is_counter)).collect();
    if metrics.is_empty() {
        return Ok(());
    }
    let mut family = MetricFamily::default();
    family.set_name(format!("retentiond_{name}"));
    family.set_help(help.to_owned());
    family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
    family.set_metric(metrics);
    TextEncoder::new().encode_utf8(&[family], out)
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
