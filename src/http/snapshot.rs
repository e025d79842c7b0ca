//! What the daemon last knew.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    audit::Report,
    model::{Moment, Namespace},
    mongo::read::observe::Count,
    policy::{Config, Secret},
    retention::{Outlook, Status, Tally, WorkState},
};

const AUDITS_REMEMBERED: usize = 120;
/// The loop turns several times a second, and never waits for MongoDB or a store.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// What an audit may take, on top of two intervals, before the one before it counts as stale.
const AUDIT_ALLOWANCE: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Snapshot {
    pub config: Arc<Config>,
    pub token: Option<Secret>,
    pub heartbeat: Instant,
    pub is_mongodb_up: bool,
    /// Why MongoDB is not usable. It holds no secret.
    pub outage: Option<String>,
    /// Why the last reload failed.
    pub reload_error: Option<String>,
    /// 1 at full speed.
    pub pace_ratio: f64,
    pub report: Option<Arc<Report>>,
    /// When the report came in. `None` if MongoDB has failed since.
    pub audited: Option<Instant>,
    /// When the rows of `status` were read. `None` if that failed.
    pub status_at: Option<Moment>,
    /// Overdue documents at each recent audit.
    pub history: Arc<BTreeMap<Namespace, Vec<(Moment, u64)>>>,
    /// The last time that the audit ran and no collection's work was failing.
    pub last_success: Option<Moment>,
    pub work: BTreeMap<Namespace, Work>,
}

#[derive(Clone, Default)]
pub struct Work {
    pub tally: Arc<Tally>,
    pub last_success: Option<Moment>,
    /// Leaves out turns that found the lease taken, which say nothing of how its holder fares.
    pub last_own_success: Option<Moment>,
    /// When a batch that failed verification last stopped a turn.
    pub last_damage: Option<Moment>,
    pub error: Option<String>,
    /// What this daemon had deleted when its last turn ended.
    pub deleted_by_last_turn: u64,
    pub outlook: Option<Outlook>,
    /// What `status` says, for each policy.
    pub rows: Arc<Vec<Status>>,
}

impl Work {
    /// The error is that of the last turn. It ends once this daemon deletes again, unless another policy still fails.
    pub fn is_failing(&self) -> bool {
        let is_draining = self.rows.iter().map(|row| row.state).max() == Some(WorkState::Draining);
        self.error.is_some() && !(is_draining && self.tally.deleted.get() > self.deleted_by_last_turn)
    }

    pub fn backlog(&self) -> Option<u64> {
        self.rows.iter().filter_map(|row| row.drain.backlog).reduce(u64::saturating_add)
    }

    /// `None` unless every policy that has a backlog is draining it.
    pub fn drain_seconds(&self) -> Option<u64> {
        let behind = self.rows.iter().filter(|row| row.drain.backlog > Some(0));
        behind.map(|row| row.drain.drain_seconds).collect::<Option<Vec<_>>>()?.into_iter().max()
    }
}

impl Snapshot {
    pub fn new(config: Arc<Config>, token: Option<Secret>) -> Self {
        Self {
            config,
            token,
            heartbeat: Instant::now(),
            is_mongodb_up: false,
            outage: None,
            reload_error: None,
            pace_ratio: 1.0,
            report: None,
            audited: None,
            status_at: None,
            history: Arc::default(),
            last_success: None,
            work: BTreeMap::new(),
        }
    }

    pub fn set_report(&mut self, report: Report) {
        let extended = report.collections.iter().map(|one| {
            let earlier = self.history.get(&one.namespace).map_or(&[][..], Vec::as_slice);
            let kept = earlier.iter().skip((earlier.len() + 1).saturating_sub(AUDITS_REMEMBERED)).copied();
            let newest = one.overdue.map(|overdue| (report.observed_at, self.overdue(&one.namespace, overdue).count));
            (one.namespace.clone(), kept.chain(newest).collect())
        });
        self.history = Arc::new(extended.collect());
        self.report = Some(Arc::new(report));
        self.audited = Some(Instant::now());
    }

    /// The audit's count, or the backlog where that stopped at its limit.
    pub(super) fn overdue(&self, namespace: &Namespace, counted: Count) -> Count {
        let backlog = self.work.get(namespace).and_then(Work::backlog);
        backlog.filter(|backlog| !counted.exact && *backlog > counted.count).map_or(counted, Count::exactly)
    }

    pub(super) fn is_audit_stale(&self) -> bool {
        let longest = self.config.daemon.interval.saturating_mul(2).saturating_add(AUDIT_ALLOWANCE);
        !self.is_mongodb_up || self.audited.is_none_or(|audited| audited.elapsed() > longest)
    }

    pub(super) fn unhealthy(&self) -> Option<&'static str> {
        (self.heartbeat.elapsed() > LONGEST_SILENCE).then_some("the main loop has stopped")
    }

    pub(super) fn unready(&self) -> Option<&str> {
        match self.report {
            _ if !self.is_mongodb_up => Some(self.outage.as_deref().unwrap_or("MongoDB is not reachable")),
            None => Some("the first audit has not finished"),
            Some(_) => self.unhealthy(),
        }
    }
}
