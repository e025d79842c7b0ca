//! What the daemon makes of each task's result: the queues, the log and the snapshot.

use std::time::{Duration, Instant};

use tokio::task;

use super::{Activity, Daemon, Event, RETRY};
use crate::{
    archive::ArchiveError,
    audit::Report,
    daemon::announce,
    http::Work,
    model::{Moment, Namespace},
    mongo::{Mongo, MongoError},
    retention::{Outlook, Pruned, Survey, TurnOutcome, TurnReport, WorkError},
};

impl Daemon {
    pub(super) fn note(&mut self, joined: Result<(task::Id, Event), task::JoinError>) {
        let id = joined.as_ref().map_or_else(task::JoinError::id, |(id, _)| *id);
        let Some((activity, stop)) = self.activities.remove(&id) else { return };
        // What was started before a reload says nothing about the new policy.
        let event = joined.ok().map(|(_, event)| event).filter(|_| !stop.is_cancelled());
        match (activity, event) {
            (Activity::Survey, event) => {
                self.survey.is_running = false;
                if let Some(Event::Surveyed(surveyed)) = event {
                    self.note_survey(surveyed);
                }
            }
            (Activity::Audit, event) => {
                self.audit.is_running = false;
                if let Some(Event::Audited(audited)) = event {
                    self.note_audit(audited);
                }
            }
            (Activity::HoldCheck, event) => {
                self.hold_check.is_running = false;
                if let Some(Event::HoldsChecked(checked)) = event {
                    self.log_once(None, checked.as_ref().err(), "the holds failed their check against the archives");
                }
            }
            (Activity::Prune, event) => {
                self.prune.is_running = false;
                if let Some(Event::Pruned(round)) = event {
                    self.note_pruning(&round);
                }
            }
            (Activity::Guard(namespace), Some(Event::Guarded(outlook))) => {
                // Otherwise its turn reports it.
                if !self.snapshot.borrow().work.contains_key(&namespace) {
                    self.log_once(Some(&namespace), outlook.as_ref().err(), "the brake could not be set for a hold");
                }
                self.note_outlook(&namespace, outlook.ok());
            }
            (Activity::Guard(namespace), _) => self.note_outlook(&namespace, None),
            (Activity::Work(namespace), Some(Event::Worked(report))) => self.note_work(&namespace, report),
            (Activity::Work(namespace), _) if stop.is_cancelled() => self.end_turn(&namespace, Duration::ZERO),
            (Activity::Work(namespace), _) => {
                let mut report = self.failing.remove(&namespace).unwrap_or_default();
                report.fail(WorkError::Interrupted);
                self.note_work(&namespace, report);
            }
        }
    }

    fn note_survey(&mut self, surveyed: Result<(Mongo, Survey), MongoError>) {
        let (mongo, Survey { discovery, racing, guarded, failures, has_holds }) = match surveyed {
            Ok(surveyed) => surveyed,
            Err(error) => return self.note_outage(&error),
        };
        if self.snapshot.borrow().outage.is_some() {
            tracing::info!("MongoDB is reachable again");
        }
        for (database, error) in discovery.unreadable.iter().filter(|_| self.is_all_listed) {
            tracing::error!(?database, %error, "cannot list collections");
        }
        self.is_all_listed = discovery.unreadable.is_empty();
        self.mongo = Some(mongo);
        self.log_once(None, failures.first(), "policies and holds could not be brought up to date");
        let others: Vec<Namespace> =
            discovery.namespaces.iter().filter(|one| racing.binary_search(one).is_err()).cloned().collect();
        let took = self.survey.started.map_or(Duration::ZERO, |started| started.elapsed());
        self.held_survey_period = has_holds.then(|| RETRY.max(took * 10));
        self.late.keep_only(&racing);
        self.failing.retain(|namespace, _| discovery.namespaces.contains(namespace));
        self.queue.set(&others, Instant::now());
        self.racing.set(&racing, Instant::now());
        self.guards.set(&guarded, Instant::now());
        self.snapshot.send_modify(|snapshot| {
            (snapshot.is_mongodb_up, snapshot.outage) = (true, None);
            let mut old = std::mem::take(&mut snapshot.work);
            snapshot.work = discovery
                .namespaces
                .into_iter()
                .map(|namespace| {
                    let work = old.remove(&namespace).unwrap_or_default();
                    (namespace.clone(), Work { outlook: work.outlook.filter(|_| racing.contains(&namespace)), ..work })
                })
                .collect();
        });
    }

    fn note_pruning(&mut self, round: &[Pruned]) {
        let is_idle = round.iter().all(|one| one.documents == 0 && one.outcome.is_ok());
        self.idle_prune = self.prune.started.filter(|_| is_idle).map_or(Duration::ZERO, |started| started.elapsed());
        let unlisted = round.iter().find(|one| one.namespace.is_none()).and_then(|one| one.outcome.as_ref().err());
        self.log_once(None, unlisted, "pruning stopped");
        for one in round.iter().filter(|one| one.namespace.is_some()) {
            self.log_once(one.namespace.as_ref(), one.outcome.as_ref().err(), "pruning stopped");
        }
    }

    fn log_once(&mut self, namespace: Option<&Namespace>, error: Option<&WorkError>, message: &'static str) {
        let key = (message, namespace.cloned());
        let Some(error) = error.map(ToString::to_string) else { return drop(self.logged.remove(&key)) };
        if self.logged.insert(key, error.clone()).as_ref() != Some(&error) {
            tracing::error!(namespace = namespace.map(Namespace::escaped), error, "{message}");
        }
    }

    fn note_outage(&mut self, error: &MongoError) {
        let cause = error.to_string();
        if self.snapshot.borrow().outage.as_ref() != Some(&cause) {
            tracing::error!(%error, "MongoDB is not usable; trying again");
        }
        self.snapshot.send_modify(|snapshot| {
            (snapshot.is_mongodb_up, snapshot.audited) = (false, None);
            snapshot.outage = Some(cause);
        });
        self.audit.started = None;
    }

    fn note_audit(&mut self, audited: Result<Report, MongoError>) {
        match audited {
            Err(error) => self.note_outage(&error),
            Ok(mut report) => {
                self.trend.observe(&mut report, &self.config.waivers);
                let before = self.snapshot.borrow().report.clone();
                announce::changes(before.as_deref(), &report);
                self.snapshot.send_modify(|snapshot| snapshot.set_report(report));
                self.note_success();
            }
        }
    }

    fn note_work(&mut self, namespace: &Namespace, report: TurnReport) {
        let (interval, outcome) = (self.period(namespace), report.outcome());
        let period = match outcome {
            TurnOutcome::More => Duration::ZERO,
            _ if outcome == TurnOutcome::Busy || report.may_pass() => interval.min(RETRY),
            _ => interval,
        };
        self.end_turn(namespace, period);
        let was = self.snapshot.borrow().work.get(namespace).and_then(|work| work.error.clone());
        // That someone else has the lease, as a prune does, says nothing about what failed.
        if outcome == TurnOutcome::Busy && was.is_some() {
            return;
        }
        let error = report.error();
        let is_own_success = error.is_none() && outcome != TurnOutcome::Busy;
        let is_damage = report.backoffs().any(|one| matches!(*one.error, WorkError::Archive(ArchiveError::Damaged(_))));
        match error {
            Some(_) => self.failing.insert(namespace.clone(), report),
            None => self.failing.remove(namespace),
        };
        match &error {
            Some(error) if was.as_ref() != Some(error) => {
                tracing::error!(namespace = %namespace.escaped(), %error, "work stopped")
            }
            None if was.is_some() => tracing::info!(namespace = %namespace.escaped(), "work resumed"),
            _ => {}
        }
        self.snapshot.send_modify(|snapshot| {
            let Some(work) = snapshot.work.get_mut(namespace) else { return };
            work.tally.failures.add(error.is_some().into());
            work.last_success = if error.is_none() { Some(Moment::host_now()) } else { work.last_success };
            work.last_own_success = is_own_success.then(Moment::host_now).or(work.last_own_success);
            work.last_damage = is_damage.then(Moment::host_now).or(work.last_damage);
            work.error = error;
        });
        self.note_success();
    }

    /// A cycle counts once its audit is in and every collection's last turn went well.
    fn note_success(&mut self) {
        self.snapshot.send_modify(|snapshot| {
            if self.is_all_listed
                && snapshot.work.values().all(|work| work.error.is_none() && work.last_success.is_some())
            {
                let oldest_turn = snapshot.work.values().filter_map(|work| work.last_success).min();
                snapshot.last_success =
                    snapshot.report.as_ref().map(|report| report.observed_at.min(oldest_turn.unwrap_or(Moment::MAX)));
            }
        });
    }

    /// The time between two turns, which a short TTL makes shorter than the interval.
    fn period(&self, namespace: &Namespace) -> Duration {
        self.snapshot
            .borrow()
            .work
            .get(namespace)
            .and_then(|work| work.outlook)
            .map_or(self.config.daemon.interval, |outlook| outlook.period)
    }

    fn end_turn(&mut self, namespace: &Namespace, period: Duration) {
        self.queue.finish(namespace, period, Instant::now());
        self.racing.finish(namespace, period, Instant::now());
    }

    fn note_outlook(&mut self, namespace: &Namespace, outlook: Option<Outlook>) {
        // After a failure the old pace stands, and the margin is unknown.
        self.snapshot.send_modify(|snapshot| {
            if let Some(work) = snapshot.work.get_mut(namespace) {
                work.outlook = outlook.or(work.outlook.map(|old| Outlook { margin_seconds: None, ..old }));
            }
        });
        let period = if outlook.is_some() { self.period(namespace) } else { self.period(namespace).min(RETRY) };
        self.guards.finish(namespace, outlook.map_or(period, |outlook| outlook.look_period), Instant::now());
        self.racing.hasten(namespace, period, Instant::now());
    }
}
