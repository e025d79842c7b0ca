//! The values of every series, read from one snapshot, so that series vanish with their collections.

use std::collections::BTreeMap;

use super::families::{COUNTERS, FamilySource, GAUGES};
use crate::{
    audit::{CollectionReport, Severity},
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
        let (mut findings, mut collections) = (Findings::new(), BTreeMap::<Namespace, FigureRow>::new());
        if let Some(report) = &snapshot.report {
            // A series that is always there tells "no findings" from "no audit".
            findings.insert((Code::Unreadable, Severity::Error), 0);
            for one in &report.collections {
                collections.entry(one.namespace.clone()).or_default().read_audit(one);
            }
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
        for (namespace, work) in &snapshot.work {
            collections.entry(namespace.clone()).or_default().read_work(work, snapshot.is_mongodb_up);
        }
        Self {
            is_mongodb_up: snapshot.is_mongodb_up,
            was_reload_successful: snapshot.was_reload_successful,
            is_audit_stale: snapshot.is_audit_stale(),
            interval_seconds: snapshot.config.daemon.interval.as_secs_f64(),
            last_success: snapshot.last_success,
            last_audit: snapshot.report.as_ref().map(|report| report.observed_at),
            findings,
            collections,
            folded: 0,
        }
    }
}

impl FigureRow {
    fn read_audit(&mut self, report: &CollectionReport) {
        for (value, gauge) in self.gauges.iter_mut().zip(&GAUGES) {
            if let FamilySource::Audit(read) = gauge.source {
                *value = read(report);
            }
        }
        self.lateness_seconds = report.oldest_overdue_age.unwrap_or_default().as_secs();
    }

    fn read_work(&mut self, work: &Work, is_mongodb_up: bool) {
        for (value, gauge) in self.gauges.iter_mut().zip(&GAUGES) {
            match gauge.source {
                FamilySource::Work(read) => *value = read(work),
                FamilySource::Watch(read) if is_mongodb_up => *value = read(work),
                FamilySource::Watch(_) | FamilySource::Audit(_) => {}
            }
        }
        self.totals = Some(COUNTERS.each_ref().map(|counter| (counter.read)(work)));
        let is_failing = work.error.is_some();
        let is_damaged = work.tally.damaged_batches() > 0 || (is_failing && work.last_damage.is_some());
        self.trouble =
            self.trouble.max(is_failing.then_some(Severity::Error)).max(is_damaged.then_some(Severity::Critical));
    }
}
