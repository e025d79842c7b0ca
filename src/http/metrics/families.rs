//! The metrics of a collection: their names, where each value comes from, and how several fold into one.

use crate::{audit::CollectionReport, http::Work, model::Moment};

pub struct Gauge {
    pub name: &'static str,
    pub help: &'static str,
    pub source: FamilySource,
    /// The sum or the worse of two values, so that whatever would raise an alert alone still does.
    pub fold: fn(f64, f64) -> f64,
}

/// What could not be measured is `None`, and has no series rather than a zero.
pub enum FamilySource {
    Audit(fn(&CollectionReport) -> Option<f64>),
    Work(fn(&Work) -> Option<f64>),
    /// True only at the moment that it is measured, so it is left out while MongoDB is down.
    Watch(fn(&Work) -> Option<f64>),
}

pub struct Counter {
    pub name: &'static str,
    pub help: &'static str,
    pub read: fn(&Work) -> u64,
}

/// Also has a series without labels, for the whole cycle.
pub const LAST_SUCCESS: &str = "last_success_timestamp_seconds";

pub fn seconds(at: Option<Moment>) -> f64 {
    at.map_or(0.0, |at| at.millis() as f64 / 1000.0)
}

fn sum(a: f64, b: f64) -> f64 {
    a + b
}

pub const GAUGES: [Gauge; 11] = [
    Gauge {
        name: "overdue_documents",
        help: "Documents past expiry that are still there.",
        source: FamilySource::Audit(|one| Some(one.overdue?.count as f64)),
        fold: sum,
    },
    Gauge {
        name: "oldest_overdue_age_seconds",
        help: "How long ago the oldest overdue document expired.",
        source: FamilySource::Audit(|one| {
            let none_overdue = one.overdue.filter(|overdue| overdue.count == 0).map(|_| 0.0);
            one.oldest_overdue_age.map(|age| age.as_secs_f64()).or(none_overdue)
        }),
        fold: f64::max,
    },
    Gauge {
        name: "never_expiring_documents",
        help: "Documents whose time is missing or of the wrong type.",
        source: FamilySource::Audit(|one| Some(one.never_expiring?.count as f64)),
        fold: sum,
    },
    Gauge {
        name: "counts_exact",
        help: "0 if one of the collection's counts stopped at its limit.",
        source: FamilySource::Audit(|one| {
            [one.overdue, one.never_expiring].into_iter().flatten().map(|count| count.exact).min().map(f64::from)
        }),
        fold: f64::min,
    },
    Gauge {
        name: "export_margin_seconds",
        help: "Time until native TTL reaches unexported documents.",
        source: FamilySource::Watch(|work| work.outlook?.margin_seconds),
        fold: f64::min,
    },
    Gauge {
        name: "brake_engaged",
        help: "Whether the brake holds the collection's TTL back.",
        source: FamilySource::Work(|work| Some(work.outlook?.is_braked.into())),
        fold: f64::max,
    },
    Gauge {
        name: "kept_buckets",
        help: "Buckets kept whole in the last round, as part of each must stay.",
        source: FamilySource::Work(|work| Some(work.tally.kept_buckets() as f64)),
        fold: sum,
    },
    Gauge {
        name: "damaged_batches",
        help: "Batches that failed when they were last read back.",
        source: FamilySource::Work(|work| Some(work.tally.damaged_batches() as f64)),
        fold: sum,
    },
    Gauge {
        name: "last_verification_failure_timestamp_seconds",
        help: "When a batch that failed verification last stopped a turn.",
        source: FamilySource::Work(|work| work.last_damage.map(|at| seconds(Some(at)))),
        fold: f64::max,
    },
    Gauge {
        name: "work_failing",
        help: "Whether the last turn on the collection ended in an error.",
        source: FamilySource::Work(|work| Some(work.error.is_some().into())),
        fold: f64::max,
    },
    Gauge {
        name: LAST_SUCCESS,
        help: "When this daemon's turn on a collection last succeeded, or without labels a whole cycle; 0 if never.",
        source: FamilySource::Work(|work| Some(seconds(work.last_own_success))),
        fold: f64::min,
    },
];

pub const COUNTERS: [Counter; 6] = [
    Counter {
        name: "archived_documents_total",
        help: "Documents written to the archive and verified.",
        read: |work| work.tally.archived.get(),
    },
    Counter {
        name: "archived_bytes_total",
        help: "Compressed bytes written to the archive.",
        read: |work| work.tally.archived_bytes.get(),
    },
    Counter {
        name: "deleted_documents_total",
        help: "Documents that the daemon deleted.",
        read: |work| work.tally.deleted.get(),
    },
    Counter {
        name: "skipped_documents_total",
        help: "Deletes that were left out because the document had changed.",
        read: |work| work.tally.skipped.get(),
    },
    Counter {
        name: "verified_batches_total",
        help: "Old batches that the daemon has read back.",
        read: |work| work.tally.rechecked_batches.get(),
    },
    Counter {
        name: "work_failures_total",
        help: "Turns on the collection that ended in an error.",
        read: |work| work.tally.failures.get(),
    },
];
