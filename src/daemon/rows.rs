//! Reads what `status` would say, for the pages and the metrics, and keeps this daemon on record for `status`.

use std::{
    cmp::Reverse,
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use itertools::Itertools;

use super::state::{Activity, Daemon};
use crate::{
    audit::Severity,
    model::{Moment, Namespace},
    mongo::{Mongo, MongoError, control::RunningDaemon},
    policy::{Code, Config},
    retention::{Status, WorkError, WorkState, daemon_name, status_without_totals},
};

/// Each costs a few dozen commands.
const MOST_BUSY: usize = 50;
const WHILE_DRAINING: Duration = Duration::from_secs(10);

/// False if there is no control database: a daemon that only audits makes none.
async fn announce(mongo: &Mongo, config: &Config, record: &RunningDaemon) -> Result<bool, MongoError> {
    let control = mongo.control(&config.daemon.control_database);
    if control.identity().await?.is_none() {
        return Ok(false);
    }
    control.note_daemon(record).await.map(|()| true)
}

impl Daemon {
    pub fn start_status(&mut self) {
        let is_ready =
            self.snapshot.borrow().audited.is_some() && self.config.policies.iter().any(|one| one.has_work());
        let Some(mongo) = self.connection.mongo.clone().filter(|_| is_ready) else { return };
        if !self.begin_if_due(Activity::Status, self.schedule.status_period.unwrap_or(Duration::MAX)) {
            return;
        }
        let ((busy, idle), record, config) = (self.busy_and_idle(), self.new_record(), self.config.clone());
        let reading = async move {
            let is_announced = match &record {
                Some(record) => announce(&mongo, &config, record).await.unwrap_or(false),
                None => false,
            };
            (record.filter(|_| is_announced), status_without_totals(&mongo, &config, busy, &idle).await)
        };
        let began = Instant::now();
        self.spawn(Activity::Status, reading, move |daemon, (record, rows)| {
            daemon.announced = record.map(|record| (record, began)).or(daemon.announced.take());
            daemon.note_status(rows, began.elapsed());
        });
    }

    pub(super) fn shows(&self, namespace: &Namespace, state: WorkState) -> bool {
        self.work(namespace).rows.iter().any(|row| row.state == state)
    }

    /// `None` if the stored one will do. A change of pace alone is worth a write only while there is a backlog.
    fn new_record(&self) -> Option<RunningDaemon> {
        let pace_ratio = (self.snapshot.borrow().pace_ratio * 100.0).round() / 100.0;
        let (name, policy_digest) = (daemon_name(&self.config), self.config.edition.of_policies.clone());
        let will_do = self.announced.as_ref().is_some_and(|(stored, at)| {
            stored.policy_digest == policy_digest
                && at.elapsed() < RunningDaemon::LAPSES_AFTER / 2
                && (stored.pace_ratio == pace_ratio || self.schedule.status_period.is_none())
        });
        (!will_do).then_some(RunningDaemon { name, policy_digest, pace_ratio })
    }

    /// Those that fail, wait or have a backlog, largest first, and the others.
    fn busy_and_idle(&self) -> (Vec<Namespace>, Vec<Namespace>) {
        let snapshot = self.snapshot.borrow();
        let Some(report) = &snapshot.report else { return <_>::default() };
        let serious = report.findings.iter().filter(|finding| finding.severity > Severity::Info);
        let behind = serious.filter(|finding| matches!(finding.code, Code::Overdue | Code::ApprovalNeeded));
        let behind: HashSet<&Namespace> = behind.filter_map(|finding| finding.namespace.as_ref()).collect();
        let is_resting = |name: &Namespace| self.schedule.memories.get(name).is_some_and(|one| one.rest.is_some());
        let busy = report.collections.iter().filter_map(|one| {
            let (name, overdue) = (&one.namespace, one.overdue.map_or(0, |overdue| overdue.count));
            let has_backlog = overdue > 0 && one.is_deleted_by_daemon && !is_resting(name);
            let is_failing = snapshot.work.get(name)?.error.is_some();
            (is_failing || has_backlog || behind.contains(name)).then_some((Reverse(overdue), name))
        });
        let busy: Vec<Namespace> = busy.sorted().take(MOST_BUSY).map(|(_, name)| name.clone()).collect();
        let idle = snapshot.work.keys().filter(|name| !busy.contains(name)).cloned().collect();
        (busy, idle)
    }

    /// After a failure no rows stand, since old ones could show a drain that has stopped.
    fn note_status(&mut self, rows: Result<Vec<Status>, WorkError>, took: Duration) {
        rows.as_ref().err().into_iter().for_each(|error| self.check_connection(error));
        let at = rows.is_ok().then(Moment::host_now);
        let rows = rows.unwrap_or_default();
        let may_change = |row: &Status| row.state != WorkState::Waiting;
        let has_backlog = rows.iter().any(|row| row.drain.backlog > Some(0) && may_change(row));
        self.schedule.status_period = has_backlog.then(|| WHILE_DRAINING.max(took * 20));
        for row in rows.iter().filter(|row| !row.state.is_stopped()) {
            if self.shows(&row.namespace, WorkState::Paused) {
                self.schedule.turns.hasten(&row.namespace, Duration::ZERO, Instant::now());
            }
        }
        let mut by_collection = rows.into_iter().into_group_map_by(|row| row.namespace.clone());
        self.snapshot.send_modify(|snapshot| {
            snapshot.status_at = at;
            for (namespace, work) in &mut snapshot.work {
                work.rows = Arc::new(by_collection.remove(namespace).unwrap_or_default());
            }
        });
    }
}
