//! The values of every series, read from one snapshot, so that series vanish with their collections.

use std::collections::BTreeMap;

use super::families::{COUNTERS, GAUGES, Measured};
use crate::{
    audit::Severity,
    http::{Snapshot, Work},
    model::{Moment, Namespace},
    policy::Code,
};

pub type Totals = [u64; COUNTERS.len()];
pub type Findings = BTreeMap<(Code, Severity), u64>;

#[derive(PartialEq)]
pub struct Figures {
    pub is_mongodb_up: bool,
    pub was_reload_successful: bool,
    pub is_audit_stale: bool,
    pub interval_seconds: f64,
    pub pace_ratio: f64,
    pub last_success: Option<Moment>,
    pub last_audit: Option<Moment>,
    /// Those that belong to no one collection.
    pub findings: Findings,
    pub collections: BTreeMap<Namespace, FigureRow>,
    pub folded: usize,
}

/// One collection's values, in the order of [`GAUGES`] and [`COUNTERS`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FigureRow {
    pub gauges: [Option<f64>; GAUGES.len()],
    pub totals: Option<Totals>,
    pub findings: Findings,
    /// The worst that is known of it. `None` if it needs no attention.
    pub trouble: Option<Severity>,
    /// The time that its oldest document is overdue, which ranks collections in equal trouble.
    pub lateness_seconds: u64,
}

impl Figures {
    pub fn of(snapshot: &Snapshot) -> Self {
        let audits = snapshot.report.iter().flat_map(|report| &report.collections);
        let audits: BTreeMap<_, _> = audits.map(|one| (&one.namespace, one)).collect();
        let (mut findings, mut collections) = (Findings::new(), BTreeMap::new());
        for namespace in audits.keys().copied().chain(snapshot.work.keys()) {
            let (audit, work) = (audits.get(namespace).copied(), snapshot.work.get(namespace));
            let measured = Measured { audit, work, is_mongodb_up: snapshot.is_mongodb_up };
            collections.entry(namespace.clone()).or_insert_with(|| FigureRow::of(measured));
        }
        if let Some(report) = &snapshot.report {
            // A series that is always there tells "no findings" from "no audit".
            findings.insert((Code::Unreadable, Severity::Error), 0);
            for finding in &report.findings {
                // A cluster may have any number of collections that no policy covers.
                let counts = match finding.namespace.as_ref().filter(|_| finding.code != Code::Uncovered) {
                    None => &mut findings,
                    Some(namespace) => {
                        let row = collections.entry(namespace.clone()).or_default();
                        row.trouble = row.trouble.max(Some(finding.severity).filter(|&is| is > Severity::Info));
                        &mut row.findings
                    }
                };
                *counts.entry((finding.code, finding.severity)).or_default() += 1;
            }
        }
        Self {
            is_mongodb_up: snapshot.is_mongodb_up,
            was_reload_successful: snapshot.reload_error.is_none(),
            is_audit_stale: snapshot.is_audit_stale(),
            interval_seconds: snapshot.config.daemon.interval.as_secs_f64(),
            pace_ratio: snapshot.pace_ratio,
            last_success: snapshot.last_success,
            last_audit: snapshot.report.as_ref().map(|report| report.observed_at),
            findings,
            collections,
            folded: 0,
        }
    }
}

impl FigureRow {
    fn of(measured: Measured<'_>) -> Self {
        let trouble = |work: &Work| {
            let is_failing = work.is_failing();
            let is_damaged = work.tally.damaged_batches() > 0 || (is_failing && work.last_damage.is_some());
            if is_damaged { Some(Severity::Critical) } else { is_failing.then_some(Severity::Error) }
        };
        Self {
            gauges: GAUGES.map(|gauge| (gauge.read)(measured)),
            totals: measured.work.map(|work| COUNTERS.map(|(.., read)| read(&work.tally))),
            findings: Findings::new(),
            trouble: measured.work.and_then(trouble),
            lateness_seconds: measured.audit.and_then(|one| one.oldest_overdue_age).unwrap_or_default().as_secs(),
        }
    }
}
