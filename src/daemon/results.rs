//! What the daemon makes of each task's result: the queues, the log and the snapshot.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use tokio::task;

use super::{
    announce,
    state::{Activity, Completion, Daemon, RETRY},
};
use crate::{
    archive::ArchiveError,
    audit::Report,
    http::Work,
    model::{Moment, Namespace},
    mongo::{Mongo, MongoError},
    retention::{Outlook, Pruned, Survey, TurnMemory, TurnOutcome, TurnReport, WorkError, WorkState},
};

/// Fewer new collections than this get their first turns soon enough in any order.
const ASKED_FROM: usize = 16;

impl Daemon {
    pub fn note(&mut self, joined: Result<(task::Id, Completion), task::JoinError>) {
        let id = joined.as_ref().map_or_else(task::JoinError::id, |(id, _)| *id);
        let Some((activity, stop)) = self.running.remove(&id) else { return };
        match (activity, joined) {
            // What was started before a reload says nothing about the new policy.
            (_, Ok((_, complete))) if !stop.is_cancelled() => complete(self),
            (Activity::TtlCheck(namespace), _) => self.note_outlook(&namespace, None),
            (Activity::Turn(namespace), _) if stop.is_cancelled() => self.end_turn(&namespace, Duration::ZERO),
            (Activity::Turn(namespace), _) => {
                let mut report = self.schedule.failing.remove(&namespace).unwrap_or_default();
                report.fail(WorkError::Interrupted);
                self.note_turn(&namespace, report);
            }
            _ => {}
        }
    }

    pub fn note_hold_check(&mut self, checked: Result<(), WorkError>) {
        self.log_once(None, checked.as_ref().err(), "the holds failed their check against the archives");
    }

    pub fn note_ttl_check(&mut self, namespace: &Namespace, outlook: Result<Outlook, WorkError>) {
        // Otherwise its turn reports it.
        if !self.snapshot.borrow().work.contains_key(namespace) {
            self.log_once(Some(namespace), outlook.as_ref().err(), "the brake could not be set for a hold");
        }
        self.note_outlook(namespace, outlook.ok());
    }

    pub fn note_survey(&mut self, surveyed: Result<(Mongo, Survey), MongoError>) {
        let (mongo, Survey { discovery, racing, guarded, failures, has_holds }) = match surveyed {
            Ok(surveyed) => surveyed,
            Err(error) => return self.note_outage(&error),
        };
        if self.snapshot.borrow().outage.is_some() {
            tracing::info!("MongoDB is reachable again");
            for namespace in self.schedule.failing.keys() {
                self.schedule.turns.hasten(namespace, Duration::ZERO, Instant::now());
                self.schedule.racing.hasten(namespace, Duration::ZERO, Instant::now());
            }
        }
        for (database, error) in discovery.unreadable.iter().filter(|_| !self.has_unlisted_databases) {
            tracing::error!(?database, %error, "cannot list collections");
        }
        self.has_unlisted_databases = !discovery.unreadable.is_empty();
        self.connection.mongo = Some(mongo);
        self.log_once(None, failures.first(), "policies and holds could not be brought up to date");
        let others: Vec<Namespace> =
            discovery.namespaces.iter().filter(|one| racing.binary_search(one).is_err()).cloned().collect();
        let took = self.schedule.since_start(&Activity::Survey).unwrap_or_default();
        self.schedule.held_survey_period = has_holds.then(|| RETRY.max(took * 10));
        self.connection.late.keep_only(&racing);
        let found: HashSet<&Namespace> = discovery.namespaces.iter().collect();
        self.schedule.failing.retain(|namespace, _| found.contains(namespace));
        self.schedule.memories.retain(|namespace, _| found.contains(namespace));
        // A rest knows nothing of a TTL.
        self.schedule
            .memories
            .retain(|namespace, memory| memory.rest.is_none() || racing.binary_search(namespace).is_err());
        let new: Vec<Namespace> = others.iter().filter(|one| !self.schedule.turns.has(one)).cloned().collect();
        self.schedule.unasked.extend(Some(new).filter(|new| new.len() > ASKED_FROM).into_iter().flatten());
        self.schedule.turns.set(&others, Instant::now());
        self.schedule.racing.set(&racing, Instant::now());
        self.schedule.ttl_checks.set(&guarded, Instant::now());
        self.snapshot.send_modify(|snapshot| {
            (snapshot.is_mongodb_up, snapshot.outage) = (true, None);
            let mut old = std::mem::take(&mut snapshot.work);
            for namespace in discovery.namespaces {
                let work = old.remove(&namespace).unwrap_or_default();
                let outlook = work.outlook.filter(|_| racing.contains(&namespace));
                snapshot.work.insert(namespace, Work { outlook, ..work });
            }
        });
    }

    pub fn note_pruning(&mut self, round: Vec<Pruned>) {
        let is_idle = round.iter().all(|one| one.documents == 0 && one.outcome.is_ok());
        self.schedule.idle_prune = self.schedule.since_start(&Activity::Prune).filter(|_| is_idle).unwrap_or_default();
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

    /// The survey tells an outage from a lost connection, and need not wait for the next cycle to do so.
    pub(super) fn check_connection(&mut self, error: &WorkError) {
        if matches!(error, WorkError::Mongo(MongoError::Unreachable(_))) {
            self.schedule.started.retain(|activity, at| *activity != Activity::Survey || at.elapsed() < RETRY);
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
        self.schedule.started.remove(&Activity::Audit);
    }

    pub fn note_audit(&mut self, audited: Result<Report, MongoError>) {
        match audited {
            Err(error) => self.note_outage(&error),
            Ok(mut report) => {
                self.trend.observe(&mut report, &self.config.waivers);
                let before = self.snapshot.borrow().report.clone();
                announce::changes(before.as_deref(), &report);
                self.snapshot.send_modify(|snapshot| snapshot.set_report(report));
                self.schedule.started.remove(&Activity::Status);
                self.note_success();
            }
        }
    }

    /// A collection whose turn has begun meanwhile has no rest, and keeps what that turn finds.
    pub fn note_rests(&mut self, checked: Vec<(Namespace, TurnMemory)>) {
        let mut idle = Vec::new();
        for (namespace, memory) in checked {
            let Some(known) = self.schedule.memories.get_mut(&namespace).filter(|one| one.rest.is_some()) else {
                continue;
            };
            *known = memory;
            match known.rest {
                Some(_) => idle.push(namespace),
                None => self.schedule.turns.hasten(&namespace, Duration::ZERO, Instant::now()),
            }
        }
        self.snapshot.send_modify(|snapshot| {
            for namespace in &idle {
                let Some(work) = snapshot.work.get_mut(namespace) else { continue };
                (work.last_success, work.last_own_success) = (Some(Moment::host_now()), Some(Moment::host_now()));
            }
        });
        self.note_success();
    }

    pub fn note_turn(&mut self, namespace: &Namespace, mut report: TurnReport) {
        let (interval, outcome) = (self.period(namespace), report.outcome());
        let mut memory = std::mem::take(&mut report.memory);
        memory.rest.take_if(|rest| rest.period <= interval || report.backoffs().next().is_some());
        let period = match outcome {
            TurnOutcome::More => Duration::ZERO,
            _ if outcome == TurnOutcome::Busy || report.may_pass() => interval.min(RETRY),
            _ => memory.rest.as_ref().map_or(interval, |rest| rest.period),
        };
        self.schedule.memories.insert(namespace.clone(), memory);
        self.end_turn(namespace, period);
        let was = self.work(namespace).error;
        // That someone else has the lease, as a prune does, says nothing about what failed.
        if outcome == TurnOutcome::Busy && was.is_some() {
            return;
        }
        report.backoffs().for_each(|backoff| self.check_connection(&backoff.error));
        let error = report.error();
        let is_own_success = error.is_none() && outcome != TurnOutcome::Busy;
        let is_damage = report.backoffs().any(|one| matches!(*one.error, WorkError::Archive(ArchiveError::Damaged(_))));
        match error {
            Some(_) => self.schedule.failing.insert(namespace.clone(), report),
            None => self.schedule.failing.remove(namespace),
        };
        let has_stopped = outcome != TurnOutcome::More && self.shows(namespace, WorkState::Draining);
        if error != was || has_stopped {
            self.schedule.started.remove(&Activity::Status);
        }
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
            (work.error, work.deleted_by_last_turn) = (error, work.tally.deleted.get());
        });
        self.note_success();
    }

    /// A cycle counts once its audit is in and every collection's last turn went well.
    fn note_success(&mut self) {
        self.snapshot.send_modify(|snapshot| {
            if !self.has_unlisted_databases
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
        self.work(namespace).outlook.map_or(self.config.daemon.interval, |outlook| outlook.period)
    }

    fn end_turn(&mut self, namespace: &Namespace, period: Duration) {
        self.schedule.turns.finish(namespace, period, Instant::now());
        self.schedule.racing.finish(namespace, period, Instant::now());
    }

    fn note_outlook(&mut self, namespace: &Namespace, outlook: Option<Outlook>) {
        // After a failure the old pace stands, and the margin is unknown.
        self.snapshot.send_modify(|snapshot| {
            if let Some(work) = snapshot.work.get_mut(namespace) {
                work.outlook = outlook.or(work.outlook.map(|old| Outlook { margin_seconds: None, ..old }));
            }
        });
        let period = if outlook.is_some() { self.period(namespace) } else { self.period(namespace).min(RETRY) };
        self.schedule.ttl_checks.finish(
            namespace,
            outlook.map_or(period, |outlook| outlook.check_period),
            Instant::now(),
        );
        self.schedule.racing.hasten(namespace, period, Instant::now());
    }
}
