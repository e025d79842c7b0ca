//! The metrics of a collection: their names, where each value comes from, and how several fold into one.

use std::ops::Add;

use crate::{audit::CollectionReport, http::Work, model::Moment, retention::Tally};

/// What one snapshot knows of a collection.
#[derive(Clone, Copy)]
pub struct Measured<'a> {
    pub audit: Option<&'a CollectionReport>,
    pub work: Option<&'a Work>,
    pub is_mongodb_up: bool,
}

/// What could not be measured is `None`, and has no series rather than a zero.
type ReadGauge = fn(Measured<'_>) -> Option<f64>;

pub struct Gauge {
    pub name: &'static str,
    pub help: &'static str,
    /// The sum or the worse of two values, so that whatever would raise an alert alone still does.
    pub fold: fn(f64, f64) -> f64,
    pub read: ReadGauge,
}

const fn gauge(name: &'static str, help: &'static str, fold: fn(f64, f64) -> f64, read: ReadGauge) -> Gauge {
    Gauge { name, help, fold, read }
}

/// Its name, its help and its value.
type Counter = (&'static str, &'static str, fn(&Tally) -> u64);

/// Also has a series without labels, for the whole cycle.
pub const LAST_SUCCESS: &str = "last_success_timestamp_seconds";

pub fn seconds(at: Option<Moment>) -> f64 {
    at.map_or(0.0, |at| at.millis() as f64 / 1000.0)
}

pub const GAUGES: [Gauge; 13] = [
    gauge("overdue_documents", "Documents past expiry that are still there.", f64::add, |of| {
        Some(of.audit?.overdue?.count as f64)
    }),
    gauge("oldest_overdue_age_seconds", "How long ago the oldest overdue document expired.", f64::max, |of| {
        let one = of.audit?;
        let none_overdue = one.overdue.filter(|overdue| overdue.count == 0).map(|_| 0.0);
        one.oldest_overdue_age.map(|age| age.as_secs_f64()).or(none_overdue)
    }),
    gauge("never_expiring_documents", "Documents whose time is missing or of the wrong type.", f64::add, |of| {
        Some(of.audit?.never_expiring?.count as f64)
    }),
    gauge("counts_exact", "0 if one of the collection's counts stopped at its limit.", f64::min, |of| {
        let one = of.audit?;
        [one.overdue, one.never_expiring].into_iter().flatten().map(|count| count.exact).min().map(f64::from)
    }),
    gauge("export_margin_seconds", "Time until native TTL reaches unexported documents.", f64::min, |of| {
        // True only at the moment that it is measured.
        of.work?.outlook?.margin_seconds.filter(|_| of.is_mongodb_up)
    }),
    gauge("brake_engaged", "Whether the brake holds the collection's TTL back.", f64::max, |of| {
        Some(of.work?.outlook?.is_braked.into())
    }),
    gauge(
        "backlog_documents",
        "Documents that the daemon has yet to delete, also above count_limit.",
        f64::add,
        |of| Some(of.work?.backlog()? as f64),
    ),
    gauge("drain_seconds", "Time until the backlog is gone; absent while it does not shrink.", f64::max, |of| {
        of.work?.drain_seconds().filter(|_| of.is_mongodb_up).map(|seconds| seconds as f64)
    }),
    gauge("kept_buckets", "Buckets kept whole in the last round, as part of each must stay.", f64::add, |of| {
        Some(of.work?.tally.kept_buckets() as f64)
    }),
    gauge("damaged_batches", "Batches that failed when they were last read back.", f64::add, |of| {
        Some(of.work?.tally.damaged_batches() as f64)
    }),
    gauge(
        "last_verification_failure_timestamp_seconds",
        "When a batch that failed verification last stopped a turn.",
        f64::max,
        |of| of.work?.last_damage.map(|at| seconds(Some(at))),
    ),
    gauge("work_failing", "Whether an error has stopped this daemon's work on the collection.", f64::max, |of| {
        Some(of.work?.is_failing().into())
    }),
    gauge(
        LAST_SUCCESS,
        "When this daemon's turn on a collection last succeeded, or without labels a whole cycle; 0 if never.",
        f64::min,
        |of| Some(seconds(of.work?.last_own_success)),
    ),
];

pub const COUNTERS: [Counter; 8] = [
    ("archived_documents_total", "Documents written to the archive and verified.", |of| of.archived.get()),
    ("archived_bytes_total", "Compressed bytes written to the archive.", |of| of.archived_bytes.get()),
    ("deleted_documents_total", "Documents that the daemon deleted.", |of| of.deleted.get()),
    ("archived_children_total", "Children of its documents, in other collections, written to the archive.", |of| {
        of.children().values().map(|child| child.archived.get()).sum()
    }),
    ("deleted_children_total", "Children of its documents, in other collections, that the daemon deleted.", |of| {
        of.children().values().map(|child| child.deleted.get()).sum()
    }),
    ("skipped_documents_total", "Deletes that were left out because the document had changed.", |of| of.skipped.get()),
    ("verified_batches_total", "Old batches that the daemon has read back.", |of| of.rechecked_batches.get()),
    ("work_failures_total", "Turns on the collection that ended in an error.", |of| of.failures.get()),
];
