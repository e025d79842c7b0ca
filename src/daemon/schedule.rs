//! Starts the tasks that are due.

use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;

use super::state::{Activity, Completion, Daemon, RETRY};
use crate::{
    model::{Moment, Namespace},
    mongo::Mongo,
    retention::{Context, Runner, audit, check_archived_holds, check_rests, listen, looks_due, prune_round, survey},
};

const LONGEST_PRUNE_REST: Duration = Duration::from_secs(3600);

impl Daemon {
    /// The loop calls `note` with the result.
    pub(super) fn spawn<T: Send + 'static>(
        &mut self,
        activity: Activity,
        work: impl Future<Output = T> + Send + 'static,
        note: impl FnOnce(&mut Self, T) + Send + 'static,
    ) {
        let task = self.tasks.spawn(async move {
            let result = work.await;
            Box::new(move |daemon: &mut Self| note(daemon, result)) as Completion
        });
        self.running.insert(task.id(), (activity, self.stop.clone()));
    }

    /// An activity never runs twice at once.
    pub(super) fn begin_if_due(&mut self, activity: Activity, period: Duration) -> bool {
        let is_due = self.schedule.since_start(&activity).is_none_or(|since| since >= period)
            && !self.is_running(|other| *other == activity);
        self.schedule.started.extend(is_due.then(|| (activity, Instant::now())));
        is_due
    }

    pub fn start_what_is_due(&mut self) {
        let (interval, is_up) = (self.config.daemon.interval, self.snapshot.borrow().is_mongodb_up);
        let survey_period = if is_up { self.schedule.held_survey_period.unwrap_or(interval) } else { RETRY };
        if self.begin_if_due(Activity::Survey, interval.min(survey_period)) {
            let (mongo, uri, config) = (self.connection.mongo.clone(), self.uri.clone(), self.config.clone());
            let surveying = async move {
                let mongo = if let Some(mongo) = mongo { mongo } else { Mongo::connect(&uri).await? };
                survey(&mongo, &config).await.map(|survey| (mongo, survey))
            };
            self.spawn(Activity::Survey, surveying, Self::note_survey);
        }
        let Some(mongo) = self.connection.mongo.as_ref().filter(|_| is_up) else { return };
        let mongo = mongo.paced(self.config.daemon.pace);
        self.snapshot.send_modify(|snapshot| snapshot.pace_ratio = mongo.pace_ratio());
        let (config, late, silent) = (self.config.clone(), self.connection.late.clone(), self.silent.clone());
        let listening = || AbortOnDropHandle::new(tokio::spawn(listen(mongo.clone(), late.clone())));
        self.connection.change_stream.get_or_insert_with(listening);
        let known_holds = self.connection.known_holds.clone();
        let context = Context { mongo, config, known_holds, stop: self.stop.clone(), is_one_off: false };
        let runner = Runner { context: context.clone(), late, silent };
        if self.begin_if_due(Activity::Audit, interval) {
            let (Context { mongo, config, .. }, memory) = (context.clone(), self.connection.audit_memory.clone());
            self.spawn(Activity::Audit, async move { audit(&mongo, &config, &memory).await }, Self::note_audit);
        }
        if self.begin_if_due(Activity::HoldCheck, interval) {
            let runner = runner.clone();
            self.spawn(Activity::HoldCheck, async move { check_archived_holds(&runner).await }, Self::note_hold_check);
        }
        if self.begin_if_due(Activity::Prune, interval.max((self.schedule.idle_prune * 20).min(LONGEST_PRUNE_REST))) {
            let racing = self.schedule.racing.namespaces();
            self.spawn(Activity::Prune, async move { prune_round(&context, &racing).await }, Self::note_pruning);
        }
        self.start_checks(&runner.context);
        self.start_collections(&runner);
    }

    /// The reads that tell which collections have work.
    fn start_checks(&mut self, context: &Context) {
        if self.begin_if_due(Activity::RestCheck, self.config.daemon.interval) {
            let resting = self.schedule.memories.iter().filter(|(_, memory)| memory.rest.is_some());
            let resting: Vec<_> = resting.map(|(namespace, memory)| (namespace.clone(), memory.clone())).collect();
            let context = context.clone();
            if !resting.is_empty() {
                self.spawn(Activity::RestCheck, async move { check_rests(&context, resting).await }, Self::note_rests);
            }
        }
        let asking = self.running.values().filter(|(activity, _)| matches!(activity, Activity::FirstCheck(_))).count();
        for _ in asking..self.config.audit.concurrency {
            let Some(namespace) = self.schedule.unasked.pop() else { break };
            let (context, asked) = (context.clone(), namespace.clone());
            let check = async move { looks_due(&context, &asked).await.unwrap_or(false).then_some(asked) };
            self.spawn(Activity::FirstCheck(namespace), check, |daemon, due| {
                due.into_iter().for_each(|namespace| _ = daemon.schedule.memories.entry(namespace).or_default());
            });
        }
    }

    fn start_collections(&mut self, runner: &Runner) {
        let (limit, now) = (self.config.daemon.concurrency, Instant::now());
        for namespace in runner.late.urgent(self.config.daemon.interval) {
            // A failing turn is tried again at its usual pace, but the brake must not wait for that.
            let wait = if self.work(&namespace).error.is_some() { RETRY } else { Duration::ZERO };
            self.schedule.racing.hasten(&namespace, wait, now);
            self.schedule.ttl_checks.hasten(&namespace, Duration::from_secs(1), now);
        }
        for namespace in self.schedule.ttl_checks.start(self.config.audit.concurrency, now, |_| 0) {
            let (runner, checked) = (runner.clone(), namespace.clone());
            let (activity, check) =
                (Activity::TtlCheck(namespace.clone()), async move { runner.watch_ttl(&checked).await });
            self.spawn(activity, check, move |daemon, outlook| daemon.note_ttl_check(&namespace, outlook));
        }
        let margin = |namespace: &Namespace| self.snapshot.borrow().work.get(namespace)?.outlook?.margin_seconds;
        let racing = self.schedule.racing.start(limit, now, |namespace| margin(namespace).unwrap_or(0.0) as i64);
        // A store that hangs can fill every place with turns that only wait for it.
        let makes_way = |name: &Namespace| self.schedule.failing.get(name).is_some_and(|last| last.makes_way(now));
        let is_idle = |name: &Namespace| self.schedule.memories.get(name).is_none_or(|memory| memory.rest.is_some());
        let rank = |name: &Namespace| if makes_way(name) { 2 } else { is_idle(name).into() };
        let others = self.schedule.turns.start(limit, now, rank);
        for (namespace, is_racing) in
            (racing.into_iter().map(|one| (one, true))).chain(others.into_iter().map(|one| (one, false)))
        {
            let (runner, name, tally) = (runner.clone(), namespace.clone(), self.work(&namespace).tally);
            let mut last = self.schedule.failing.get(&namespace).cloned().unwrap_or_default();
            last.memory = std::mem::take(self.schedule.memories.entry(namespace.clone()).or_default());
            let turn = async move { runner.work_on(&name, is_racing, Moment::MAX, &tally, &last).await };
            self.spawn(Activity::Turn(namespace.clone()), turn, move |daemon, report| {
                daemon.note_turn(&namespace, report)
            });
        }
    }
}
